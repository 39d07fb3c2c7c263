"""Turns what a patch does on each release into one woven file that gives exactly that back.

Context that differs between releases makes the file hard to read, so as little is kept as still
leads the planner, by content alone, to the right variant on every release.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from torch_overlay.authoring import weaving
from torch_overlay.authoring.weaving import Form
from torch_overlay.patchset import mailbox, woven
from torch_overlay.patchset.diffs import IMPORTS, FileDiff, Hunk, split_lines
from torch_overlay.patchset.fixes import Patch, Variant
from torch_overlay.planning import applying, imports, locating, stacking
from torch_overlay.planning.applying import Misfit
from torch_overlay.planning.imports import Binding
from torch_overlay.planning.trees import ChangedTree, Changes, Tree

_MOST_SIGNS = 12
_WIDER = (3, 8, 30)  # lines of context to try where the shared ones do not do

Sign = tuple[str, Binding]  # the stem of a file, and an import that only some releases have there


@dataclass(frozen=True)
class Revision:
    """A patch on one release."""

    message: str
    base: Tree
    after: Changes

    @property
    def before(self) -> Changes:
        return {path: self.base.read(path) for path in self.after}


class Ambiguous(Exception):
    """Nothing in a release tells its variant from another's. The message names the release."""


def condense(revisions: Mapping[str, Revision], modules: dict[str, bytes]) -> bytes:
    """`revisions` are by release, oldest first. `modules` gains those that the patch adds."""
    for context in (None, *_WIDER):
        forms = _forms(revisions, context)
        signs: list[Sign] = []
        while True:
            files = dict(modules)
            text = weaving.weave(_with_signs(forms, revisions, signs), files)
            span = woven.releases_of(text)
            assert span
            patch = woven.variants(text, span, files.__getitem__)
            telling = (_telling(*pair, revisions, signs) for pair in _confusions(patch, revisions))
            sign = next(filter(None, telling), None)
            if sign is None or len(signs) == _MOST_SIGNS:
                break
            signs.append(sign)
        # Where two releases are alike even in their imports, the version string chooses.
        wrong = [r for r in revisions if not _gives(stacking.preferred(patch, r), revisions[r])]
        if not wrong:
            modules |= files
            return text
    raise Ambiguous(wrong[0])


def _forms(revisions: Mapping[str, Revision], context: int | None) -> dict[str, Form]:
    forms = {
        release: Form(r.message, mailbox.compare(r.before, r.after, context or mailbox.CONTEXT))
        for release, r in revisions.items()
    }
    if (
        len({tuple((d.path, *(h.lines for h in d.hunks)) for d in f.diffs) for f in forms.values()})
        == 1
    ):
        return forms  # a plain patch, which `git am` takes as it is
    for release, form in forms.items():
        diffs = (_imports_apart(diff, revisions[release], context) for diff in form.diffs)
        forms[release] = replace(form, diffs=tuple(diffs))
    for file in weaving.by_file(forms) if context is None else ():
        hunks = [hunk for diff in file.values() for hunk in diff.hunks if hunk.scope != IMPORTS]
        for release, diff in file.items():
            short = _trimmed(diff, hunks, revisions[release])
            diffs = (short if other is diff else other for other in forms[release].diffs)
            forms[release] = replace(forms[release], diffs=tuple(diffs))
    return forms


def _imports_apart(diff: FileDiff, revision: Revision, context: int | None) -> FileDiff:
    """With its imports as names, if putting those in their usual places gives the same bytes."""
    old, new = revision.base.read(diff.path), revision.after[diff.path]
    if old is None or new is None or not any(map(imports.of_edit, diff.edits)):
        return diff
    lines = split_lines(old)
    for hunk in reversed(diff.hunks):
        for edit in (edit for edit in reversed(hunk.edits) if not imports.of_edit(edit)):
            at = max(hunk.old_start - 1, 0) + len(edit.above)
            lines[at : at + len(split_lines(edit.old))] = [edit.new]
    rest = b"".join(lines)
    had, has = imports.bindings_in(rest), imports.bindings_in(new)
    names = [b"-" + b.statement for b in sorted(had - has)]
    names += [b"+" + b.statement for b in sorted(has - had)]
    hunks = mailbox.hunks(old, rest, context or mailbox.CONTEXT)
    apart = replace(diff, hunks=(Hunk(0, 0, tuple(names), IMPORTS), *hunks))
    return apart if names and _is_exact(apart, revision) else diff


def _is_exact(diff: FileDiff, revision: Revision) -> bool:
    old, new = revision.base.read(diff.path), revision.after[diff.path]
    with suppress(Misfit):
        off = applying.apply(diff.reversed, new, strict=True)
        return applying.apply(diff, old).content == new and off.content == old
    return False


