"""`edit` and `save`."""

import argparse
from pathlib import Path

from torch_overlay.cli import documents, options
from torch_overlay.patchset import versions
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "edit", "open a git work tree of a release with the fixes as commits", edit
    )
    parser.add_argument("release", metavar="RELEASE", help="such as 2.10 or 2.5.1")
    options.add_fix_names(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")

    parser = options.add_command(
        commands, "save", "write a work tree's commits back as patch files", save
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="what `edit` made")
    options.add_dry_run(parser)


def edit(args: argparse.Namespace) -> int:
    from torch_overlay.authoring import editing

    catalog, choice = options.load(args)
    release = versions.resolve(args.release)
    outcomes = list(editing.open_release(release, catalog, catalog.select(choice), args.out))
    if args.json:
        fixes = ({"name": name, "outcome": outcome} for name, outcome in outcomes)
        documents.show(release, args.out.absolute() / "torch", fixes)
    else:
        console.say(f"torch {release} is in {args.out}")
        console.table(outcomes)
    return 0


def save(args: argparse.Namespace) -> int:
    from torch_overlay.authoring import saving

    files = saving.collect(args.folder, options.load(args)[0])
    for file in () if args.dry_run else files:
        saving.write(file)
    if args.json:
        entries = ({"name": f.fix, "file": str(f.path), "changed": bool(f.content)} for f in files)
        documents.show(None, None, entries)
    else:
        wrote = "would write" if args.dry_run else "wrote"
        console.table([(wrote if f.content else "unchanged", str(f.path)) for f in files])
    return 0
