"""Puts one file's diff on its content."""

import re
from typing import NamedTuple

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import IMPORTS, Edit, FileDiff, Hunk
from torch_overlay.planning import code, hunk_search, imports, scopes
from torch_overlay.planning.hunk_search import Neighbours
from torch_overlay.planning.imports import Binding, ImportEdit

_BOM = b"\xef\xbb\xbf"
SIGN_WEIGHT = 20  # an import that tells variants apart counts as this many lines of context
_DRIFT = 1 / 1024
_ALONE = Neighbours()

_Places = list[tuple[int | None, Edit]]


class Misfit(Exception):
    """A diff does not fit. The message names the file and the hunk."""


class Placed(NamedTuple):
    """A diff that fits, with the offset of each edit. An edit of the imports may have none."""

    diff: FileDiff
    old: bytes | None
    places: _Places
    absent: float  # how many of the diff's old lines the file lacks; a little for any other drift

    @property
    def content(self) -> bytes | None:
        """The file with the diff on; None stands for no file. CRLF files stay CRLF."""
        if self.old is None or self.diff.deletes:
            return None if self.diff.deletes else b"".join(h.after for h in self.diff.hunks)
        return _like(self.old, _with_imports(plain(self.old), self.places))


def apply(
    diff: FileDiff, content: bytes | None, neighbours: Neighbours = _ALONE, *, strict: bool = False
) -> Placed:
    """Raises `Misfit`.

    `strict` is for a diff that is taken off, or was written for another release. A hunk must
    then follow the definition that its header names, and an import to be dropped must be there.
    """
    if diff.creates and content is not None:
        raise Misfit(f"{diff.path}: the patch adds this file, but it exists")
    if content is None and not diff.creates:
        raise Misfit(f"{diff.path}: no such file")
    text = plain(content or b"")
    if diff.deletes and text != b"".join(hunk.before for hunk in diff.hunks):
        raise Misfit(f"{diff.path}: the patch deletes this file, but it has other lines")
    if diff.creates or diff.deletes:
        return Placed(diff, content, [], 0)
    placer = _Placer(diff, text, neighbours, strict)
    for number, hunk in enumerate(diff.hunks, 1):
        placer.place(number, hunk)
    if strict:
        _require_dropped_imports(diff.path, text, placer.places)
    return Placed(diff, content, placer.places, placer.absent)


def plain(content: bytes) -> bytes:
    """With LF for line ends, and no byte order mark."""
    return (content.replace(b"\r\n", b"\n") if _is_crlf(content) else content).removeprefix(_BOM)


def absent_signs(hunk: Hunk, text: bytes) -> int:
    """The weight of the imports by which the hunk's variant is known, and that the file lacks."""
    signs = b"".join(line[1:] for line in hunk.lines if line[:1] == b" ")
    return SIGN_WEIGHT * len(imports.bindings_in(signs) - imports.bindings_in(text)) if signs else 0


def with_imports_kept(diff: FileDiff, content: bytes, neighbours: Neighbours) -> bytes:
    """Brings back an import that another fix dropped as unused, if this diff uses it."""
    edits = (edit for hunk in neighbours.hunks if hunk.removes for edit in hunk.edits)
    theirs = filter(None, map(imports.of_edit, edits))
    dropped = {binding for edit in theirs for binding in edit.dropped}
    used = imports.mentioned(dropped, b"".join(edit.new for edit in diff.edits))
    missed = imports.missed(content, used)
    return _like(content, imports.add(plain(content), missed)) if missed else content


def _like(model: bytes, text: bytes) -> bytes:
    """With the model's line ends and byte order mark."""
    text = text.replace(b"\n", b"\r\n") if _is_crlf(model) else text
    return _BOM + text if model.startswith(_BOM) else text


def _is_crlf(content: bytes) -> bool:
    return b"\r" in content and content.count(b"\r\n") == content.count(b"\n")


