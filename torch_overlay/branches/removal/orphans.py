"""The uses, anywhere in a branch, of names that went with a fix."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from torch_overlay.branches import undefined
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of

_DEFINITION = re.compile(rb"^(?: *def |class )(\w+)|^(\w+)(?::| =)", re.M)


def since(git: Git, start: str) -> list[str]:
    """A line for each use that worked at that commit, and does not in HEAD."""
    before, now = WholeTree(git, start), head_of(git)
    found: list[str] = []
    is_used_at_home = False
    for path in git.fields("diff-tree", "-r", "-z", "--name-only", start, "HEAD", "--", "torch"):
        old, new = before.read(path), now.read(path)
        if old is None or not path.endswith(".py"):
            continue
        lost = _defined(old) - _defined(new or b"")
        # A quick look, which spares most branches the slow one.
        is_used_at_home |= any(name.encode() in (new or b"") for name in lost)
        module = path.removesuffix(".py").removesuffix("/__init__")
        words = lost | ({PurePosixPath(module).name} if new is None else set())
        found += _uses(git, now, module, {word for word in words if not word.startswith("__")})
    if is_used_at_home:
        found += [lack.text for lack in undefined.names(git, start)]
    return list(dict.fromkeys(found))


def _defined(source: bytes) -> set[str]:
    return {b"".join(groups).decode() for groups in _DEFINITION.findall(source)}


def _uses(git: Git, now: WholeTree, module: str, lost: set[str]) -> Iterator[str]:
    sources = {path: now.read(path) or b"" for path in _mentioning(git, lost)}
    dotted = module.replace("/", ".")
    for path, source in sources.items():
        for home, name in sorted(undefined.imports_of(path, source)):
            is_ours = module in (home, f"{home}/{name}")
            if is_ours and not undefined.provides(git, now, home, name):
                yield f"{path} imports {name or dotted}, which went from {dotted}"
    # `x.name` may mean anything, unless nothing has that name any more.
    attributes = {path: _attributes(source) for path, source in sources.items()}
    assigned = {name for _, stored in attributes.values() for name in stored}
    for name in sorted(lost - assigned):
        users = [path for path, (loaded, _) in attributes.items() if name in loaded]
        if users and not any(undefined.binds(source, name) for source in sources.values()):
            yield from (f"{path} uses {name}, which went from {dotted}" for path in users)


def _mentioning(git: Git, words: set[str]) -> list[str]:
    if not words:
        return []
    patterns = [part for word in sorted(words) for part in ("-e", word)]
    options = ("-l", "-z", "-w", "-F", "--no-color", "--no-recurse-submodules")
    said = git.answer("grep", *options, *patterns, "HEAD", "--", "*.py") or ""
    return [row.removeprefix("HEAD:") for row in said.split("\0") if row]


def _attributes(source: bytes) -> tuple[set[str], set[str]]:
    """Those that the file reads, and those that it sets."""
    loaded: set[str] = set()
    stored: set[str] = set()
    for node in ast.walk(undefined.parsed(source) or ast.parse("")):
        if isinstance(node, ast.Attribute):
            (stored if isinstance(node.ctx, ast.Store) else loaded).add(node.attr)
    return loaded, stored
