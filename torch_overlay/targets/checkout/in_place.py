"""`apply` and `revert` in the user's own work tree."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import needs, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.plan import Plan, State
from torch_overlay.planning.trees import (
    ChangedTree,
    Changes,
    FolderTree,
    changes_between,
    version_of,
)
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer, history, lost_names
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
    statuses = planned.statuses
    bare, found = patch_stack.peel(work, history.with_adaptations(work, catalog))
    applied = {s.fix.name for s in statuses if s.state is State.APPLIED}
    on = applied | {name for name, _ in found}
    going = {fix.name for fix in catalog.with_dependants(names & on)} & on
    whole = {
        f.name for f in catalog.fixes if all((f.name, n) in found for n in range(len(f.series)))
    }
    edited = {s.fix.name for s in statuses if s.edited and s.state is State.CONFLICT}
    stuck = going & applied - whole | names & edited
    if not stuck and not going:
        return [], {}
    if not stuck:
        with suppress(Misfit):
            rest = patch_stack.stacked(
                bare, (item for item in found.items() if item[0][0] not in going)
            )
            paths = {path for (name, _), v in found.items() if name in going for path in v.paths}
            changes = changes_between(work, rest, paths)
            _refuse_to_orphan(work, changes)
            return [name for name in catalog.names[::-1] if name in going], changes
    raise ConflictError(
        f"cannot revert {', '.join(sorted(stuck or going))}: "
        "the lines of the patch, or around it, have changed",
        "Nothing was changed. Undo its commit with `git revert`, or keep it with --exclude.",
    )


def _refuse_to_orphan(work: WorkTree, changes: Changes) -> None:
    after = ChangedTree(work, changes)
    uses: list[str] = []
    for path in (path for path in changes if path.endswith(".py")):
        old, new = work.read(path) or b"", changes[path] or b""
        undefined = needs.undefined_in(new) - needs.undefined_in(old)
        uses += [f"{path} uses {name}" for name in sorted(undefined)]
        uses += [use.text for use in lost_names.uses(work.repository.git, after, path, old)]
    if uses:
        raise ConflictError(
            "the checkout's own code uses names that would go with the fixes",
            *uses,
            "Nothing was changed. Change that code first, or keep the fix with --exclude.",
        )
