"""Opens a git work tree of a release, with the series as commits."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_overlay.authoring import sources
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import Misfit
from torch_overlay.patchset.fixes import TRAILER, Fix, Variant
from torch_overlay.patchset.mailbox import IDENTITY
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, Changes, FolderTree, Tree
from torch_overlay.system.git import Git

BASE_TAG = "release"


def open_release(
    release: str, catalog: Catalog, chosen: Sequence[Fix], folder: Path
) -> Iterator[tuple[str, str]]:
    """Make the work tree, and yield what became of each fix."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OverlayError(f"{folder} is not an empty folder", "Choose another with --out.")
    stock = sources.fetch(release)
    shutil.copytree(stock, folder, dirs_exist_ok=True)
    git = Git(folder.absolute())
    git.run("init", "-q")
    for key, value in IDENTITY.items():
        if git.attempt("config", key).returncode:
            git.run("config", key, value)
    for key, value in (("core.autocrlf", "false"), ("core.compression", "1"), ("gc.auto", "0")):
        git.run("config", key, value)
    _commit(git, {}, f"torch {release}")
    git.run("update-ref", f"refs/tags/{BASE_TAG}", "HEAD")
    (folder / ".git" / "info").mkdir(exist_ok=True)
    (folder / ".git" / "info" / "exclude").write_text("__pycache__/\n")
    tree = FolderTree(folder)
    for status in plan.make(FolderTree(stock), catalog, chosen).statuses:
        fix = status.fix
        if status.state not in (State.NEEDED, State.CONFLICT) and fix.variants:
            yield fix.name, f"no commit: {status.state.value}"
            continue
        changes, outcome = _bring_over(git, tree, catalog, fix, release)
        message = (status.variant or fix.variants[0]).message if fix.variants else fix.summary
        _commit(git, changes, with_trailer(message, fix.name))
        yield fix.name, outcome


def with_trailer(message: str, name: str) -> str:
    line = f"{TRAILER}: {name}"
    return message if line in message.splitlines() else f"{message}\n\n{line}"


def under(fix: Fix, release: str, catalog: Catalog) -> ChangedTree:
    """What a patch file is written against: the release with the fix's prerequisites."""
    stock = FolderTree(sources.fetch(release))
    prerequisites = plan.make(stock, catalog, [catalog.get(name) for name in fix.requires])
    prerequisites.refuse_conflicts(release)
    return ChangedTree(stock, prerequisites.changes)


def _bring_over(
    git: Git, tree: Tree, catalog: Catalog, fix: Fix, release: str
) -> tuple[Changes, str]:
    variants = plan.preferred(fix, release)
    if found := plan.fitting(tree, variants):
        return plan.patch(tree, found.diffs), f"committed from {found.name}.patch"
    for variant in variants:
        if all(diff.creates or tree.read(diff.path) for diff in variant.diffs):
            try:
                return _merge(
                    git, tree, under(fix, versions.resolve(variant.name), catalog), variant
                )
            except (Misfit, OverlayError):
                continue
    return {}, "empty commit: write the change and amend it"


def _merge(git: Git, tree: Tree, base: Tree, variant: Variant) -> tuple[Changes, str]:
    changes, conflicts = plan.patch(base, variant.diffs), []
    for path, patched in changes.items():
        sides = [tree.read(path), base.read(path), patched]
        if None in sides:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            files = [Path(scratch, name) for name in ("ours", "base", "theirs")]
            for file, content in zip(files, sides, strict=True):
                file.write_bytes(content or b"")
            labels = ("-L", "this release", "-L", variant.name, "-L", "patched")
            done = git.attempt("merge-file", "-p", *labels, *files)
        changes[path] = done.stdout
        conflicts += [path] if done.returncode else []
    if conflicts:
        return changes, f"conflict markers committed in {', '.join(conflicts)}: mend and amend"
    return changes, f"merged from {variant.name}.patch"


def _commit(git: Git, changes: Changes, message: str) -> None:
    for path, content in changes.items():
        if content is None:
            (git.folder / path).unlink()
        else:
            (git.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (git.folder / path).write_bytes(content)
    git.run("add", "--all", "--force")
    options = ("--allow-empty", "--no-verify", "--no-gpg-sign", "--cleanup=whitespace")
    git.run("commit", "-q", *options, "-F", "-", stdin=message.encode())
