"""Which tests a change adds or alters, read from the code of a test file. Pure."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torch_overlay.verify.torch_suite import MIXIN

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Selection:
    """Some tests of one file. PyTorch adds parameters and devices to the ends of their names."""

    chosen: tuple[tuple[str, str], ...]  # a pattern for the class, and the function
    every: frozenset[str]  # the names of all the file's test functions

    def patterns(self, file: str) -> tuple[str, ...]:
        names = ("::".join(filter(None, (file, *each))) for each in self.chosen)
        return tuple(pattern for name in names for pattern in (name, f"{name}_*"))

    def has(self, test: str) -> bool:
        """`test_a_b` is not `test_a` with a parameter, if it is a function of its own."""
        name = test.partition("[")[0].rpartition("::")[2]
        owners = (each for each in self.every if f"{name}_".startswith(f"{each}_"))
        return max(owners, key=len, default="") in {function for _, function in self.chosen}


def holds_tests(path: str) -> bool:
    return path == MIXIN or bool(re.fullmatch(r"test/(.*/)?test_[^/]*\.py", path))


def selection(old: bytes | None, new: bytes) -> Selection:
    """The tests whose own code differs, or that of anything in the file that they use."""
    before, after = _definitions(old or b""), _definitions(new)
    differs = {
        key for key in after if key not in before or ast.dump(before[key]) != ast.dump(after[key])
    }
    uses = {key: _names_in(node) for key, node in after.items()}
    while True:
        # A model's method counts as its class. A test class's helper counts for itself.
        names = {name for _, name in differs if name != "__init__"}
        names |= {owner for owner, name in differs if not _is_test_class(owner, after)}
        reached = {key for key in after if uses[key] & names} - differs
        if not reached:
            break
        differs |= reached
    mixins = {name for (_, name), node in after.items() if _is_mixin(node)}
    chosen = (
        (owner and ("*" if owner in mixins else f"{owner}*"), name)
        for owner, name in after
        if name.startswith("test") and (owner, name) in differs
    )
    every = frozenset(name for _, name in after if name.startswith("test"))
    return Selection(tuple(dict.fromkeys(chosen)), every)


def _definitions(source: bytes) -> dict[tuple[str, str], ast.AST]:
    """By class and name. A class stands here without its methods."""

    def within(owner: str, body: list[ast.stmt]) -> Iterator[tuple[tuple[str, str], ast.AST]]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from within(node.name, node.body)
                node.body = [n for n in node.body if not isinstance(n, _Function | ast.ClassDef)]
                yield (owner, node.name), node
            elif isinstance(node, _Function):
                yield (owner, node.name), node
            elif isinstance(node, ast.If):
                yield from within(owner, node.body + node.orelse)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                yield (owner, node.targets[0].id), node

    try:
        return dict(within("", ast.parse(source).body))
    except (SyntaxError, ValueError):
        return {}


def _names_in(node: ast.AST) -> set[str]:
    found = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return found | {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}


def _is_test_class(name: str, definitions: dict[tuple[str, str], ast.AST]) -> bool:
    return any(owner == name and each.startswith("test") for owner, each in definitions)


def _is_mixin(node: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and not node.bases
