"""Puts one file's diff on its content."""

from collections.abc import Callable
from typing import NamedTuple

from torch_overlay.patchset.diffs import IMPORTS, Edit, FileDiff, Hunk
from torch_overlay.planning import code, imports, locating
from torch_overlay.planning.imports import Binding
from torch_overlay.planning.locating import Neighbours

_BOM = b"\xef\xbb\xbf"
SIGN_WEIGHT = 20  # an import that tells variants apart counts as this many lines of context
_ALONE = Neighbours()


class Misfit(Exception):
    """A diff does not fit. The message names the file and the hunk."""


class Applied(NamedTuple):
    content: bytes | None  # None stands for no file
    absent: int = 0  # how many of the diff's old lines the file lacked


def apply(
    diff: FileDiff, content: bytes | None, neighbours: Neighbours = _ALONE, *, strict: bool = False
) -> Applied:
    """CRLF files stay CRLF.

    `strict` is for a diff that is taken off, or was written for another release. A hunk must
    then be in the function that its header names, and an import to be dropped must be there.
    """
    if diff.creates:
        if content is not None:
            raise Misfit(f"{diff.path}: the patch adds this file, but it exists")
        return Applied(b"".join(hunk.after for hunk in diff.hunks))
    if content is None:
        raise Misfit(f"{diff.path}: no such file")
    text = plain(content)
    if diff.deletes:
        if text != b"".join(hunk.before for hunk in diff.hunks):
            raise Misfit(f"{diff.path}: the patch deletes this file, but it has other lines")
        return Applied(None)
    places, absent = _places(diff, text, neighbours, strict)
    result = _with_imports(diff, text, places, strict)
    result = result.replace(b"\n", b"\r\n") if _is_crlf(content) else result
    return Applied(_BOM * content.startswith(_BOM) + result, absent)


def plain(content: bytes) -> bytes:
    """With LF for line ends, and no byte order mark."""
    return (content.replace(b"\r\n", b"\n") if _is_crlf(content) else content).removeprefix(_BOM)


def with_imports_kept(diff: FileDiff, content: bytes, neighbours: Neighbours) -> bytes:
    """Brings back an import that another fix dropped as unused, if this diff uses it."""
    theirs = filter(None, map(imports.of_edit, neighbours.edits))
    dropped = {binding for edit in theirs for binding in edit.dropped}
    used = imports.mentioned(dropped, b"".join(edit.new for edit in diff.edits))
    missed = imports.missed(content, used)
    if not missed:
        return content
    result = imports.add(plain(content), missed)
    return result.replace(b"\n", b"\r\n") if _is_crlf(content) else result


def _is_crlf(content: bytes) -> bool:
    return locating.has(content, b"\r") and content.count(b"\r\n") == content.count(b"\n")


def _places(
    diff: FileDiff, text: bytes, neighbours: Neighbours, strict: bool
) -> tuple[list[tuple[int | None, Edit]], int]:
    """The offset of each edit. An edit of the imports alone may have none."""

    def split_off(name: bytes) -> bool:
        """Whether a patch has put this function's header above lines that were there."""
        written = (*(edit.old for edit in diff.edits), *(edit.new for edit in neighbours.edits))
        return any(b"def %s(" % name in lines for lines in written)

    places: list[tuple[int | None, Edit]] = []
    done = absent = 0
    for number, hunk in enumerate(diff.hunks, 1):
        if hunk.scope == IMPORTS:
            places += [(None, edit) for edit in hunk.edits]
            signs = imports.bindings_in(
                b"".join(line[1:] for line in hunk.lines if line[:1] == b" ")
            )
            absent += SIGN_WEIGHT * len(signs - imports.bindings_in(text))
            continue
        exact = [at for at in locating.exactly(text, hunk) if at >= done]
        exact = _narrowed(text, hunk, exact, strict, split_off)
        for edit in hunk.edits:
            found = [at + sum(map(len, edit.above)) for at in exact]
            if not exact:
                loose = (at for at in locating.loosely(text, hunk, edit, neighbours) if at >= done)
                found = _narrowed(
                    text, hunk, list(loose), strict, split_off, sum(map(len, edit.above))
                )
            if len(found) != 1 and not imports.of_edit(edit):
                problem = f"fits in {len(found)} places" if found else "does not match"
                raise Misfit(f"{diff.path}: hunk {number} {problem} near line {hunk.old_start}")
            places.append((found[0] if len(found) == 1 else None, edit))
            done = found[0] + len(edit.old) if len(found) == 1 else done
        if not exact:
            absent += max(1, sum(not locating.has(text, line) for line in hunk.old_lines))
    return places, absent


def _narrowed(
    text: bytes,
    hunk: Hunk,
    places: list[int],
    strict: bool,
    split_off: Callable[[bytes], bool],
    lead: int = 0,
) -> list[int]:
    """`lead` is about how far before each place the hunk begins."""
    if places and hunk.scope and (strict or len(places) > 1):
        places = [
            at
            for at in places
            if any(code.is_within(text, start, hunk.scope) for start in (at, at - lead))
            or not hunk.before.lstrip(b"\n").startswith(b" ")  # it begins outside any function
            or split_off(code.scope_at(text, at))
        ]
    if strict and len(places) > 1:  # a sibling had the patched lines all along
        return [at for at in places if text.count(b"\n", 0, at) + 1 == hunk.old_start] or places
    return places


def _with_imports(
    diff: FileDiff, text: bytes, places: list[tuple[int | None, Edit]], strict: bool
) -> bytes:
    """Makes the edits. One of the imports is made by its meaning where its text would be wrong."""
    meanings = {edit: meaning for _, edit in places if (meaning := imports.of_edit(edit))}
    if not meanings:
        return _spliced(text, places)
    there = imports.bindings_in(text)
    added = {binding for meaning in meanings.values() for binding in meaning.added}
    dropped = {binding for meaning in meanings.values() for binding in meaning.dropped}
    added, dropped = added - dropped, dropped - added
    unplaced = {b for at, edit in places if at is None for b in meanings[edit].dropped}
    if strict and (gone := (unplaced & dropped) - there):
        raise Misfit(f"{diff.path}: it has no `{min(gone).statement.decode().strip()}`")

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
