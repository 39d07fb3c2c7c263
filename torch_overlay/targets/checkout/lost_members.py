"""Finds code that would still use a method or an attribute which a change takes away."""

import ast
import re
from collections.abc import Iterator

from torch_overlay.planning import code, modules
from torch_overlay.planning.trees import Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger, lost_names

_ATTRIBUTE = re.compile(rb"^ +self\.(\w+)(?:: [^=\n]+)? = ", re.M)


def defined_in(source: bytes | None) -> set[bytes]:
    """The methods and attributes that its classes define."""
    names = set(_ATTRIBUTE.findall(source or b""))
    for node in ast.walk(modules.parsed(source or b"") or ast.parse("")):
        if isinstance(node, ast.ClassDef):
            names.update(
                each.name.encode() for each in node.body if isinstance(each, ast.FunctionDef)
            )
    return names


def uses(
    git: Git, now: Tree, start: str, lost: set[bytes], *revision: str
) -> Iterator[tuple[bytes, str]]:
    """Each name that worked at the commit `start`, with a complaint for each file that uses it.

    A call does not name its class, so only a name that all of torch has lost counts. See
    `lost_names.mentioning` for `revision`.
    """
    paths = lost_names.mentioning(git, set(map(bytes.decode, lost)), *revision)
    sources = {p: code.only(now.read(p) or b"") for p in paths if p.startswith("torch/")}
    for name in sorted(lost):
        definition = re.compile(rb"\b(?:def|class) %s\b|\b%s(?:: | = )" % (name, name))
        users = [path for path, text in sources.items() if _is_used(name, text)]
        if not users or any(map(definition.search, sources.values())):
            continue
        if not _was_in_use(git, start, name):
            for path in users:
                yield name, f"{path} uses .{name.decode()}, which no class has any more"


def _is_used(name: bytes, source: bytes) -> bool:
    """On anything but a module, as in `dataclasses.fields`."""
    owners = set(re.findall(rb"(\w*)\.%s\b" % name, source))
    return bool(owners.difference(re.findall(rb"(?m)^ *import (\w+)$", source)))


def _was_in_use(git: Git, start: str, name: bytes) -> bool:
    """Whether code from before our first commit had such an attribute, perhaps one of C++."""
    holdings = ledger.read(git.folder, start).holdings
    before = f"{holdings[-1].commit}^" if holdings else start
    pattern = rf"\.{name.decode()}([^[:alnum:]_]|$)"
    return (
        git.attempt("grep", "-q", "-E", "-e", pattern, before, "--", "torch/*.py").returncode == 0
    )
