"""The functions of a Python file, each with its lines."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from torch_overlay.patchset.diffs import split_lines
from torch_overlay.planning import modules


@dataclass(frozen=True)
class Function:
    name: str  # as in `Class.method`
    lines: range  # from 0
    body: bytes


@lru_cache(maxsize=512)  # a branch has a version of a file for each of its fixes
def of(source: bytes) -> tuple[Function, ...]:
    """The outermost ones. None are known in a file that this Python cannot read."""
    module = modules.parsed(source)
    return tuple(_inside(module, "", split_lines(source))) if module else ()


def _inside(parent: ast.AST, prefix: str, lines: list[bytes]) -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            span = range(node.lineno - 1, node.end_lineno or node.lineno)
            yield Function(prefix + node.name, span, b"".join(lines[span.start : span.stop]))
        elif isinstance(node, ast.ClassDef):
            yield from _inside(node, f"{prefix}{node.name}.", lines)
        elif isinstance(node, ast.stmt):
            yield from _inside(node, prefix, lines)
