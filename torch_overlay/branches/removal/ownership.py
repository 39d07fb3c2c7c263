"""Which lines of a change some patch of a fix has written, today's or a released one."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch_overlay.branches.removal import released_lines
from torch_overlay.patchset import mailbox, released
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import Edit, FileDiff
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import imports
from torch_overlay.planning.trees import Tree
from torch_overlay.targets.checkout.adaptations import (
    TELLING,
    is_inside,
    only_serves,
    rearranges,
    stripped,
)
from torch_overlay.targets.checkout.ledger import Delta, lines_of


@dataclass(frozen=True)
class Known:
    """The files and lines of some fixes."""

    paths: frozenset[str]
    marks: frozenset[str]

    def telling(self, lines: Iterable[bytes]) -> set[bytes]:
        """Those of the lines that the fixes add, and that hardly anyone else would."""
        long = (line for line in lines if len(line.strip()) >= TELLING and b"import " not in line)
        return {line for line in long if _mark("+", line) in self.marks}

    def are_left(self, change: Delta, tree: Tree) -> bool:
        """Whether the tree still has a line that the fixes got by this change."""
        return any(self.telling(change.added(p)) & lines_of(tree.read(p)) for p in change.new)

    def strange_files(self, change: Delta, adapted: Sequence[Variant] = ()) -> list[str]:
        """Those that gain, lose or move any other line. Inside the hunks of `adapted`, they may."""
        diffs = mailbox.compare(change.old, change.new)
        code = [edit for diff in diffs for edit in diff.edits if not imports.of_edit(edit)]
        return [diff.path for diff in diffs if self._is_strange(diff, code, adapted)]

    def _is_strange(self, diff: FileDiff, code: Sequence[Edit], adapted: Sequence[Variant]) -> bool:
        # Two diffs of one change may pair its lines differently, so the balance counts.
        balance: Counter[bytes] = Counter()
        excused: set[bytes] = set()
        for edit in diff.edits:
            meaning = imports.of_edit(edit)
            if meaning and _import_marks(meaning) <= self.marks:
                continue
            if only_serves(edit, code) or is_inside(edit, adapted):
                excused.update(stripped(edit.old), stripped(edit.new))
            else:
                balance.update(stripped(edit.new))
                balance.subtract(stripped(edit.old))

        def is_explained(line: bytes) -> bool:
            return line in excused or any(_mark(sign, line) in self.marks for sign in "+-")

        marks = {_mark("+" if n > 0 else "-", line) for line, n in balance.items() if n}
        return bool(marks - self.marks) or rearranges(diff, is_explained)


def of(names: Iterable[str], catalog: Catalog) -> Known:
    paths: set[str] = set()
    marks: set[str] = set()
    for name in names:
        if name in catalog.names:
            paths.update(catalog.get(name).paths)
            marks.update(marks_of(catalog.get(name)))
        if name in released.FIXES:
            paths.update(released.FIXES[name]["paths"].split())
        marks.update(released_lines.FIXES.get(name, "").split())
    return Known(frozenset(paths), frozenset(marks))


def marks_of(fix: Fix) -> set[str]:
    marks: set[str] = set()
    for variant in (variant for patch in fix.series for variant in patch):
        for edit in (edit for diff in variant.diffs for edit in diff.edits):
            marks.update(_mark("+", line) for line in stripped(edit.new))
            marks.update(_mark("-", line) for line in stripped(edit.old))
            if meaning := imports.of_edit(edit):
                marks.update(_import_marks(meaning))
    return marks


def _import_marks(meaning: imports.ImportEdit) -> set[str]:
    added = {_mark("+", binding.statement) for binding in meaning.added}
    return added | {_mark("-", binding.statement) for binding in meaning.dropped}


def _mark(sign: str, line: bytes) -> str:
    return f"{sign}{zlib.crc32(line.strip()):08x}"
