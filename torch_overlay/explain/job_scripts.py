"""The code of a job's own scripts, as evidence for a fix."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torch_overlay.planning import code

_LARGEST = 1 << 20  # bytes
_DATACLASS = re.compile(r"@(dataclasses\.)?dataclass")
_OTHER_CONTAINER = re.compile(
    r"SimpleNamespace|UserDict|UserList|deque|TensorDict|BatchFeature"
    r"|\battrs?\.|pydantic|torch_geometric"
)
_DICT = re.compile(r"Output|[dD]ict$")
_QUOTED_CODE = re.compile(r"`[^`]* [^`]*`")
_IN_PLACE = re.compile(r"[-+*]=|\.(add|mul|sub|relu)_\(")


@lru_cache(maxsize=32)
def evidence_in(path: str) -> str:
    """Without comments, and without the containers and in-place changes that no module makes.

    Nearly every script has settings and a running loss, which say nothing about an error.
    """
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= _LARGEST:
            source = Path(path).read_bytes()
            text, nodes = code.only(source).decode(errors="replace"), _nodes_of(source)
            in_forwards, in_modules = _calls_of_modules(nodes)
            if not _outputs_a_dataclass(nodes, in_forwards, in_modules):
                text = _DATACLASS.sub("", text)
            if not in_forwards & _other_containers(nodes):
                text = _OTHER_CONTAINER.sub("", text)
            if not _changes_in_a_forward(nodes):
                text = _IN_PLACE.sub(" ", text)
            return text
    return ""


def evidence_in_a_warning(message: str) -> str:
    """Without its examples of code, and without libraries that merely have something to say."""
    message = _QUOTED_CODE.sub("", message)
    return message if "FSDP" in message else _OTHER_CONTAINER.sub("", message)


def _nodes_of(source: bytes) -> list[ast.AST]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, RecursionError):
        return []


def _classes(nodes: list[ast.AST]) -> list[ast.ClassDef]:
    return [node for node in nodes if isinstance(node, ast.ClassDef)]


def _forwards(nodes: list[ast.AST]) -> Iterator[tuple[ast.ClassDef, ast.FunctionDef]]:
    for each in _classes(nodes):
        for method in each.body:
            if isinstance(method, ast.FunctionDef) and method.name == "forward":
                yield each, method


def _calls_of_modules(nodes: list[ast.AST]) -> tuple[set[str], set[str]]:
    """The names that a forward calls, and those that any method of its class does."""
    in_forwards: set[str] = set()
    in_modules: set[str] = set()
    for module, forward in _forwards(nodes):
        in_forwards |= _called_in(forward)
        in_modules |= _called_in(module)
    return in_forwards, in_modules


def _changes_in_a_forward(nodes: list[ast.AST]) -> bool:
    return any(_IN_PLACE.search(ast.unparse(forward)) for _, forward in _forwards(nodes))


def _outputs_a_dataclass(nodes: list[ast.AST], in_forwards: set[str], in_modules: set[str]) -> bool:
    """A forward makes one, or a module's other methods make one that holds a tensor."""
    for each in filter(_is_dataclass, _classes(nodes)):
        if each.name in in_forwards or (each.name in in_modules and _holds_a_tensor(each)):
            return True
    return False


def _other_containers(nodes: list[ast.AST]) -> set[str]:
    """The names under which the script has such classes, its own among them."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if _OTHER_CONTAINER.search(f"{node.module}.{alias.name}"):
                    names.add(alias.asname or alias.name)
        elif isinstance(node, ast.Attribute) and _OTHER_CONTAINER.search(ast.unparse(node)):
            names.add(node.attr)
    for each in _classes(nodes):
        header = " ".join(map(ast.unparse, [*each.bases, *each.decorator_list]))
        if names.intersection(re.findall(r"\w+", header)):
            names.add(each.name)
    return names


def _called_in(node: ast.AST) -> set[str]:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return {ast.unparse(call.func).rpartition(".")[2] for call in calls}


def _is_dataclass(node: ast.ClassDef) -> bool:
    """But for one that is a dict too, as Hugging Face's outputs are. Stock torch sees into it."""
    if any(_DICT.search(ast.unparse(base)) for base in node.bases):
        return False
    return any(_DATACLASS.match(f"@{ast.unparse(each)}") for each in node.decorator_list)


def _holds_a_tensor(node: ast.ClassDef) -> bool:
    fields = (each for each in node.body if isinstance(each, ast.AnnAssign))
    return any("Tensor" in ast.unparse(field.annotation) for field in fields)
