"""`edit`."""

import argparse
from pathlib import Path

from torch_overlay.cli import documents, options
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import versions
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "edit", "open a git work tree of a release with the fixes as commits", edit
    )
    parser.add_argument("release", metavar="RELEASE", help="such as 2.10 or 2.5.1")
    options.add_fix_names(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")


def edit(args: argparse.Namespace) -> int:
    from torch_overlay.authoring import edit_session

    release = versions.resolve(args.release)
    # `save` may fill an empty folder.
    folders, choice = options.patch_folders(args), options.choice(args)
    catalog = catalogs.load(folders, may_be_empty=True)
    outcomes = edit_session.open_release(release, catalog, choice, folders, args.out)
    if args.json:
        fixes = ({"name": name, "outcome": outcome} for name, outcome in outcomes.items())
        documents.show(release, args.out.absolute() / "torch", fixes)
    else:
        console.say(f"torch {release} is in {args.out}")
        console.table(list(outcomes.items()))
    return 0