class _Placer:
    """Finds the offset of each edit of a diff, from the top of the file down."""

    def __init__(self, diff: FileDiff, text: bytes, neighbours: Neighbours, strict: bool) -> None:
        self.diff, self.text, self.neighbours, self.strict = diff, text, neighbours, strict
        self.places: _Places = []  # an edit of the imports alone may have no offset
        self.absent = 0.0
        self.done = 0  # where the last edit with an offset ends

    def place(self, number: int, hunk: Hunk) -> None:
        if hunk.scope == IMPORTS:
            self.places += [(None, edit) for edit in hunk.edits]
            self.absent += absent_signs(hunk, self.text)
            return
        exact = self._exact_starts(hunk)
        for edit in hunk.edits:
            if exact:
                lead = sum(map(len, edit.above))
                found = [start + lead for start in exact]
            else:
                found = self._loose_offsets(hunk, edit)
            problem = self._problem_with(found, hunk, edit)
            if not problem:
                self.places.append((found[0], edit))
                self.done = found[0] + len(edit.old)
            elif imports.of_edit(edit):
                self.places.append((None, edit))
            else:
                path = self.diff.path
                raise Misfit(f"{path}: hunk {number} {problem} near line {hunk.old_start}")
        if not exact:
            lacking = sum(not hunk_search.has(self.text, line) for line in hunk.old_lines)
            self.absent += _DRIFT + lacking

    def _exact_starts(self, hunk: Hunk) -> list[int]:
        starts = [at for at in hunk_search.exactly(self.text, hunk) if at >= self.done]
        if self.strict or len(starts) > 1:
            starts = [at for at in starts if self._is_in_scope(hunk.scope, at)]
        if self.strict and len(starts) > 1:  # a sibling had the patched lines all along
            for at in starts:
                if self.text.count(b"\n", 0, at) + 1 == hunk.old_start:
                    return [at]
        return starts

    def _loose_offsets(self, hunk: Hunk, edit: Edit) -> list[int]:
        found = hunk_search.loosely(self.text, hunk, edit, self.neighbours)
        if not found:
            return []
        scope = mailbox.scope_of(edit.above) or hunk.scope
        return [at for at in found if at >= self.done and self._is_in_scope(scope, at)]

    def _problem_with(self, found: list[int], hunk: Hunk, edit: Edit) -> str | None:
        """None if there is one offset, and it is in the right function."""
        if not found:
            return "does not match"
        if len(found) > 1:
            return f"fits in {len(found)} places"
        if scopes.admits(self.text, found[0], hunk, edit) or self._is_split_off(found[0]):
            return None
        return "matches only in another function, and does not match"

    def _is_in_scope(self, scope: bytes, at: int) -> bool:
        return not scope or code.is_within(self.text, at, scope) or self._is_split_off(at)

    def _is_split_off(self, at: int) -> bool:
        """A patch may have put a new function's header above lines that were there."""
        header = re.compile(rb"(def|class) %s\b" % code.scope_at(self.text, at))
        replaced = [edit.old for edit in self.diff.edits]
        return any(map(header.search, (*replaced, *self.neighbours.added)))


def _require_dropped_imports(path: str, text: bytes, places: _Places) -> None:
    """An edit without an offset has not shown that the file has the imports which it drops."""
    _, dropped = imports.net([edit for _, edit in places])
    _, unseen = imports.net([edit for at, edit in places if at is None])
    if not unseen:
        return
    gone = (unseen & dropped) - imports.bindings_in(text)
    if gone:
        raise Misfit(f"{path}: it has no `{min(gone).statement.decode().strip()}`")


def _with_imports(text: bytes, places: _Places) -> bytes:
    """Makes the edits. One of the imports is made by its meaning where its text would be wrong."""
    meanings = _import_edits(places)
    if not meanings:
        return _spliced(text, places)
    added, dropped = imports.net(list(meanings))
    there_already = added & imports.bindings_in(text)

    def result(kept: set[Binding]) -> bytes:
        by_meaning: set[Edit] = set()
        wanted: set[Binding] = set()
        unwanted: set[Binding] = set()
        for at, edit in places:
            meaning = meanings.get(edit)
            if meaning is None:
                continue
            if at is None or meaning.added & there_already or meaning.dropped & kept:
                by_meaning.add(edit)
                wanted |= meaning.added
                unwanted |= meaning.dropped & dropped
        by_text = [(at, edit) for at, edit in places if edit not in by_meaning]
        made = imports.add(_spliced(text, by_text), wanted)
        return imports.drop(made, unwanted - kept)

    # An import goes with the patch's last use of it, unless a fork or another fix uses it too.
    removed = b"".join(edit.old for _, edit in places if edit not in meanings)
    made = result(set())
    kept = imports.missed(made, imports.mentioned(dropped, removed))
    return result(kept) if kept else made


def _import_edits(places: _Places) -> dict[Edit, ImportEdit]:
    meanings = {}
    for _, edit in places:
        meaning = imports.of_edit(edit)
        if meaning:
            meanings[edit] = meaning
    return meanings


def _spliced(text: bytes, places: _Places) -> bytes:
    pieces, done = [], 0
    for at, edit in places:
        assert at is not None
        pieces += [text[done:at], edit.new]
        done = at + len(edit.old)
    return b"".join([*pieces, text[done:]])
