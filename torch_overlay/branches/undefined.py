"""Finds the names and modules that a merge left missing, as when one side had the import."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from torch_overlay.planning import modules
from torch_overlay.planning.modules import Import, bound_in, imports_of, parsed
from torch_overlay.planning.trees import ChangedTree, FolderTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import git_trees, lost_names
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of


@dataclass(frozen=True)
class Lack:
    path: str  # of the file that would not run
    text: str
    homes: tuple[str, ...] = ()  # the files that should have what is missing
    name: str = ""  # in one of them; empty where the file itself is missing
    taken_from: str = ""  # the module, where the change itself takes that away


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
            known, lost = _undefined(ours), bound_in(ours) | bound_in(other or ours)
            # Where a file gets names in ways that a reader cannot see, only a lost one counts.
            for name, line in _undefined(merged).items():
                if name not in known and (name in lost or not known):
                    found.append(Lack(path, f"{path}:{line}: undefined name {name}", (path,), name))
    return found


def lacks(
    git: Git, since: str, theirs: str, origin: WholeTree | None, moved: Mapping[str, str]
) -> list[Lack]:
    """The same for a pick, its new imports that would fail, and the uses of what it deletes.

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
            is_absent = not _provides(git, now, module, name)
            if is_absent and _is_expected(git, now, origin, module, name):
                found.append(_failing_import(git, now, origin, path, (module, name)))
        if path.startswith("torch/") and (old := before.read(path)) is not None:
            source = next((theirs for theirs, ours in moved.items() if ours == path), path)
            found += _left_behind(git, now, origin, (path, source), old)
    return list(dict.fromkeys(found))


def _left_behind(
    git: Git, now: Tree, origin: WholeTree | None, homes: tuple[str, str], old: bytes
) -> Iterator[Lack]:
    """The uses of what a file has lost. `homes` are its paths on the branch and in `origin`."""
    uses = list(lost_names.uses(git, now, homes[0], old, "HEAD"))
    theirs = lost_names.uses(git, origin, homes[1], old, origin.commit) if uses and origin else ()
    excused = {(use.path, use.name) for use in theirs}
    for use in uses:
        if (use.path, use.name) not in excused:
            yield Lack(use.path, use.text, (use.path,), use.name, use.module)


def _changed(git: Git, since: str) -> list[str]:
    return git.fields("diff-index", "-z", "--name-only", since, "--", "*.py")


def _provides(git: Git, tree: Tree, module: str, name: str) -> bool:
    return modules.provides(tree, module, name, partial(git_trees.is_folder, git))


def _is_expected(git: Git, now: Tree, origin: Tree | None, module: str, name: str) -> bool:
    """Whether the import should work from the repository's files alone."""
    if origin:
        return modules.provides(origin, module, name)
    is_in_a_package = modules.source_of(now, str(PurePosixPath(module).parent)) is not None
    is_in_a_folder = git_trees.is_folder(git, str(PurePosixPath(module).parent))
    return not modules.is_built(module, name) and (is_in_a_package or is_in_a_folder)


def _failing_import(git: Git, now: Tree, origin: Tree | None, path: str, wanted: Import) -> Lack:
    module, name = wanted
    if name and origin and modules.source_of(origin, f"{module}/{name}") is not None:
        module, name = f"{module}/{name}", ""
    dotted, homes = module.replace("/", "."), modules.files_of(module)
    if not name or not _provides(git, now, module, ""):
        return Lack(path, f"{path} imports {dotted}, which the branch lacks", homes, name)
    return Lack(path, f"{path} imports {name}, which {dotted} lacks", homes, name)


def _undefined(tree: ast.Module) -> dict[str, int]:
    from pyflakes import checker, messages

    said = reversed(checker.Checker(tree).messages)
    return {m.message_args[0]: m.lineno for m in said if isinstance(m, messages.UndefinedName)}
