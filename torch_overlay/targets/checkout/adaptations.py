"""Tells a change that only adapts a patch from one that has the fork's own work in it too."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from torch_overlay.patchset.diffs import Edit, FileDiff, Hunk
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import imports

TELLING = 24  # anyone may write a shorter line by chance


def only_rewrites(change: Variant, patch: Variant) -> bool:
    """Whether each line in which the change differs stands in place of one of the patch's."""
    made, meant = _code_edits(change), _code_edits(patch)
    done, wanted = _balance(made), _balance(meant)
    # Of the lines that come, and of those that go, it must have no more than the patch.
    if (+done).total() > (+wanted).total() or (-done).total() > (-wanted).total():
        return False
    surplus = done.copy()
    surplus.subtract(wanted)
    explained = wanted.keys() | {line for line, count in done.items() if count}
    if any(rearranges(diff, explained.__contains__) for diff in change.diffs):
        return False
    known, _ = imports.net(edit for diff in patch.diffs for edit in diff.edits)
    for diff in (diff for diff in change.diffs if not diff.creates):
        for edit in diff.edits:
            if meaning := imports.of_edit(edit):
                is_ours = meaning.added <= known or only_serves(edit, made)
            else:
                differs = any(surplus[line] * n > 0 for line, n in _balance([edit]).items())
                is_ours = not differs or is_inside(edit, [patch])
            if not is_ours:
                return False
    return {d.path for d in change.diffs if d.creates} <= patch.paths


def rearranges(diff: FileDiff, is_explained: Callable[[bytes], bool]) -> bool:
    """Whether it moves or indents any other line. A count of lines does not show that."""
    of_imports: set[bytes] = set()
    for edit in filter(imports.of_edit, diff.edits):
        of_imports.update(stripped(edit.old), stripped(edit.new))

    def others(texts: Iterable[bytes]) -> list[bytes]:
        lines = (line.rstrip() for text in texts for line in text.splitlines() if line.strip())
        return [x for x in lines if x.strip() not in of_imports and not is_explained(x.strip())]

    return others(hunk.before for hunk in diff.hunks) != others(hunk.after for hunk in diff.hunks)


def hunks_apart(diff: FileDiff, patch: Variant) -> tuple[Hunk, ...]:
    """Those that have nothing to do with the patch. If there are any, they keep their imports."""
    is_its_file = any(each.creates and each.path == diff.path for each in patch.diffs)
    if diff.creates or diff.deletes or is_its_file:
        return ()
    telling: set[bytes] = set()
    for edit in _code_edits(patch):
        telling.update(line for line in stripped(edit.new) if len(line) >= TELLING)

    def is_related(edit: Edit) -> bool:
        has_its_lines = not telling.isdisjoint(stripped(edit.old + edit.new))
        return not imports.of_edit(edit) and (has_its_lines or is_inside(edit, [patch]))

    apart, has_code = [], False
    for hunk in diff.hunks:
        if not any(map(is_related, hunk.edits)):
            apart.append(hunk)
            has_code |= not all(map(imports.of_edit, hunk.edits))
    return tuple(apart) if has_code else ()


def only_serves(edit: Edit, code: Sequence[Edit]) -> bool:
    """Whether it only imports what that code needs. Imports are laid out anew for each tree."""
    meaning = imports.of_edit(edit)
    if not meaning:
        return False
    used = set(re.findall(rb"\w+", b"".join(each.new for each in code)))
    unused = set(re.findall(rb"\w+", b"".join(each.old for each in code)))
    added, dropped = ({binding.bound for binding in side} for side in meaning)
    return added <= used and dropped <= unused | added


def is_inside(edit: Edit, variants: Sequence[Variant]) -> bool:
    """Whether the two nearest lines above it, or below it, are lines of one hunk."""
    above, below = stripped(b"".join(edit.above))[-2:], stripped(b"".join(edit.below))[:2]
    for hunk in (hunk for each in variants for diff in each.diffs for hunk in diff.hunks):
        lines = set(stripped(hunk.before + hunk.after))
        if any(side and lines.issuperset(side) for side in (above, below)):
            return True
    return False


def stripped(text: bytes) -> list[bytes]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _code_edits(variant: Variant) -> list[Edit]:
    return [edit for diff in variant.diffs for edit in diff.edits if not imports.of_edit(edit)]


def _balance(edits: Iterable[Edit]) -> Counter[bytes]:
    """How many more of each line there are afterwards."""
    balance: Counter[bytes] = Counter()
    for edit in edits:
        balance.update(stripped(edit.new))
        balance.subtract(stripped(edit.old))
    return balance
