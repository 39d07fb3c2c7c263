"""Notices a merge that changed another function than the change did, as one with like lines."""

import ast
import re
from collections.abc import Iterator

from torch_overlay.authoring import file_merges
from torch_overlay.patchset.diffs import split_lines

_CONFLICT = re.compile(rb"^<{7} .*\n((?:.*\n)*?)(?:\|{7}|={7}).*\n(?:.*\n)*?>{7} .*\n", re.M)


def marked(base: bytes, new: bytes, ours: bytes, merged: bytes) -> bytes | None:
    """The merged file with the sibling put back, and with markers in the right function.

    None if the change went where it was meant to. `merged` may have markers already.
    """
    was, wanted, had, has = map(_texts, (base, new, ours, _CONFLICT.sub(rb"\1", merged)))
    meant = {name for name in was if was[name] != wanted.get(name, was[name])}
    changed = {name for name in had if had[name] != has.get(name, had[name])}
    missed = {name for name in meant - changed if has.get(name, wanted[name]) != wanted[name]}
    if not missed or changed <= meant:
        return None
    for name in changed - meant:
        merged = merged.replace(has[name], had[name], 1)
    for name in missed:
        merged = merged.replace(has[name], file_merges.marked(has[name], wanted[name]), 1)
    return merged


def _texts(source: bytes) -> dict[str, bytes]:
    lines = split_lines(source)
    return {name: b"".join(lines[span]) for name, span in _functions(source)}


def _functions(source: bytes) -> Iterator[tuple[str, slice]]:
    """The functions and methods in order, each with its lines."""
    try:
        yield from _within(ast.parse(source), "")
    except (SyntaxError, ValueError):
        return


def _within(parent: ast.AST, prefix: str) -> Iterator[tuple[str, slice]]:
    seen: list[str] = []  # overloads and setters share a name
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            seen.append(node.name)
            name = f"{prefix}{node.name} {seen.count(node.name)}"
            yield name, slice(node.lineno - 1, node.end_lineno)
        elif isinstance(node, ast.ClassDef):
            yield from _within(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.If | ast.Try):
            yield from _within(node, prefix)
