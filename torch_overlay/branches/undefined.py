"""Finds the names and modules that a merge left missing, as when one side had the import."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from torch_overlay.planning.trees import ChangedTree, FolderTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of

_Import = tuple[str, str]  # a module's path without its ending, and a name in it, if any
_FROM_THE_BUILD = ("torch/_C", "torch/version", "torch/_rocm_init", "torch/_VF")


@dataclass(frozen=True)
class Lack:
    path: str  # of the file that would not run
    text: str
    homes: tuple[str, ...] = ()  # the files that should have what is missing
    name: str = ""  # in one of them; empty where the file itself is missing


def names(git: Git, since: str, theirs: str = "CHERRY_PICK_HEAD") -> list[Lack]:
    """The faults that the work tree's Python files have, and that commit's had not."""
    found = []
    for path in _changed(git, since):
        old, new = (git.attempt("cat-file", "blob", f"{s}:{path}").stdout for s in (since, theirs))
        ours, other = parsed(old or new), parsed(new)
        merged = parsed(FolderTree(git.folder).read(path) or b"")
        if ours and not merged:
            found.append(Lack(path, f"{path} is not valid Python"))
        elif ours and merged:
            known, lost = _undefined(ours), _bound(ours) | _bound(other or ours)
            # Where a file gets names in ways that a reader cannot see, only a lost one counts.
            for name, line in _undefined(merged).items():
                if name not in known and (name in lost or not known):
                    found.append(Lack(path, f"{path}:{line}: undefined name {name}", (path,), name))
    return found


def lacks(
    git: Git, since: str, theirs: str, origin: WholeTree | None, moved: Mapping[str, str]
) -> list[Lack]:
    """The same for a pick, and also its new imports from torch that would fail.

    `origin` is the tree that the change comes from. What fails there too is not the pick's fault.
    """
    found = []
    for lack in names(git, since, theirs):
        path = next((old for old, new in moved.items() if new == lack.path), lack.path)
        there = parsed(origin.read(path) or b"") if origin else ast.parse("")
        if there and lack.name not in _undefined(there):
            found.append(lack)
    changes = {path: FolderTree(git.folder).read(path) for path in _changed(git, since)}
    before, now = WholeTree(git, since), ChangedTree(head_of(git), changes)
    for path, content in changes.items():
        for module, name in sorted(imports_of(path, content) - imports_of(path, before.read(path))):
            if provides(git, now, module, name) or not _is_expected(git, now, origin, module, name):
                continue
            found.append(_failing_import(git, now, origin, path, (module, name)))
    return list(dict.fromkeys(found))


def binds(source: bytes, name: str) -> bool:
    """With no name, any file will do."""
    tree = parsed(source)
    return not name or (tree is not None and name in _bound(tree))


def _changed(git: Git, since: str) -> list[str]:
    return git.fields("diff-index", "-z", "--name-only", since, "--", "*.py")


def _files(module: str) -> tuple[str, str]:
    return f"{module}.py", f"{module}/__init__.py"


def _source(tree: Tree, module: str) -> bytes | None:
    return next((text for text in map(tree.read, _files(module)) if text is not None), None)


def _is_folder(git: Git, module: str) -> bool:
    return bool(git.text("ls-files", "--", f"{module}/"))


def provides(git: Git | None, tree: Tree, module: str, name: str) -> bool:
    """`git` has the tree in its index, and so knows the folders that have no `__init__.py`."""
    source = _source(tree, module)
    if not name:
        return source is not None or bool(git and _is_folder(git, module))
    if provides(git, tree, f"{module}/{name}", ""):
        return True
    if source is None:
        return False
    # A class's `__getattr__` gives the module no names.
    return binds(source, name) or binds(source, "*") or b"\ndef __getattr__(" in b"\n" + source


def _is_expected(git: Git, now: Tree, origin: Tree | None, module: str, name: str) -> bool:
    """Whether the import should work from the repository's files alone."""
    if origin:
        return provides(None, origin, module, name)
    is_built = any(f"{module}/{name}/".startswith(f"{each}/") for each in _FROM_THE_BUILD)
    is_in_a_package = _source(now, str(PurePosixPath(module).parent)) is not None
    is_in_a_folder = _is_folder(git, str(PurePosixPath(module).parent))
    return not is_built and (is_in_a_package or is_in_a_folder)


def _failing_import(git: Git, now: Tree, origin: Tree | None, path: str, wanted: _Import) -> Lack:
    module, name = wanted
    if name and origin and _source(origin, f"{module}/{name}") is not None:
        module, name = f"{module}/{name}", ""
    dotted = module.replace("/", ".")
    if not name or not provides(git, now, module, ""):
        return Lack(path, f"{path} imports {dotted}, which the branch lacks", _files(module), name)
    return Lack(path, f"{path} imports {name}, which {dotted} lacks", _files(module), name)


def imports_of(path: str, source: bytes | None) -> set[_Import]:
    """Those from torch, but for any under `try` or `if TYPE_CHECKING`."""
    found: set[_Import] = set()
    for node in _unguarded(parsed(source or b"") or ast.parse("")):
        if isinstance(node, ast.Import):
            found.update((alias.name.replace(".", "/"), "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = "/".join([*package, *filter(None, (node.module or "").split("."))])
            found.update((module, alias.name.strip("*")) for alias in node.names)
    return {each for each in found if f"{each[0]}/".startswith("torch/")}


def _unguarded(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
        if not is_for_types and not (isinstance(node, ast.Try) and node.handlers):
            yield node
            yield from _unguarded(node) if isinstance(node, ast.stmt) else ()


def parsed(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def _undefined(tree: ast.Module) -> dict[str, int]:
    from pyflakes import checker, messages

    said = reversed(checker.Checker(tree).messages)
    return {m.message_args[0]: m.lineno for m in said if isinstance(m, messages.UndefinedName)}


def _bound(tree: ast.Module) -> set[str]:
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
