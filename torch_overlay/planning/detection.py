"""What a tree's code says about a fix whose patch does not come off it exactly."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from torch_overlay.patchset.diffs import Edit, FileDiff, split_lines
from torch_overlay.patchset.fixes import Probe, Variant
from torch_overlay.planning import code, hunk_search, imports, kept_lines, sites
from torch_overlay.planning.file_patcher import plain
from torch_overlay.planning.sites import Form, Site, literal, squeezed
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import Tree

_LANDMARK = re.compile(rb"(?!.*import )[^#]*[(=].{8}")  # imports come and go by their meaning
_PLAIN = re.compile(r"""(?:[\w =:,"'<>-]|\\[.()\[\]+*])+""", re.ASCII)
# Anyone may write shorter or fewer ones by chance.
_COMMENT = re.compile(rb"(^|  )# (?!type:|noqa).{28}")
_SHORTEST_LINE = 16
_FEWEST_LINES = 3


def any_matches(probes: Iterable[Probe], tree: Tree) -> bool:
    return any(matches(probe, tree) for probe in probes)


def matches(probe: Probe, tree: Tree) -> bool:
    content = tree.read(probe.path)
    return content is not None and _matches(probe, content)


@lru_cache(maxsize=4096)
def _matches(probe: Probe, content: bytes) -> bool:
    text: bytes | None = plain(content)
    words = _words_of(probe.contains)
    if words and not hunk_search.has(text, words):  # spares reading the file as code
        return False
    if words and not probe.within and not probe.lacks and code.plainly_has(content, words):
        return True
    # A pattern with `#` in it can only be meant for a comment.
    if text and "#" not in f"{probe.contains}{probe.lacks}" and probe.path.endswith(".py"):
        text = code.only(text)
    if text is not None and probe.within:
        text = code.body_of(text, probe.within)
    if text is None:
        return False
    source = text.decode(errors="replace")
    if probe.contains is not None and not _is_in(probe.contains, source):
        return False
    return probe.lacks is None or not _is_in(probe.lacks, source)


def _is_in(pattern: str, source: str) -> bool:
    """Most patterns are plain words, and compiling them all would take a tenth of `status`."""
    if words := _words_of(pattern):
        return words.decode() in source
    return bool(re.search(pattern, source, re.M))


def _words_of(pattern: str | None) -> bytes:
    """The one text that the pattern matches. Empty if there are others."""
    return pattern.replace("\\", "").encode() if pattern and _PLAIN.fullmatch(pattern) else b""


def may_have(tree: Tree, variant: Variant) -> bool:
    """A quick look for one line that the variant adds, which spares most searches for all."""
    for diff in variant.diffs:
        for hunk in diff.hunks:
            if landmark := _landmark_in(hunk.lines):
                return hunk_search.has(tree.read(diff.path) or b"", landmark)
    return True


@lru_cache(maxsize=1024)
def _landmark_in(lines: tuple[bytes, ...]) -> bytes:
    for line in lines:
        if line[:1] == b"+" and _LANDMARK.match(line):
            return line[1:].rstrip()
    return b""


def has_lines_of(tree: Tree, variant: Variant) -> bool:
    """Whether every edit is there to the letter, though the code around it has changed."""
    is_alike = may_have(tree, variant) and _has_all(tree, variant, literal)
    return is_alike and not _has_other_statements(tree, variant)


def has_code_of(tree: Tree, variant: Variant, later: Sequence[Variant] = ()) -> bool:
    """The same, with any comments and layout: as someone else would have merged it.

    `later` are patches on top of it that the tree has. What they rewrite is not looked for.
    """
    is_alike = _has_all(tree, variant, squeezed, later)
    return is_alike and not _has_other_statements(tree, variant, later)


def has_only_looks_of(tree: Tree, variant: Variant) -> bool:
    """Whether the words of every edit are there, and some are nested or continued otherwise."""
    return _has_all(tree, variant, squeezed) and _has_other_statements(tree, variant)


def has_hunks_of(tree: Tree, variant: Variant) -> bool:
    """Whether each hunk is there with its context, and only a formatter or comments differ."""
    every = list(_sites(tree, variant))
    is_whole = all(squeezed(site.hunk.after) in squeezed(site.text) for site in every)
    return is_whole and not has_gap(tree, variant)


def has_part_of(tree: Tree, variant: Variant) -> bool:
    return any(site.edit.new.strip() and site.is_made() for site in _sites(tree, variant))


def has_removed_lines(tree: Tree, variant: Variant) -> bool:
    """Whether lines that it removes still stand at their place, as after keeping both sides."""
    for diff in variant.diffs:
        text = plain(tree.read(diff.path) or b"")
        for hunk in (hunk for hunk in diff.hunks if hunk.removes):
            if any(kept_lines.are_in(text, hunk, edit) for edit in hunk.edits):
                return True
    return False


def has_gap(tree: Tree, variant: Variant) -> bool:
    """Whether the place of some edit is as it was before the patch, or a new file is missing."""
    return _lacks_a_file(tree, variant) or any(site.is_unmade() for site in _sites(tree, variant))


def is_half_made(tree: Tree, variant: Variant) -> bool:
    """Whether the tree is the unpatched one with some of the code's edits made, and not all."""
    if any(tree.read(diff.path) is None for diff in variant.diffs if not diff.creates):
        return False
    every = [site for site in _sites(tree, variant) if site.changes_code]
    gaps = [site for site in every if not site.is_made()]
    if not gaps or len(gaps) == len(every):
        return False
    is_as_before = all(s.is_unmade() or not s.text or s.is_unmade(squeezed) for s in gaps)
    return is_as_before and not has_code_of(tree, variant)


def is_mostly_made(tree: Tree, variant: Variant) -> bool:
    """Whether most of the edits that add code are made to the letter."""
    # One that begins or ends inside a docstring cannot be told in another layout.
    telling = [
        site
        for site in _sites(tree, variant)
        if site.changes_code and site.edit.new.strip() and site.edit.new.count(b'"""') % 2 == 0
    ]
    return len(telling) > sum(site.is_made() for site in telling) > len(telling) / 2


def is_mostly_there(tree: Tree, variant: Variant) -> bool:
    """Whether the tree has most of the lines that it adds, to the letter."""
    found = list(lines_there(tree, variant.diffs))
    return sum(found) >= _FEWEST_LINES and 3 * sum(found) >= 2 * len(found)


def lines_there(tree: Tree, diffs: Iterable[FileDiff]) -> Iterator[bool]:
    """For each telling line that the diffs add, whether the tree has it."""
    for diff in diffs:
        added = set().union(*(hunk.added for hunk in diff.hunks))
        added.difference_update(*(hunk.old_lines for hunk in diff.hunks))
        text = plain(tree.read(diff.path) or b"")
        for line in added:
            if len(line.strip()) >= _SHORTEST_LINE and b"import " not in line:
                yield hunk_search.has(text, line)


def comments_of(variant: Variant) -> set[bytes]:
    """The lines with a comment that it adds. Someone else's cure has other words."""
    return set().union(*map(comments_in, variant.diffs))


def comments_in(diff: FileDiff) -> set[bytes]:
    return set().union(*(_comments_in(hunk.lines) for hunk in diff.hunks))


def substance(diffs: Iterable[FileDiff]) -> list[object]:
    """What the diffs remove and add, wherever that stands and however imports are laid out."""
    found: list[object] = []
    for diff in sorted(diffs, key=lambda diff: diff.path):
        lines = [(edit.old.strip(), edit.new.strip()) for edit in _code_edits(diff)]
        found.append((diff.path, imports.net(diff.edits), lines))
    return found


def does_more(variant: Variant, other: Variant) -> bool:
    """Whether it adds every line of code that the other one adds, and some besides."""
    return _added_code(variant) > _added_code(other)


def _added_code(variant: Variant) -> set[tuple[str, bytes]]:
    added: set[tuple[str, bytes]] = set()
    for diff in variant.diffs:
        for edit in _code_edits(diff):
            added.update((diff.path, line.strip()) for line in code.only(edit.new).splitlines())
    return {(path, line) for path, line in added if line}


def _code_edits(diff: FileDiff) -> Iterable[Edit]:
    return (edit for edit in diff.edits if not imports.of_edit(edit))


@lru_cache(maxsize=1024)
def _comments_in(lines: tuple[bytes, ...]) -> set[bytes]:
    commented = (line[1:].strip() for line in lines if b"#" in line and line[:1] == b"+")
    return set(filter(_COMMENT.search, commented))


def _sites(tree: Tree, variant: Variant) -> Iterator[Site]:
    for diff in variant.diffs:
        text = plain(tree.read(diff.path) or b"")
        for hunk in diff.hunks:
            yield from sites.of_hunk(text, hunk)


def _lacks_a_file(tree: Tree, variant: Variant) -> bool:
    return any(diff.creates and tree.read(diff.path) is None for diff in variant.diffs)


def _has_all(tree: Tree, variant: Variant, form: Form, later: Sequence[Variant] = ()) -> bool:
    if _lacks_a_file(tree, variant):
        return False
    adds_code = False
    for site in _sites(tree, variant):
        old, new = site.edit.old, site.edit.new
        if form(old) != form(new):
            # A later patch may have split the function.
            is_there = site.is_made(form) and (bool(later) or site.is_in_its_function)
            if not is_there and not is_rewritten(site.edit, site.text, later):
                return False
            adds_code |= bool(form(new).strip())
        elif site.changes_code and site.is_unmade():  # such as an indent
            return False
    return adds_code and (bool(later) or _has_each_twin(tree, variant, form))


def _has_each_twin(tree: Tree, variant: Variant, form: Form) -> bool:
    """Whether lines that it adds in several places stand that often. One must not pass for two."""
    for diff in variant.diffs:
        added = [form(edit.new) for edit in _code_edits(diff) if code.only(edit.new).strip()]
        for lines in {each for each in added if added.count(each) > 1}:
            if form(plain(tree.read(diff.path) or b"")).count(lines) < added.count(lines):
                return False
    return True


def _has_other_statements(tree: Tree, variant: Variant, later: Sequence[Variant] = ()) -> bool:
    for diff in variant.diffs:
        content = tree.read(diff.path)
        if not content or not diff.path.endswith(".py") or is_stock(content):
            continue
        text = plain(content)
        for hunk in (hunk for hunk in diff.hunks if hunk.after not in text):
            from torch_overlay.planning import nesting  # most runs have no need of a tokenizer

            for site in sites.of_hunk(text, hunk):
                is_as_written = nesting.is_as_written(site) and not site.is_past_a_neighbour
                if not is_as_written and not is_rewritten(site.edit, site.text, later):
                    return True
    return False


def is_rewritten(edit: Edit, text: bytes, later: Sequence[Variant]) -> bool:
    """Whether those patches change the edit's new lines or add some, and the others are there."""
    own = {line for line in split_lines(edit.new) if squeezed(line)}
    removed: set[bytes] = set()
    is_touched = False
    for other in (each for variant in later for diff in variant.diffs for each in diff.edits):
        above, below = sites.nearest_context(other)
        is_touched |= not own.isdisjoint(split_lines(above + other.old + below))
        removed.update(split_lines(other.old), split_lines(code.only(other.old) + b"\n"))
    kept = (line for line in split_lines(code.only(edit.new) + b"\n") if line not in removed)
    return is_touched and all(squeezed(line) in squeezed(text) for line in kept)
