"""Finds code that would still use a name or a module which a change takes away."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from torch_overlay.planning import modules
from torch_overlay.planning.trees import Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import git_trees

_DEFINITION = re.compile(rb"^(?:def |class )(\w+)|^(\w+)(?::| =)", re.M)


def between(old: bytes | None, new: bytes | None) -> set[str]:
    """The top-level names that a file loses."""
    before, after = (set(map(b"".join, _DEFINITION.findall(text or b""))) for text in (old, new))
    return set(map(bytes.decode, before - after))


def uses(git: Git, now: Tree, home: str, old: bytes | None, *revision: str) -> Iterator[str]:
    """By other files, of what `home` had when it was `old`. See `mentioning` for `revision`."""
    module = home.removesuffix(".py").removesuffix("/__init__")
    dotted, new = module.replace("/", "."), now.read(home)
    words = between(old, new) | ({PurePosixPath(module).name} if new is None else set())
    lost = {word for word in words if not word.startswith("__")}
    provides = partial(modules.provides, now, is_folder=partial(git_trees.is_folder, git))
    for path in mentioning(git, lost, *revision):
        source = now.read(path) or b""
        imported = sorted(modules.imports_of(path, source))
        ours = [(owner, name) for owner, name in imported if module in (owner, f"{owner}/{name}")]
        for owner, name in ours:
            if not provides(owner, name):
                yield f"{path} imports {name or dotted}, which went from {dotted}"
        for name in sorted(lost & _attributes_of(PurePosixPath(module).name, source)):
            if ours and not provides(module, name):
                yield f"{path} uses {name}, which went from {dotted}"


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
