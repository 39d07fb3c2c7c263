"""`export`."""

import argparse
from pathlib import Path

from torch_overlay.cli import documents, options
from torch_overlay.patchset import mailbox
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "export", "write the fixes that the target needs as patch files", export
    )
    options.add_fix_names(parser)
    options.add_checkout(parser)
    options.add_no_tests(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write")


def export(args: argparse.Namespace) -> int:
    from torch_overlay.targets import series

    catalog, choice = options.load(args)
    target = options.target(args)
    planned = target.series(catalog, choice)
    documents.refuse_conflicts(planned, target.version, target.path, as_json=args.json)
    root = target.path.parent
    user = series.user_in(root if args.checkout else Path())
    patches = series.render(planned, None if args.no_tests else FolderTree(root), user)
    series.write(patches, args.out)
    if any(text.startswith(mailbox.OPENING) for text in patches.values()):
        console.note(
            "git has no identity here, so the patches' author is a placeholder, which `git am` "
            "keeps. Set user.name and user.email with `git config`, and export again."
        )
    if any(b"\r\n" in text for text in patches.values()):
        console.note("these files end in CRLF: use `git am --keep-cr` or `patch --binary -p1`")
    files: dict[str, list[str]] = {status.fix.name: [] for status in planned.statuses}
    for step, name in zip(planned.steps, patches, strict=True):
        files[step.fix.name].append(name)
    listing = args.out / series.SERIES
    if args.json:
        entries = (
            status.as_json() | {"patches": names}
            for status, names in zip(planned.statuses, files.values(), strict=True)
        )
        documents.show(target.version, target.path, entries, series=str(listing.absolute()))
    else:
        console.say(f"torch {target.version} in {target.path}")
        rows = [
            (s.fix.name, " ".join(files[s.fix.name]) or s.state.value) for s in planned.statuses
        ]
        console.table(rows)
        console.say(f"Wrote {listing}{'' if patches else ', with no patch in it'}.")
    return 0
