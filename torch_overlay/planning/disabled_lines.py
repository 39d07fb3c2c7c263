"""Finds lines of a patch that are in their place, but commented out or at another depth."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from torch_overlay.patchset.diffs import Edit, Hunk, split_lines
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import code, hunk_search, sites
from torch_overlay.planning.file_patcher import plain
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import Tree


def first_in(tree: Tree, variants: Sequence[Variant]) -> tuple[Variant, str] | None:
    """The variant that has such a line in the tree, and where that is."""
    seen: set[object] = set()  # variants share most of their hunks
    for variant in variants:
        for diff in variant.diffs:
            content = tree.read(diff.path)
            if not content or not diff.path.endswith(".py") or is_stock(content):
                continue
            text = plain(content)
            unseen = [hunk for hunk in diff.hunks if (diff.path, hunk.lines) not in seen]
            seen.update((diff.path, hunk.lines) for hunk in unseen)
            hunks = (hunk for hunk in unseen if _may_be_on(text, hunk))
            for site in (site for hunk in hunks for site in sites.of_hunk(text, hunk)):
                if number := _disabled_line(site, variants):
                    return variant, f"{diff.path}: line {number} is commented out or reindented"
    return None


def _may_be_on(text: bytes, hunk: Hunk) -> bool:
    """A quick look, which spares most searches."""
    edits = (edit for edit in hunk.edits if edit.new)
    return any(_has_words(text, split_lines(edit.new)) for edit in edits)


def _has_words(text: bytes, lines: Sequence[bytes]) -> bool:
    return all(hunk_search.has(text, _words(line)) for line in lines if not _is_note(line))


def _disabled_line(site: sites.Site, variants: Sequence[Variant]) -> int:
    """Its number, or 0."""
    above, added, below = _code_around(site.undoing, site.edit.new)
    wanted = [*above, *added, *below]
    if not added or not _has_words(site.text, wanted):
        return 0
    lines = _lines(site.text)
    for numbers in _places(site.text, wanted):
        differing = [n for n, line in zip(numbers, wanted, strict=True) if lines[n] != line]
        ours = [n for n in numbers[len(above) : len(above) + len(added)] if n in differing]
        is_all_moved = len(differing) == len(wanted) and not any(_is_note(lines[n]) for n in ours)
        if not ours or is_all_moved:
            continue
        if _is_in_a_hunk(b"".join(lines[numbers[0] : numbers[-1] + 1]), variants):
            continue  # the code before the patch, or another variant's
        mended = list(lines)
        for number, line in zip(numbers, wanted, strict=True):
            mended[number] = line
        meant = code.meaning(b"".join(mended))
        if meant and meant != code.meaning(site.text):
            return ours[0] + 1
    return 0


def _code_around(undoing: Edit, new: bytes) -> Iterator[list[bytes]]:
    above, below = sites.nearest_context(undoing)
    for part in (above, new, below):
        yield [line for line in split_lines(part) if not _is_note(line)]


def _places(text: bytes, wanted: Sequence[bytes]) -> Iterator[list[int]]:
    """The indices of each run of lines with those words, with any other comments between."""
    words = list(map(_words, wanted))
    lines, said = _lines(text), _words_by_line(text)
    start = -1
    for _ in range(said.count(words[0])):
        start = said.index(words[0], start + 1)
        rows = (n for n in range(start, len(lines)) if said[n] in words or not _is_note(lines[n]))
        run = list(islice(rows, len(words)))
        if [said[n] for n in run] == words:
            yield run


_lines = lru_cache(maxsize=64)(split_lines)


@lru_cache(maxsize=64)
def _words_by_line(text: bytes) -> list[bytes]:
    return list(map(_words, _lines(text)))


def _is_in_a_hunk(lines: bytes, variants: Sequence[Variant]) -> bool:
    hunks = (hunk for variant in variants for diff in variant.diffs for hunk in diff.hunks)
    return any(hunk_search.occurrences(side, lines) for h in hunks for side in (h.before, h.after))


def _words(line: bytes) -> bytes:
    return line.lstrip(b" \t#").rstrip()


def _is_note(line: bytes) -> bool:
    """A comment or a blank line."""
    return line.lstrip()[:1] in (b"", b"#")
