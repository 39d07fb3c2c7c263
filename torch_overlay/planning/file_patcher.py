"""Puts one file's diff on its content."""

import re
from typing import NamedTuple

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import IMPORTS, Edit, FileDiff, Hunk
from torch_overlay.planning import code, hunk_search, imports, scopes
from torch_overlay.planning.hunk_search import Neighbours
from torch_overlay.planning.imports import Binding

_BOM = b"\xef\xbb\xbf"
SIGN_WEIGHT = 20  # an import that tells variants apart counts as this many lines of context
_DRIFT = 1 / 1024
_ALONE = Neighbours()


class Misfit(Exception):
    """A diff does not fit. The message names the file and the hunk."""


class Placed(NamedTuple):
    """A diff that fits, with the offset of each edit. An edit of the imports may have none."""

    diff: FileDiff
    old: bytes | None
    places: list[tuple[int | None, Edit]]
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
    places, absent = _places(diff, text, neighbours, strict)
    if strict:
        dropped = imports.net([edit for _, edit in places])[1]
        unplaced = imports.net([edit for at, edit in places if at is None])[1]
        if gone := unplaced and (unplaced & dropped) - imports.bindings_in(text):
            raise Misfit(f"{diff.path}: it has no `{min(gone).statement.decode().strip()}`")
    return Placed(diff, content, places, absent)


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


def _places(
    diff: FileDiff, text: bytes, neighbours: Neighbours, strict: bool
) -> tuple[list[tuple[int | None, Edit]], float]:
    """The offset of each edit. An edit of the imports alone may have none."""
    places: list[tuple[int | None, Edit]] = []
    done, absent = 0, 0.0

    def in_scope(scope: bytes, at: int) -> bool:
        return not scope or code.is_within(text, at, scope) or is_split_off(at)

    def is_split_off(at: int) -> bool:
        # A patch may have put a new function's header above lines that were there.
        header = re.compile(rb"(def|class) %s\b" % code.scope_at(text, at))
        return any(map(header.search, (*(edit.old for edit in diff.edits), *neighbours.added)))

    for number, hunk in enumerate(diff.hunks, 1):
        if hunk.scope == IMPORTS:
            places += [(None, edit) for edit in hunk.edits]
            absent += absent_signs(hunk, text)
            continue
        exact = [at for at in hunk_search.exactly(text, hunk) if at >= done]
        if strict or len(exact) > 1:
            exact = [at for at in exact if in_scope(hunk.scope, at)]
        if strict and len(exact) > 1:  # a sibling had the patched lines all along
            exact = [at for at in exact if text.count(b"\n", 0, at) + 1 == hunk.old_start] or exact
        for edit in hunk.edits:
            found = [at + sum(map(len, edit.above)) for at in exact]
            if not exact and (found := hunk_search.loosely(text, hunk, edit, neighbours)):
                scope = mailbox.scope_of(edit.above) or hunk.scope
                found = [at for at in found if at >= done and in_scope(scope, at)]
            problem = f"fits in {len(found)} places" if found else "does not match"
            is_astray = len(found) == 1 and not scopes.admits(text, found[0], hunk, edit)
            if is_astray and not is_split_off(found[0]):
                found, problem = [], "matches only in another function, and does not match"
            if len(found) != 1 and not imports.of_edit(edit):
                raise Misfit(f"{diff.path}: hunk {number} {problem} near line {hunk.old_start}")
            places.append((found[0] if len(found) == 1 else None, edit))
            done = found[0] + len(edit.old) if len(found) == 1 else done
        if not exact:
            absent += _DRIFT + sum(not hunk_search.has(text, line) for line in hunk.old_lines)
    return places, absent


def _with_imports(text: bytes, places: list[tuple[int | None, Edit]]) -> bytes:
    """Makes the edits. One of the imports is made by its meaning where its text would be wrong."""
    meanings = {edit: meaning for _, edit in places if (meaning := imports.of_edit(edit))}
    if not meanings:
        return _spliced(text, places)
    there = imports.bindings_in(text)
    added, dropped = imports.net(list(meanings))

    def result(kept: set[Binding]) -> bytes:
        by_meaning = {
            edit
            for at, edit in places
            if (meaning := meanings.get(edit))
            and (at is None or meaning.added & added & there or meaning.dropped & kept)
        }
        made = _spliced(text, [place for place in places if place[1] not in by_meaning])
        wanted = {binding for edit in by_meaning for binding in meanings[edit].added}
        unwanted = {binding for edit in by_meaning for binding in meanings[edit].dropped} & dropped
        return imports.drop(imports.add(made, wanted), unwanted - kept)

    # An import goes with the patch's last use of it, unless a fork or another fix uses it too.
    removed = b"".join(edit.old for _, edit in places if edit not in meanings)
    made = result(set())
    kept = imports.missed(made, imports.mentioned(dropped, removed))
    return result(kept) if kept else made


def _spliced(text: bytes, places: list[tuple[int | None, Edit]]) -> bytes:
    pieces, done = [], 0
    for at, edit in places:
        assert at is not None
        pieces += [text[done:at], edit.new]
        done = at + len(edit.old)
    return b"".join([*pieces, text[done:]])
