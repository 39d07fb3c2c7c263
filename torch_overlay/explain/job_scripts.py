"""The code of a job's own scripts, as evidence for a fix."""

import ast
import re
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torch_overlay.planning import code

_LARGEST = 1 << 20  # bytes
_DATACLASS = re.compile(r"@(dataclasses\.)?dataclass")


@lru_cache(maxsize=32)
def evidence_in(path: str) -> str:
    """Without comments, and without dataclasses unless one may be a module's output.

    Nearly every script has a dataclass for its settings, which says nothing about an error.
    """
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= _LARGEST:
            source = Path(path).read_bytes()
            text = code.only(source).decode(errors="replace")
            return text if _outputs_a_dataclass(source) else _DATACLASS.sub("", text)
    return ""


def _outputs_a_dataclass(source: bytes) -> bool:
    """A forward makes one, or a module's other methods make one that holds a tensor."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, RecursionError):
        return False
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    in_forwards: set[str] = set()
    in_modules: set[str] = set()
    for each in classes:
        for method in each.body:
            if isinstance(method, ast.FunctionDef) and method.name == "forward":
                in_forwards |= _called_in(method)
                in_modules |= _called_in(each)
    for each in filter(_is_dataclass, classes):
        if each.name in in_forwards or (each.name in in_modules and _holds_a_tensor(each)):
            return True
    return False


def _called_in(node: ast.AST) -> set[str]:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return {ast.unparse(call.func).rpartition(".")[2] for call in calls}


def _is_dataclass(node: ast.ClassDef) -> bool:
    return any(_DATACLASS.match(f"@{ast.unparse(each)}") for each in node.decorator_list)


def _holds_a_tensor(node: ast.ClassDef) -> bool:
    fields = (each for each in node.body if isinstance(each, ast.AnnAssign))
    return any("Tensor" in ast.unparse(field.annotation) for field in fields)
