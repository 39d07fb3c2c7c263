"""Settles a transaction that was cut off, whatever has happened to torch since."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system import atomic
from torch_overlay.targets.install import journal, transaction
from torch_overlay.targets.install.survey import Survey
from torch_overlay.targets.install.transaction import STATE_FOLDER, Operation, digest

_Digests = dict[str, str | None]  # of the files as they are now, by path


def settle(root: Path) -> str:
    """Returns "finished" or "undid"."""
    pending = transaction.pending(root)
    if not pending.is_committed:
        pending.undo()
        return "undid"
    read = FolderTree(root).read
    now = {op.path: digest(read(op.path)) for op in pending.operations}
    lost, edited = _disturbed(root, pending.operations, now)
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
        if earlier and _holds_an_original(earlier, lost, now):
            pending.undo()
            return "undid"
    pending.finish(skipping=_changed_records(pending.operations, now))
    return "finished"


def _disturbed(
    root: Path, operations: Sequence[Operation], now: _Digests
) -> tuple[list[Operation], list[Operation]]:
    """The operations on source files that were changed after their turn, and before it."""
    read = FolderTree(root).read
    lost, edited = [], []
    for op in operations:
        if now[op.path] == op.new or not _is_source(op.path):
            continue
        if op.new and digest(read(op.path + atomic.SUFFIX)) != op.new:
            lost.append(op)  # renamed into place, and changed again since
        elif now[op.path] != op.old:
            edited.append(op)
    return lost, edited


def _holds_an_original(earlier: journal.Journal, lost: list[Operation], now: _Digests) -> bool:
    """Whether one of the files is as that journal wrote it, so that its original is there."""
    written = {entry.written for entry in earlier.files.values()} - {None}
    return any(now[op.path] in written for op in lost)


def _changed_records(operations: Sequence[Operation], now: _Digests) -> set[str]:
    return {op.path for op in operations if op.path.endswith("/RECORD") and now[op.path] != op.old}


def _is_source(path: str) -> bool:
    return path.startswith("torch/") and not path.endswith(".pyc")


def _staged_journal(root: Path) -> journal.Journal | None:
    """The one that the transaction was to write."""
    with suppress(OverlayError):
        return journal.load(root, journal.PATH + atomic.SUFFIX)
    return None
