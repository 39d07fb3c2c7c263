"""A patch's local variables, in a function that a vendor has edited away from the hunks.

A line counts as the patch's by its text. The order of the lines stands for the order of running.
"""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.planning import code, modules

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_HEADER = re.compile(rb"^( *)(?:async )?def ", re.M)
_NAME = re.compile(rb"(?<![\w.])\w+")


class _Mention(NamedTuple):
    name: str
    line: int
    binds: bool


def names_in(lines: bytes) -> set[str]:
    return set(map(bytes.decode, _NAME.findall(code.only(lines))))


@lru_cache(maxsize=512)
def shared(diff: FileDiff, patched: bytes) -> str:
    """A local that the diff brings, and that other lines bind too while either value is in use.

    The diff brings one that it binds and then reads, and that none of its old lines has.
    """
    return next(filter(None, (_shared_in(diff, each) for each in _touched(diff, patched))), "")


def _touched(diff: FileDiff, patched: bytes) -> Iterator[bytes]:
    added = {line for hunk in diff.hunks for line in hunk.added if line.strip()}
    return (each for each in _functions(patched) if not added.isdisjoint(each.splitlines(True)))


def _shared_in(diff: FileDiff, function: bytes) -> str:
    added: set[bytes] = set()
    exempt: set[str] = set()
    for hunk in diff.hunks:
        added.update(map(bytes.strip, hunk.added))
        exempt |= names_in(hunk.before)
    lines = list(map(bytes.strip, function.split(b"\n")))
    # A line of the diff's in another layout would pass for the vendor's.
    for line in added.difference(lines):
        exempt |= names_in(line)
    for mentions in _locals_in(function):
        ours = [each for each in mentions if lines[each.line - 1] in added]
        others = [each for each in mentions if each not in ours]
        if mentions[0].name not in exempt and _is_brought(ours) and _overlap(ours, others):
            return mentions[0].name
    return ""


def _is_brought(ours: list[_Mention]) -> bool:
    return bool(ours) and ours[0].binds and not all(each.binds for each in ours)


def _overlap(ours: list[_Mention], others: list[_Mention]) -> bool:
    """Whether the others bind a value of their own, and each of the two lives into the other's."""
    reading = {each.line for each in others if not each.binds}
    for each in others:
        if each.binds and each.line not in reading:
            return each.line < ours[-1].line and ours[0].line < others[-1].line
    return False


def read_too_early(source: bytes) -> set[str]:
    """The locals that a function reads before any line has bound them."""
    every = (mentions for each in _functions(source) for mentions in _locals_in(each))
    return {mentions[0].name for mentions in every if not mentions[0].binds}


@lru_cache(maxsize=256)
def _functions(source: bytes) -> list[bytes]:
    """The outermost ones, each fit to be parsed alone: most are alike in all versions of a file."""
    found, end = [], 0
    while header := _HEADER.search(source, end):
        end = code.end_of_block(source, header.end(), len(header[1]))
        found.append((b"if True:\n" if header[1] else b"") + source[header.start() : end])
    return found


@lru_cache(maxsize=8192)
def _locals_in(source: bytes) -> list[list[_Mention]]:
    """For each local of each function, its mentions in order."""
    found: list[list[_Mention]] = []
    for node in ast.walk(modules.parsed(source) or ast.parse("")):
        if isinstance(node, _FUNCTIONS):
            by_name: dict[str, list[_Mention]] = {}
            for mention in _inside(node):
                by_name.setdefault(mention.name, []).append(mention)
            found += [each for each in by_name.values() if any(m.binds for m in each)]
    return found


def _inside(node: ast.AST) -> Iterator[_Mention]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        children.reverse()  # the value comes first
    for child in children:
        yield from _mentions(child)


def _mentions(node: ast.AST) -> Iterator[_Mention]:
    match node:
        case ast.Name(name, context):
            yield _Mention(name, node.lineno, isinstance(context, ast.Store))
        case ast.AugAssign(ast.Name(name)):
            yield _Mention(name, node.lineno, False)
        case ast.arg(name) | ast.FunctionDef(name) | ast.ExceptHandler(_, str(name)):
            yield _Mention(name, node.lineno, True)
        case ast.alias(name, asname):
            yield _Mention(asname or name.partition(".")[0], node.lineno, True)
        case ast.Global(names) | ast.Nonlocal(names):
            yield from (_Mention(name, node.lineno, True) for name in names)
    inner = list(_inside(node))
    own = {each.name for each in inner if each.binds} if isinstance(node, _SCOPES) else set()
    yield from (each for each in inner if each.name not in own)
