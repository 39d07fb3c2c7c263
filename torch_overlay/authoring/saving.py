"""Writes a work tree's commits back as patch files, and checks files against that."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from torch_overlay.authoring.editing import BASE_TAG, under, with_trailer
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import diffs, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import DamagedDiff, Misfit
from torch_overlay.patchset.fixes import TRAILER, Fix, Variant
from torch_overlay.patchset.mailbox import format_patch
from torch_overlay.planning import plan
from torch_overlay.planning.trees import Changes, Tree
from torch_overlay.system import atomic
from torch_overlay.system.git import Git


@dataclass(frozen=True)
class Saved:
    fix: str
    path: Path
    content: bytes | None  # None: the file already gives this commit


def collect(folder: Path, catalog: Catalog) -> list[Saved]:
    """The patch file that each commit becomes. Nothing is written."""
    git = Git(folder)
    base = git.attempt("log", "-1", "--format=%s", f"refs/tags/{BASE_TAG}", "--")
    found = re.fullmatch(rb"torch (\d+\.\d+\.\d+)\n", base.stdout)
    if not found:
        raise OverlayError(
            f"{folder} is not a work tree of ours", "`torch-overlay edit` makes one."
        )
    if git.text("status", "--porcelain") or git.attempt("symbolic-ref", "HEAD").returncode:
        raise OverlayError(
            f"{folder} has uncommitted changes or an unfinished rebase",
            "Commit them into their fix (`git commit --amend -a`), then save again.",
        )
    release = found[1].decode()
    saved: dict[str, Saved] = {}
    for commit in git.text("rev-list", "--reverse", f"refs/tags/{BASE_TAG}..HEAD").split():
        message = git.text("log", "-1", "--no-show-signature", "--format=%B", commit).strip()
        names = re.findall(rf"^{TRAILER}: *(\S+)", message, re.M)
        if len(names) != 1 or names[0] in saved:
            raise OverlayError(
                f"commit {commit[:10]} must be the only one with its `{TRAILER}: NAME` line",
                "Add that line to its message, or squash it into its fix with `git rebase -i`.",
            )
        fix = catalog.get(names[0])
        assert fix.folder
        change = _change(git, commit, message)
        if change is None:
            continue
        base_tree = under(fix, release, catalog)
        try:
            after = plan.patch(base_tree, change.diffs)
        except Misfit as misfit:
            raise ConflictError(
                f"{fix.name} does not apply alone with its prerequisites",
                str(misfit),
                "Nothing was written. Move the change away from the other fix's lines, "
                "or name that fix in `requires`.",
            ) from None
        text = format_patch(message, {path: base_tree.read(path) for path in after}, after)
        fresh = Variant.parse(release, text)
        serving = _serving(fix, release, base_tree, after, fresh.message)
        if serving and (serving.name != release or serving.text == text):
            saved[fix.name] = Saved(fix.name, fix.folder / f"{serving.name}.patch", None)
            continue
        saved[fix.name] = Saved(fix.name, fix.folder / f"{release}.patch", text)
        # Later commits are written against this one as it now is.
        variants = [variant for variant in fix.variants if variant.name != release] + [fresh]
        variants.sort(key=lambda variant: versions.numbers(variant.name))
        catalog = Catalog.of([*catalog.fixes, replace(fix, variants=tuple(variants))])
    return list(saved.values())


def write(saved: Saved) -> None:
    if saved.content is not None:
        atomic.write({saved.path: saved.content})


def canonical(fix: Fix, variant: Variant, catalog: Catalog) -> bytes:
    """What `save` writes for this patch from a work tree of the release in its name."""
    base = under(fix, variant.name, catalog)
    after = plan.patch(base, variant.diffs)
    before = {path: base.read(path) for path in after}
    return format_patch(with_trailer(variant.message, fix.name), before, after)


def _serving(fix: Fix, release: str, base: Tree, after: Changes, message: str) -> Variant | None:
    """The patch file that the planner takes for this release, if it gives this very commit."""
    variant = plan.fitting(base, plan.preferred(fix, release))
    same = variant and plan.patch(base, variant.diffs) == after and variant.message == message
    return variant if same else None


def _change(git: Git, commit: str, message: str) -> Variant | None:
    names = git.text("diff-tree", "-r", "-z", "--no-renames", "--name-only", f"{commit}^", commit)
    paths = [name for name in names.split("\0") if name]
    if not paths:
        return None

    def contents(revision: str) -> Changes:
        shown = {path: git.attempt("cat-file", "blob", f"{revision}:{path}") for path in paths}
        return {path: None if done.returncode else done.stdout for path, done in shown.items()}

    after = contents(commit)
    for path, content in after.items():
        if not diffs.is_torch_path(path):
            problem = "is outside the torch package"
        elif content == b"" or b"\0" in (content or b""):
            problem = "is empty or binary, which a patch cannot carry"
        elif re.search(rb"^(<<<<<<<|>>>>>>>) ", content or b"", re.M):
            problem = "still has conflict markers"
        else:
            continue
        raise OverlayError(f"{path} in commit {commit[:10]} {problem}", "Amend it and save again.")
    try:
        return Variant.parse("commit", format_patch(message, contents(f"{commit}^"), after))
    except DamagedDiff as error:
        raise OverlayError(f"commit {commit[:10]} cannot be a patch", str(error)) from None
