"""The uses, anywhere in a branch, of names that went with a fix."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from torch_overlay.branches import undefined
from torch_overlay.planning import code
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger, lost_names
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of

_ATTRIBUTE = re.compile(rb"^ +self\.(\w+)(?:: [^=\n]+)? = ", re.M)
_LOCAL = re.compile(rb"^ +(\w+)(?:: [^=\n]+)? = ", re.M)


def since(git: Git, start: str) -> list[str]:
    """A line for each use that worked at that commit, and does not in HEAD."""
    before, now = WholeTree(git, start), head_of(git)
    found: list[str] = []
    is_used_at_home = False
    members: set[bytes] = set()
    for path in git.fields("diff-tree", "-r", "-z", "--name-only", start, "HEAD", "--", "torch"):
        old, new = before.read(path), now.read(path)
        if old is None or not path.endswith(".py"):
            continue
        lost = lost_names.defined_in(old) - lost_names.defined_in(new or b"")
        members |= _members(old) - _members(new)
        # A quick look, which spares most branches the slow one.
        is_used_at_home |= any(name.encode() in (new or b"") for name in lost)
        is_used_at_home |= any(name in (new or b"") for name in _assigned(old) - _assigned(new))
        module = path.removesuffix(".py").removesuffix("/__init__")
        words = lost | ({PurePosixPath(module).name} if new is None else set())
        found += _uses(git, now, module, {word for word in words if not word.startswith("__")})
    found += _uses_of_members(git, now, start, members)
    if is_used_at_home:
        found += [lack.text for lack in undefined.names(git, start)]
    return list(dict.fromkeys(found))


def _assigned(source: bytes | None) -> set[bytes]:
    return set(_LOCAL.findall(source or b""))


def _members(source: bytes | None) -> set[bytes]:
    """The methods and attributes that its classes define."""
    names = set(_ATTRIBUTE.findall(source or b""))
    for node in ast.walk(undefined.parsed(source or b"") or ast.parse("")):
        if isinstance(node, ast.ClassDef):
            names.update(
                each.name.encode() for each in node.body if isinstance(each, ast.FunctionDef)
            )
    return names


def _was_in_use(git: Git, start: str, name: bytes) -> bool:
    """Whether code from before our first commit had such an attribute, perhaps one of C++."""
    holdings = ledger.read(git.folder, start).holdings
    if not holdings:
        return False
    pattern, before = rf"\.{name.decode()}([^[:alnum:]_]|$)", f"{holdings[-1].commit}^"
    return (
        git.attempt("grep", "-q", "-E", "-e", pattern, before, "--", "torch/*.py").returncode == 0
    )


def _uses_of_members(git: Git, now: WholeTree, start: str, lost: set[bytes]) -> Iterator[str]:
    """A call does not name its class, so only a name that all of torch has lost counts."""
    paths = [p for p in _mentioning(git, set(map(bytes.decode, lost))) if p.startswith("torch/")]
    sources = {path: code.only(now.read(path) or b"") for path in paths}
    for name in sorted(lost):
        definition = re.compile(rb"\b(?:def|class) %s\b|\b%s(?:: | = )" % (name, name))
        users = [path for path, text in sources.items() if re.search(rb"\.%s\b" % name, text)]
        if not users or any(map(definition.search, sources.values())):
            continue
        if not _was_in_use(git, start, name):
            for path in users:
                yield f"{path} uses .{name.decode()}, which no class has any more"


def _uses(git: Git, now: WholeTree, module: str, lost: set[str]) -> Iterator[str]:
    sources = {path: now.read(path) or b"" for path in _mentioning(git, lost)}
    dotted = module.replace("/", ".")
    for path, source in sources.items():
        imported = sorted(undefined.imports_of(path, source))
        for home, name in imported:
            is_ours = module in (home, f"{home}/{name}")
            if is_ours and not undefined.provides(git, now, home, name):
                yield f"{path} imports {name or dotted}, which went from {dotted}"
        if not any(module in (home, f"{home}/{name}") for home, name in imported):
            continue
        for name in sorted(lost & _attributes_of(PurePosixPath(module).name, source)):
            if not undefined.provides(git, now, module, name):
                yield f"{path} uses {name}, which went from {dotted}"


def _mentioning(git: Git, words: set[str]) -> list[str]:
    if not words:
        return []
    patterns = [part for word in sorted(words) for part in ("-e", word)]
    options = ("-l", "-z", "-w", "-F", "--no-color", "--no-recurse-submodules")
    said = git.answer("grep", *options, *patterns, "HEAD", "--", "*.py") or ""
    return [row.removeprefix("HEAD:") for row in said.split("\0") if row]


def _attributes_of(module: str, source: bytes) -> set[str]:
    """Each `module.name` in a file that imports that module, under any name."""
    nodes = list(ast.walk(undefined.parsed(source) or ast.parse("")))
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
