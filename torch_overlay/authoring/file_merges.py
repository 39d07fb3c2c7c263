"""The merge of a change into one file, which git does."""

import re
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.planning import file_patcher, imports
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.hunk_search import Neighbours
from torch_overlay.system.git import Git

_OURS, _THEIRS = "as it is here", "with the change"
_DELETED_BY_THEIRS = re.compile(rb"^<{7} .*\n(?:(?!={7}\n).*\n)*={7}\n>{7} .*\n", re.M)
_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, and with more for an error


class MergedFile(NamedTuple):
    content: bytes
    clean: bool  # else it holds markers


@lru_cache(maxsize=256)
def merge(base: bytes, ours: bytes, theirs: bytes, *, deletions_win: bool = False) -> MergedFile:
    """`ours` with the change from `base` to `theirs`.

    With `deletions_win`, lines that theirs deletes go even if ours changed some of them.
    """
    change = FileDiff("", mailbox.hunks(base, theirs))
    merged = by_git(base, ours, theirs)
    if not merged.clean and base:
        merged = _as_a_patch(change, base, ours) or merged
    if not merged.clean and deletions_win:
        content = _DELETED_BY_THEIRS.sub(b"", merged.content)
        merged = MergedFile(content, b"<<<<<<< " not in content)
    # The change may use a name that only its own side imports already.
    added = b"".join(edit.new for edit in change.edits)
    used = imports.mentioned(imports.bindings_in(theirs), added)
    missing = imports.missed(merged.content, used)
    return MergedFile(imports.add(merged.content, missing), merged.clean)


def by_git(base: bytes, ours: bytes, theirs: bytes) -> MergedFile:
    sides = {"ours": ours, "base": base, "theirs": theirs}
    with tempfile.TemporaryDirectory(prefix="torch-overlay-") as folder:
        for name, content in sides.items():
            Path(folder, name).write_bytes(content)
        git = Git(Path(folder), settings={"merge.conflictStyle": "merge"})
        done = git.attempt("merge-file", "-p", "-L", _OURS, "-L", "base", "-L", _THEIRS, *sides)
    if not 0 <= done.returncode <= _MOST_CONFLICTS:
        raise OverlayError("`git merge-file` failed", done.stderr.decode(errors="replace").strip())
    return MergedFile(done.stdout, done.returncode == 0)


def marked(ours: bytes, theirs: bytes) -> bytes:
    """Both, between markers, where there is no common base to merge from."""
    text = f"<<<<<<< {_OURS}\n%s=======\n%s>>>>>>> {_THEIRS}\n".encode()
    return text % (_ended(ours), _ended(theirs))


def _ended(text: bytes) -> bytes:
    return text if text.endswith(b"\n") or not text else text + b"\n"


def _as_a_patch(change: FileDiff, base: bytes, ours: bytes) -> MergedFile | None:
    """Git also stops at imports, at changes that merely touch, and at a function that moved.

    `apply` puts two such patches on one file, so the change goes on as it would there.
    """
    beside = Neighbours(lambda: [FileDiff("", mailbox.hunks(base, ours))])
    try:
        content = file_patcher.apply(change, ours, beside, strict=True).content
    except Misfit:
        return None
    return MergedFile(content or b"", True)
