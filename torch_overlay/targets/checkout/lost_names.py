"""Finds code that would still use a name or a module which a change takes away."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from torch_overlay.planning import modules
from torch_overlay.planning.trees import Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import git_trees

_DEFINITION = re.compile(rb"^(?:def |class )(\w+)|^(\w+)(?::| =)", re.M)


def between(old: bytes | None, new: bytes | None) -> set[str]:
    """The top-level names that a file loses."""
    before, after = (set(map(b"".join, _DEFINITION.findall(text or b""))) for text in (old, new))
    return set(map(bytes.decode, before - after))


class Use(NamedTuple):
    path: str  # of the file that has it
    module: str
    name: str  # empty for the module itself
    verb: str = "imports"

    @property
    def text(self) -> str:
        dotted = self.module.replace("/", ".")
        if not self.name:
            return f"{self.path} imports {dotted}, which is gone"
        return f"{self.path} {self.verb} {self.name}, which went from {dotted}"


def uses(git: Git, now: Tree, home: str, old: bytes | None, *revision: str) -> Iterator[Use]:
    """By other files, of what `home` had when it was `old`. See `mentioning` for `revision`."""
    module, new = home.removesuffix(".py").removesuffix("/__init__"), now.read(home)
    words = between(old, new) | ({PurePosixPath(module).name} if new is None else set())
    if home.endswith("/__init__.py"):  # which imports names in order to offer them
        words |= {name for _, name in modules.imports_of(home, old) - modules.imports_of(home, new)}
    lost = {word for word in words if word and not word.startswith("__")}
    provides = partial(modules.provides, now, is_folder=partial(git_trees.is_folder, git))
    is_gone = bool(lost) and not provides(module, "")
    for path in mentioning(git, lost, *revision):
        used = used_of(module, path, now.read(path))
        if is_gone and used:
            yield Use(path, module, "")
            continue
        for name in sorted(used & lost):
            if not provides(module, name):
                is_imported = (module, name) in modules.imports_of(path, now.read(path))
                yield Use(path, module, name, "imports" if is_imported else "uses")


def used_of(module: str, path: str, source: bytes | None) -> set[str]:
    """The module's names that a file uses. The empty one is among them if it imports the module."""
    imported = modules.imports_of(path, source)
    if not any(module in (owner, f"{owner}/{name}") for owner, name in imported):
        return set()
    names = {name for owner, name in imported if owner == module}
    return {"", *names, *_attributes_of(PurePosixPath(module).name, source or b"")}


def mentioning(git: Git, words: set[str], *revision: str) -> list[str]:
    """The Python files that have any of the words: in that revision, or else in the work tree."""
    if not words:
        return []
    patterns = [part for word in sorted(words) for part in ("-e", word)]
    options = ("-l", "-z", "-w", "-F", "--no-color", "--no-recurse-submodules")
    said = git.answer("grep", *options, *patterns, *(revision or ["--untracked"]), "--", "*.py")
    prefix = f"{revision[0]}:" if revision else ""
    return [row.removeprefix(prefix) for row in (said or "").split("\0") if row]


def _attributes_of(module: str, source: bytes) -> set[str]:
    """Each `module.name` in a file that imports that module, under any name."""
    nodes = list(ast.walk(modules.parsed(source) or ast.parse("")))
    spellings = set()
    for node in nodes:
        if isinstance(node, ast.alias) and node.name.rpartition(".")[2] == module:
            spellings.add(node.asname or module)
    found = set()
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(owner) | ast.Attribute(_, owner), name):
                if owner in spellings:
                    found.add(name)
    return found
