"""The files of a branch without one earlier change, worked out in memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from torch_overlay.authoring import file_merges
from torch_overlay.patchset.diffs import split_lines
from torch_overlay.planning import imports
from torch_overlay.planning.trees import Tree
from torch_overlay.targets.checkout.ledger import Delta, lines_of

_CONFLICT = re.compile(rb"^<{7} .*\n((?:.*\n)*?)={7}\r?\n(?:.*\n)*?>{7} .*\n", re.M)
_TELLING = 12  # anyone may write a shorter line by chance


@dataclass(frozen=True)
class Undone:
    changes: dict[str, bytes | None]
    conflicts: dict[str, set[bytes]]  # by file, the branch's lines that are in the way
    still_used: dict[str, set[imports.Binding]]  # the change's imports, which had to stay


def undo(change: Delta, tree: Tree, merged_in: Sequence[Tree] = ()) -> Undone:
    """`merged_in` are the sides of later merges. What they brought is not the change's to undo."""
    undone = Undone({}, {}, {})
    for path, new in change.new.items():
        now = tree.read(path)
        others = [side.read(path) for side in merged_in]
        old = _with_edits_of(others, change.old[path], new)
        if old == new or now == old:
            continue
        if now == new:
            undone.changes[path] = old
        elif now is None or b"\0" in now + (old or b"") + (new or b""):
            undone.conflicts[path] = set()  # git may follow it to where it has moved
        elif old is None or new is None:
            undone.conflicts[path] = lines_of(now) - lines_of(new)
        elif not _is_lost(change, path, now):
            _merge(undone, change, path, (new, now, old), others)
    return undone


def _merge(
    undone: Undone,
    change: Delta,
    path: str,
    sides: tuple[bytes, bytes, bytes],
    others: Sequence[bytes | None],
) -> None:
    new, now, old = sides
    content, is_clean = file_merges.merge(new, now, old)
    if not is_clean:
        in_the_way = lines_of(b"".join(_CONFLICT.findall(content)))
        content = _CONFLICT.sub(rb"\1", content)
        foreign = in_the_way - lines_of(new)
        bringers = [other for other in others if foreign <= lines_of(other)]
        if not any(_agree(change, path, content, other) for other in bringers):
            undone.conflicts[path] = in_the_way
            return
    brought = imports.bindings_in(new) - imports.bindings_in(old)
    content = imports.add(content, imports.missed(content, brought))
    if staying := brought & imports.bindings_in(content):
        undone.still_used[path] = staying
    if content != now:
        undone.changes[path] = content


def _is_lost(change: Delta, path: str, now: bytes) -> bool:
    """Whether nothing of the change is left in the file, as after a merge that took one side."""
    added = {line for line in change.added(path) if len(line.strip()) >= _TELLING}
    if not added or added & lines_of(now) or not change.removed(path) <= lines_of(now):
        return False
    new_words = _unindented(added) - _unindented(lines_of(change.old[path]))
    return not new_words & _unindented(lines_of(now))


def _unindented(lines: set[bytes]) -> set[bytes]:
    return set(map(bytes.strip, lines))


def _agree(change: Delta, path: str, content: bytes, other: bytes | None) -> bool:
    """Whether a merge has put the other side's lines wherever the change's were."""
    ours, theirs = lines_of(content), lines_of(other)
    left, missing = change.added(path) & ours, change.removed(path) - ours
    return other is not None and left <= theirs and not missing & theirs


def _with_edits_of(
    others: Sequence[bytes | None], old: bytes | None, new: bytes | None
) -> bytes | None:
    """`old`, with each edit towards `new` that one of the other files has made too."""
    if new in others and new is not None:
        return new
    texts = [text for text in others if text and text != old]
    if old is None or new is None or not texts:
        return old
    before, after = split_lines(old), split_lines(new)
    pieces = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = b"".join(before[start:end]), b"".join(after[new_start:new_end])
        above = b"".join(after[max(new_start - 1, 0) : new_start])
        made = above + added + b"".join(after[new_end : new_end + (not added)])
        is_shared = tag != "equal" and any(text.count(made) > old.count(made) for text in texts)
        pieces.append(added if is_shared else removed)
    return b"".join(pieces)
