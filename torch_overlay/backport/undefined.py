"""Finds the names that a merge left undefined, as when one side of a conflict had the import."""

import ast

from torch_overlay.planning.trees import FolderTree
from torch_overlay.system.git import Git


def since(git: Git, commit: str) -> list[str]:
    """A line for each fault that the work tree's Python files have, and that commit's had not."""
    found = []
    for path in git.fields("diff-index", "-z", "--name-only", commit, "--", "*.py"):
        old, new = (
            git.attempt("cat-file", "blob", f"{side}:{path}").stdout
            for side in (commit, "CHERRY_PICK_HEAD")
        )
        ours, theirs = _parsed(old or new), _parsed(new)
        merged = _parsed(FolderTree(git.folder).read(path) or b"")
        if ours and not merged:
            found.append(f"{path} is not valid Python")
        elif ours and merged:
            known, lost = _undefined(ours), _bound(ours) | _bound(theirs or ours)
            # Where a file gets names in ways that a reader cannot see, only a lost one counts.
            found += [
                f"{path}:{line}: undefined name {name}"
                for name, line in _undefined(merged).items()
                if name not in known and (name in lost or not known)
            ]
    return found


def _parsed(source: bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def _undefined(tree: ast.Module) -> dict[str, int]:
    from pyflakes import checker, messages

    said = reversed(checker.Checker(tree).messages)
    return {m.message_args[0]: m.lineno for m in said if isinstance(m, messages.UndefinedName)}


def _bound(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.alias(name, asname):
                names.add(asname or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
    return names
