"""Settles a transaction that was cut off, whatever has happened to torch since."""

from contextlib import suppress
from pathlib import Path

from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system import atomic
from torch_overlay.targets.install import journal, transaction
from torch_overlay.targets.install.survey import Survey
from torch_overlay.targets.install.transaction import STATE_FOLDER, digest


def settle(root: Path) -> str:
    """Returns "finished" or "undid"."""
    pending = transaction.pending(root)
    if not pending.is_committed:
        pending.undo()
        return "undid"
    read = FolderTree(root).read
    now = {op.path: digest(read(op.path)) for op in pending.operations}
    left = [op for op in pending.operations if now[op.path] != op.new and _is_source(op.path)]
    # Renamed into place, and changed again since.
    lost = [op for op in left if op.new and digest(read(op.path + atomic.SUFFIX)) != op.new]
    edited = [op for op in left if op not in lost and now[op.path] != op.old]
    if lost or edited:
        earlier = journal.load(root)
        surveys = [Survey(root, each) for each in (earlier, _staged_journal(root)) if each]
        if all(survey.is_void for survey in surveys):  # what was staged is not for this torch
            pending.undo(litter={path for survey in surveys for path in survey.litter})
            return "undid"
        if edited:
            raise ConflictError(
                f"cannot finish an interrupted command: {root / edited[0].path} was edited since",
                "Nothing was changed. Undo that edit, or reinstall torch and delete "
                f"{root / STATE_FOLDER}.",
            )
        written = {entry.written for entry in earlier.files.values()} if earlier else set()
        if any(now[op.path] in written - {None} for op in lost):  # its original is in that journal
            pending.undo()
            return "undid"
    records = (op for op in pending.operations if op.path.endswith("/RECORD"))
    pending.finish(skipping={op.path for op in records if now[op.path] != op.old})
    return "finished"


def _is_source(path: str) -> bool:
    return path.startswith("torch/") and not path.endswith(".pyc")


def _staged_journal(root: Path) -> journal.Journal | None:
    """The one that the transaction was to write."""
    with suppress(OverlayError):
        return journal.load(root, journal.PATH + atomic.SUFFIX)
    return None
