"""`apply` and `revert` in the user's own work tree."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import needs, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.patch_stack import Key
from torch_overlay.planning.plan import Plan, State
from torch_overlay.planning.trees import (
    ChangedTree,
    Changes,
    FolderTree,
    Tree,
    changes_between,
    version_of,
)
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer, history, lost_members, lost_names
from torch_overlay.targets.checkout.git_trees import AsCommitted, WorkTree, read_any


def check(work: WorkTree, changes: Changes) -> None:
    work.repository.require_idle()
    if hidden := sorted(work.left_out & set(changes)):
        raise OverlayError(
            "this sparse checkout leaves out files that must change",
            *hidden,
            "Nothing was changed. Add their folders with `git sparse-checkout add`.",
        )


def change(work: WorkTree, changes: Changes) -> None:
    root = work.repository.root
    committer.write(root, committer.with_local_line_ends(root, changes))


def check_commit(work: WorkTree, planned: Plan) -> None:
    """A commit must hold the fix alone. What an `apply` without --commit wrote is no edit."""
    git, changes = work.repository.git, planned.changes
    if not changes:
        return
    work.repository.require_identity()
    staged = git.fields("diff-index", "--cached", "-z", "--name-only", "HEAD", "--", *changes)
    now = AsCommitted(work.repository)
    edited = [
        path
        for path, content in changes.items()
        if path in staged or now.read(path) not in (work.head.read(path), content)
    ]
    if edited:
        raise ConflictError(
            "these files have uncommitted changes, which would end up in a fix's commit",
            *edited,
            "Nothing was changed. Commit or stash them, or leave out --commit.",
        )


def commit(work: WorkTree, planned: Plan, *, hooks: bool, tests: bool) -> None:
    """One commit a step. If one fails, the branch, the index and the files go back."""
    root, start = work.repository.root, work.head.commit
    git = Git(root, settings=committer.SETTINGS | ({} if hooks else committer.NO_HOOKS))
    if tests:
        _check_test_files(git, planned)
    release = re.search(r"release/.+", git.answer("symbolic-ref", "-q", "HEAD") or "")
    originals = {path: FolderTree(root).read(path) for path in planned.changes}
    try:
        for step in planned.steps:
            test = (
                fork_checks.carried(step.fix, step.index, partial(read_any, work)) if tests else {}
            )
            originals |= {path: FolderTree(root).read(path) for path in test}
            committer.stage(git, {**step.after, **test})
            message = commit_messages.compose(
                step.fix, step.index, step.variant, release[0] if release else None, "", test
            )
            author = committer.as_author_of(step.fix, step.variant, git)
            committer.commit(author, step.fix.name, message, only=[*step.after, *test])
    except BaseException:
        committer.write(root, originals)
        git.run("update-ref", "-m", "torch-overlay: undo an unfinished apply", "HEAD", start)
        git.attempt("reset", "-q", start, "--", *originals)
        raise


def _check_test_files(git: Git, planned: Plan) -> None:
    """A test is added to such a file, so the user's own edits would be committed with it."""
    upstreams = (step.fix.upstream for step in planned.steps)
    paths = [each.test for each in upstreams if each and each.test]
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--")
    if edited := paths and git.fields(*status, *paths):
        raise ConflictError(
            "these files have uncommitted changes, and a fix's commit adds its test to them",
            *(entry[3:] for entry in edited),
            "Nothing was changed. Commit or stash them, or pass --no-tests.",
        )


def reverting(work: WorkTree, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[list[str], Changes]:
    """The chosen fixes that are on and those built on them, and the files without them."""
    names = {fix.name for fix in chosen}
    planned = history.plan_for(work, catalog, catalog.fixes)
    history.refuse_outdated(planned.outdated, version_of(work))
    bare, found = patch_stack.peel(work, history.with_adaptations(work, catalog))
    on = {name for name, _ in found}
    on.update(status.fix.name for status in planned.statuses if status.state is State.APPLIED)
    going = on.intersection(fix.name for fix in catalog.with_dependants(names & on))
    stuck = set()
    for status in planned.statuses:
        fix = status.fix
        if status.state is State.APPLIED and fix.name in going:
            if not all((fix.name, place) in found for place in range(len(fix.series))):
                stuck.add(fix.name)
        elif status.state is State.CONFLICT and status.edited and fix.name in names:
            stuck.add(fix.name)
    if not stuck and not going:
        return [], {}
    if not stuck:
        with suppress(Misfit):
            changes = _without(work, bare, found, going)
            _refuse_to_orphan(work, changes)
            return [name for name in catalog.names[::-1] if name in going], changes
    raise ConflictError(
        f"cannot revert {', '.join(sorted(stuck or going))}: "
        "the lines of the patch, or around it, have changed",
        "Nothing was changed. Undo its commit with `git revert`, or keep it with --exclude.",
    )


def _without(work: WorkTree, bare: Tree, found: Mapping[Key, Variant], going: set[str]) -> Changes:
    """Puts the patches that stay back on the bare tree. Raises `Misfit`."""
    staying = []
    paths: set[str] = set()
    for key, variant in found.items():
        if key[0] in going:
            paths |= variant.paths
        else:
            staying.append((key, variant))
    return changes_between(work, patch_stack.stacked(bare, staying), paths)


def _refuse_to_orphan(work: WorkTree, changes: Changes) -> None:
    git, after = work.repository.git, ChangedTree(work, changes)
    uses: list[str] = []
    members: set[bytes] = set()
    for path in (path for path in changes if path.endswith(".py")):
        old, new = work.read(path) or b"", changes[path] or b""
        undefined = needs.undefined_in(new) - needs.undefined_in(old)
        uses += [f"{path} uses {name}" for name in sorted(undefined)]
        uses += [use.text for use in lost_names.uses(git, after, path, old)]
        members |= lost_members.defined_in(old) - lost_members.defined_in(new)
    uses += [text for _, text in lost_members.uses(git, after, work.head.commit, members)]
    if uses:
        raise ConflictError(
            "the checkout's own code uses names that would go with the fixes",
            *uses,
            "Nothing was changed. Change that code first, or keep the fix with --exclude.",
        )
