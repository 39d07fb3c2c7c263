"""`save`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_overlay.cli import documents, options
from torch_overlay.patchset import folders
from torch_overlay.patchset.versions import Span
from torch_overlay.system import console

if TYPE_CHECKING:
    from torch_overlay.authoring.save_steps import Saved


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "save", "write a work tree's changes into the fixes, for every release", save
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="what `edit` made")
    parser.add_argument("--into", metavar="FIX", help="the fix that uncommitted edits belong to")
    parser.add_argument(
        "--releases", metavar="SPAN", type=_span, help="carry it only to these, as in '>=2.6,<2.9'"
    )
    options.add_dry_run(parser)


def save(args: argparse.Namespace) -> int:
    from torch_overlay.authoring import save_steps
    from torch_overlay.authoring.workbench import Workbench

    bench = Workbench.at(args.folder)
    given = options.patch_folders(args)
    # A remembered folder may have moved, and be given again at its new place.
    remembered = [folder for folder in bench.patches if folder.exists() or not given]
    saved = save_steps.save(
        bench, [*remembered, *given], into=args.into, only=args.releases, dry_run=args.dry_run
    )
    entries = list(map(_entry, saved))
    if args.json:
        documents.show(None, None, entries)
        return 0
    wrote = "would write" if args.dry_run else "wrote"
    console.table(
        [(wrote if e["changed"] else "unchanged", f) for e in entries for f in e["files"]]
    )
    for entry in entries:
        for note in entry["notes"]:
            console.note(f"{entry['name']}: {note}")
    return 0


def _entry(saved: "Saved") -> dict[str, Any]:
    folder = (saved.new.fix if saved.new else saved.old).folder
    assert folder
    paths = (
        [folder / name for name in saved.new.files] if saved.new else folders.patch_files(folder)
    )
    return {
        "name": saved.old.name,
        "files": list(map(str, paths)),
        "changed": bool(saved.new),
        "notes": saved.notes,
    }


def _span(text: str) -> Span:
    try:
        return Span.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
