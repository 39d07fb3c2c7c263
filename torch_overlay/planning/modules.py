"""What a file imports from torch, and whether a tree has that."""

import ast
from collections.abc import Callable, Iterator
from functools import lru_cache

from torch_overlay.planning import names
from torch_overlay.planning.trees import Tree

Import = tuple[str, str]  # a module's path without its ending, and a name in it, if any
_FROM_THE_BUILD = ("torch/_C", "torch/version", "torch/_rocm_init", "torch/_VF")


def files_of(module: str) -> tuple[str, str]:
    return f"{module}.py", f"{module}/__init__.py"


def source_of(tree: Tree, module: str) -> bytes | None:
    return next((text for text in map(tree.read, files_of(module)) if text is not None), None)


def is_built(module: str, name: str) -> bool:
    return any(f"{module}/{name}/".startswith(f"{each}/") for each in _FROM_THE_BUILD)


def provides(
    tree: Tree, module: str, name: str, is_folder: Callable[[str], bool] | None = None
) -> bool:
    """`is_folder` knows the packages that have no `__init__.py`."""
    source = source_of(tree, module)
    if not name:
        return source is not None or bool(is_folder and is_folder(module))
    if source and names.is_plainly_bound(source, name.encode()):  # spares the parser
        return True
    if provides(tree, f"{module}/{name}", "", is_folder):
        return True
    if source is None:
        return False
    # A class's `__getattr__` gives the module no names.
    return b"\ndef __getattr__(" in b"\n" + source or binds(source, name) or binds(source, "*")


def absolute(path: str, dotted: str) -> str:
    """The module that a file means by a name such as `..utils`."""
    level = len(dotted) - len(dotted.lstrip("."))
    package = path.split("/")[:-level] if level else []
    return "/".join([*package, *filter(None, dotted.split("."))])


def binds(source: bytes, name: str) -> bool:
    """With no name, any file will do."""
    tree = parsed(source)
    return not name or (tree is not None and name in bound_in(tree))


def imports_of(path: str, source: bytes | None) -> set[Import]:
    """Those from torch, but for any under `try` or `if TYPE_CHECKING`."""
    found: set[Import] = set()
    for node in _unguarded(parsed(source or b"") or ast.parse("")):
        if isinstance(node, ast.Import):
            found.update((alias.name.replace(".", "/"), "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = absolute(path, "." * node.level + (node.module or ""))
            found.update((module, alias.name.strip("*")) for alias in node.names)
    return {each for each in found if f"{each[0]}/".startswith("torch/")}


def _unguarded(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
        if not is_for_types and not (isinstance(node, ast.Try) and node.handlers):
            yield node
            yield from _unguarded(node) if isinstance(node, ast.stmt) else ()


@lru_cache(maxsize=4)  # several checks ask about one file in a row
def parsed(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def bound_in(tree: ast.Module) -> set[str]:
    bound = set()
    for node in ast.walk(tree):
        match node:
            case ast.alias(name, asname):
                bound.add(asname or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bound.add(name)
            case ast.Name(name, ast.Store()):
                bound.add(name)
    return bound
