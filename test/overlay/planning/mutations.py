"""Real releases with a fix on or off, and one small thing done to them."""

import ast
import difflib
from dataclasses import dataclass
from functools import cache, cached_property

from torch_overlay.patchset import catalog
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning import code, imports, plan
from torch_overlay.planning.trees import ChangedTree, Tree

CATALOG = cache(catalog.load)
MARK = b"vendor_trace"


@dataclass
class Case:
    """One fix with its prerequisites, on a release that needs it."""

    stock: Tree
    name: str

    @cached_property
    def catalog(self):
        return Catalog(tuple(CATALOG().with_prerequisites([CATALOG().get(self.name)])))

    @cached_property
    def planned(self):
        return plan.make(self.stock, self.catalog)

    @property
    def patched(self):
        return ChangedTree(self.stock, self.planned.changes)

    @property
    def steps(self):
        return [step for step in self.planned.steps if step.fix.name == self.name]

    def status(self, tree):
        return plan.make(tree, self.catalog).statuses[-1]

    def without_one_edit(self):
        """Each tree that lacks one run of changed lines, or one file's, and what it lacks."""
        before = {}
        for step in reversed(self.steps):
            before |= step.before
        for path, old in before.items():
            if len(before) > 1 and old is not None:
                yield ChangedTree(self.patched, {path: old}), f"{path} is as it was"
            if old is None:
                yield ChangedTree(self.patched, {path: None}), f"{path} is missing"
                continue
            rows, new = old.splitlines(True), self.patched.read(path).splitlines(True)
            for tag, i, j, k, m in difflib.SequenceMatcher(None, rows, new).get_opcodes():
                if tag != "equal":
                    text = b"".join([*new[:k], *rows[i:j], *new[m:]])
                    yield ChangedTree(self.patched, {path: text}), f"{path}:{k + 1}"

    def lines_near_hunks(self, tree):
        """The path and number of each statement that begins within one of the fix's hunks."""
        for diff in (diff for step in self.steps for diff in step.variant.diffs):
            text = tree.read(diff.path) or b""
            for hunk in diff.hunks:
                if (at := text.find(hunk.before)) < 0 and (at := text.find(hunk.after)) < 0:
                    continue
                first = text.count(b"\n", 0, at) + 1
                near = range(first, first + len(hunk.lines))
                yield from ((diff.path, n) for n in sorted(statement_lines(text)) if n in near)

    def lines_away_from_hunks(self):
        """Those of the statements that are far from every line that the patches show."""
        diffs = [diff for step in self.planned.steps for diff in step.variant.diffs]
        for path in sorted({diff.path for diff in diffs if self.stock.read(diff.path)}):
            text = self.stock.read(path)
            hunks = [hunk for diff in diffs if diff.path == path for hunk in diff.hunks]
            shown = {line for hunk in hunks for line in hunk.old_lines if line.strip()}
            rows = text.splitlines(True)
            for number in sorted(statement_lines(text)):
                if shown.isdisjoint(rows[max(number - 5, 0) : number + 4]):
                    yield path, number


@cache
def statement_lines(text):
    """Those above which another statement may stand, with no change of meaning."""
    rows, found = text.splitlines(), set()
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.stmt) or getattr(node, "module", "") == "__future__":
            continue
        number = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        lead, is_prose = rows[number - 1][: node.col_offset], isinstance(node, ast.Expr)
        is_prose = is_prose and isinstance(node.value, ast.Constant)
        if not lead.strip() and not is_prose and not rows[number - 1].lstrip().startswith(b"elif"):
            found.add(number)
    return found


def with_line(tree, path, number, line=MARK + b" = 1"):
    rows = tree.read(path).splitlines(True)
    lead = rows[number - 1][: -len(rows[number - 1].lstrip())]
    rows.insert(number - 1, lead + line + b"\n")
    return ChangedTree(tree, {path: b"".join(rows)})


def essence(tree, paths):
    """The files without the vendor's line, and with their imports in no order."""
    found = {}
    for path in paths:
        rows = (tree.read(path) or b"").splitlines(True)
        text = b"".join(row for row in rows if MARK not in row)
        names = imports.bindings_in(text)
        found[path] = names, imports.drop(text, names).split()
    return found


def code_in(tree, paths):
    """The same, without comments."""
    found = essence(ChangedTree(tree, {p: code.only(tree.read(p) or b"") for p in paths}), paths)
    return {path: (tree.read(path) is None, *found[path]) for path in paths}
