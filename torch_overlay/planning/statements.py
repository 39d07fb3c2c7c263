"""Whether an edit's lines are still the same statements, under the same enclosing ones.

Lines that look alike may have been put under `if False:`, or have gained an `or True`.
"""

import ast
import copy
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.planning import modules

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

Meaning = tuple[str, ...]  # the heads that enclose a statement in its function, then its own


class Statement(NamedTuple):
    lines: range  # from 0, and without its blocks
    meaning: Meaning
    home: str  # its function or class, as in `.Class.method`


def lost(then: bytes, now: bytes, lines: range) -> set[Meaning]:
    """The statements on these lines of `then`, of which `now` has fewer, also in their function.

    Either count alone would mislead: a function may be renamed, and another may lose its like.
    """
    own = (each for each in _in_file(then) if any(number in lines for number in each.lines))
    gone = _lost_at_home(then, now)
    return {each.meaning for each in own if (each.home, each.meaning) in gone} & all_lost(then, now)


@lru_cache(maxsize=64)
def _lost_at_home(then: bytes, now: bytes) -> set[tuple[str, Meaning]]:
    before = Counter((each.home, each.meaning) for each in _in_file(then))
    after = Counter((each.home, each.meaning) for each in _in_file(now))
    return set(before - after)


@lru_cache(maxsize=64)
def all_lost(then: bytes, now: bytes) -> set[Meaning]:
    before, after = (Counter(each.meaning for each in _in_file(text)) for text in (then, now))
    return set(before - after)


@lru_cache(maxsize=512)  # a branch has a version of a file for each of its fixes
def _in_file(source: bytes) -> tuple[Statement, ...]:
    """None are known in a file that this Python cannot read."""
    module = modules.parsed(source)
    if module is None:
        return ()
    return tuple(each for node in module.body for each in _in_node(node, (), ""))


def _in_node(node: ast.AST, chain: Meaning, home: str) -> Iterator[Statement]:
    is_prose = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_prose or isinstance(node, ast.Import | ast.ImportFrom):  # those go by their bindings
        return
    head = copy.copy(node)
    blocks = {name: getattr(node, name) for name in _BLOCKS if hasattr(node, name)}
    for name in blocks:
        setattr(head, name, [])
    dump = sys.intern(ast.dump(head))  # most are alike in all versions of a file
    yield Statement(_lines_of(head, has_blocks=bool(blocks)), (*chain, dump), home)
    if isinstance(node, _DEFINITIONS):
        for child in node.body:
            yield from _in_node(child, (), f"{home}.{node.name}")
        return
    for name, block in blocks.items():
        inner = chain if _only_wraps(head) else (*chain, sys.intern(f"{name} of {dump}"))
        for child in block:
            yield from _in_node(child, inner, home)


def _only_wraps(head: ast.AST) -> bool:
    """The body of a `with` always runs, as under a profiler's. But `suppress` is a `try`."""
    return isinstance(head, ast.With) and "suppress" not in ast.dump(head)


def _lines_of(head: ast.AST, *, has_blocks: bool) -> range:
    placed = [vars(node) for node in ast.walk(head) if hasattr(node, "lineno")]
    inner = placed[1:] if has_blocks else placed
    first = min(each["lineno"] for each in placed)
    last = max([placed[0]["lineno"], *(each["end_lineno"] for each in inner)])
    return range(first - 1, last)