def _trimmed(diff: FileDiff, hunks: Sequence[Hunk], revision: Revision) -> FileDiff:
    """Without the outer context that is not the same around this edit on every release."""
    old, new = revision.base.read(diff.path), revision.after[diff.path]
    if old is None or new is None:
        return diff

    def trimmed(hunk: Hunk) -> Hunk:
        if hunk.scope == IMPORTS:
            return hunk
        first, last = hunk.edits[0], hunk.edits[-1]
        above = [h.edits[0].above[::-1] for h in hunks if _is_alike(h, hunk, 0)]
        below = [h.edits[-1].below for h in hunks if _is_alike(h, hunk, -1)]
        start = len(first.above) - _enough(first.above[::-1], above)
        end = len(hunk.lines) - len(last.below) + _enough(last.below, below)
        scope = mailbox.scope_of(first.above[:start]) or hunk.scope
        short = Hunk(hunk.old_start + start, hunk.new_start + start, hunk.lines[start:end], scope)
        places = locating.exactly(old, short), locating.exactly(new, short.reversed)
        is_whole = all(map(imports.of_edit, short.edits)) == all(map(imports.of_edit, hunk.edits))
        return short if is_whole and all(len(found) == 1 for found in places) else hunk

    short = replace(diff, hunks=tuple(map(trimmed, diff.hunks)))
    return short if _is_exact(short, revision) else diff


def _is_alike(one: Hunk, other: Hunk, end: int) -> bool:
    """Whether their first edits, or their last, begin or end in the same line of code."""
    edges = []
    for edit in (one.edits[end], other.edits[end]):
        lines = [line for line in split_lines(edit.new or edit.old) if len(line.strip()) > 2]
        edges.append(lines[end] if lines else edit)
    return edges[0] == edges[1]


def _enough(context: Sequence[bytes], others: list[tuple[bytes, ...]]) -> int:
    """The lines that all share, and at least as far as the first line of code."""
    code = (n + 1 for n, line in enumerate(context) if re.match(rb"[^#]*\w", line))
    return max(len(os.path.commonprefix(others)), next(code, len(context)))


def _with_signs(
    forms: Mapping[str, Form], revisions: Mapping[str, Revision], signs: Sequence[Sign]
) -> dict[str, Form]:
    def signed(diff: FileDiff, there: set[Sign]) -> FileDiff:
        name = weaving.stem(diff.path)
        lines = tuple(
            b" " + b.statement for stem, b in signs if stem == name and (stem, b) in there
        )
        if not lines or diff.creates or diff.deletes:
            return diff
        own = [line for hunk in diff.hunks if hunk.scope == IMPORTS for line in hunk.lines]
        rest = (hunk for hunk in diff.hunks if hunk.scope != IMPORTS)
        return replace(diff, hunks=(Hunk(0, 0, (*lines, *own), IMPORTS), *rest))

    return {
        release: replace(
            form, diffs=tuple(signed(d, _signs(revisions[release])) for d in form.diffs)
        )
        for release, form in forms.items()
    }


def _signs(revision: Revision) -> set[Sign]:
    """The imports that the patch's files have both before it and after."""
    return {
        (weaving.stem(path), binding)
        for path, content in revision.after.items()
        for binding in imports.bindings_in(content or b"")
        & imports.bindings_in(revision.base.read(path) or b"")
    }


def _added_names(revision: Revision) -> set[bytes]:
    diffs = mailbox.compare(revision.before, revision.after, mailbox.CONTEXT)
    added = b"".join(edit.new for diff in diffs if not diff.creates for edit in diff.edits)
    return set(re.findall(rb"\w+", added))


def _telling(
    one: Revision, other: Revision, revisions: Mapping[str, Revision], used: Sequence[Sign]
) -> Sign | None:
    """An import that only one of the two has.

    Best is one that only its own patch uses, since a fork may mix two releases. Next best is the
    one that comes or goes least often.
    """
    needed = _added_names(one) ^ _added_names(other)
    all_signs = [_signs(revision) for revision in revisions.values()]

    def restlessness(sign: Sign) -> tuple[bool, int, bool, int, Sign]:
        there = [sign in signs for signs in all_signs]
        flips = sum(a != b for a, b in zip(there, there[1:], strict=False))
        return (
            sign[1].bound not in needed,
            flips,
            sign not in _signs(one),
            len(sign[1].statement),
            sign,
        )

    return min((_signs(one) ^ _signs(other)).difference(used), key=restlessness, default=None)


def _confusions(
    patch: Patch, revisions: Mapping[str, Revision]
) -> Iterator[tuple[Revision, Revision]]:
    """A release on which some version string would lead to another's variant, and that other."""
    for right in patch:
        for rival in (variant for variant in patch if variant.diffs != right.diffs):
            served = (r for r in revisions if stacking.preferred(patch, r)[0] is right)
            for revision in map(revisions.__getitem__, served):
                if not _gives([rival, right], revision):
                    yield revision, revisions[rival.name]


def _gives(variants: Sequence[Variant], revision: Revision) -> bool:
    """Whether the variants that the planner would take go on and come off as they should."""
    on = stacking.best(revision.base, variants, (), off=False)
    patched = ChangedTree(revision.base, revision.after)
    off = stacking.best(patched, variants, (), off=True)
    return bool(on and off and on[1] == revision.after and off[1] == revision.before)
