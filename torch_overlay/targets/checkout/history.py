"""Plans for a checkout, where history vouches for a fix that was merged or adapted by hand.

Such a fix no longer matches its patch file. But it has a commit that carries its trailer, and
while that commit's change stands, the change itself serves as one more variant of the fix.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import DamagedDiff
from torch_overlay.patchset.fixes import TRAILER, Fix, Variant
from torch_overlay.patchset.mailbox import format_patch
from torch_overlay.planning import plan
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.planning.trees import Changes, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import CommitTree, WorkTree

_FROM_COMMIT = "commit"  # the name of such a variant


def plan_for(
    tree: CommitTree | WorkTree,
    catalog: Catalog,
    chosen: Sequence[Fix],
    settled: Mapping[str, str] | None = None,
) -> Plan:
    """`plan.make` with history. `settled` fixes are known to be there; each has its detail."""
    settled = dict(settled or {})
    planned = _plan_around(tree, catalog, chosen, settled)
    if not any(status.detail for status in planned.statuses):
        return planned  # neither a conflict nor a merge
    standing = _standing(tree, catalog)
    catalog = _adapted(tree, catalog, standing)
    details = {name: f"as in commit {commit[:10]}" for name, commit in standing.items()}
    while True:
        planned = _plan_around(tree, catalog, chosen, settled)
        conflicts = (s.fix.name for s in planned.statuses if s.state is State.CONFLICT)
        # Edited since its commit. One at a time, as a fix shares its prerequisite's conflict.
        edited = next((name for name in conflicts if name in standing), None)
        if edited is None:
            break
        settled[edited] = f"edited since commit {standing[edited][:10]}"
    statuses = (
        replace(s, detail=details[s.fix.name])
        if s.state is State.APPLIED and s.variant and s.variant.name == _FROM_COMMIT
        else s
        for s in planned.statuses
    )
    return Plan(tuple(statuses), planned.steps)


def with_adaptations(tree: CommitTree | WorkTree, catalog: Catalog) -> Catalog:
    """The catalog with which merged fixes come off the tree exactly."""
    if not any(status.detail for status in plan.make(tree, catalog).statuses):
        return catalog
    return _adapted(tree, catalog, _standing(tree, catalog))


def commits_by_fix(git: Git, *revisions: str) -> dict[str, list[str]]:
    """The commits that carry each fix's trailer, newest first."""
    options = ("-z", "--no-show-signature", "--format=%H%n%B", "-F", f"--grep={TRAILER}:")
    commits: dict[str, list[str]] = {}
    for entry in git.fields("log", *options, *revisions, "--"):
        for name in re.findall(rf"^ *{TRAILER}: *(\S+)", entry, re.M):
            commits.setdefault(name, []).append(entry.split()[0])
    return commits


def _plan_around(
    tree: Tree, catalog: Catalog, chosen: Sequence[Fix], settled: Mapping[str, str]
) -> Plan:
    wanted = catalog.with_prerequisites(chosen)
    rest = Catalog(
        tuple(
            replace(fix, requires=tuple(name for name in fix.requires if name not in settled))
            for fix in catalog.fixes
            if fix.name not in settled
        )
    )
    planned = plan.make(tree, rest, [rest.get(f.name) for f in wanted if f.name not in settled])
    found = {status.fix.name: status for status in planned.statuses}
    statuses = (
        replace(found[fix.name], fix=fix)
        if fix.name in found
        else Status(fix, State.APPLIED, None, settled[fix.name])
        for fix in wanted
    )
    return Plan(tuple(statuses), planned.steps)


def _head(tree: CommitTree | WorkTree) -> CommitTree:
    return tree.head if isinstance(tree, WorkTree) else tree


def _standing(tree: CommitTree | WorkTree, catalog: Catalog) -> dict[str, str]:
    """For each fix that no patch file accounts for, its commit, if that is still in force."""
    head = _head(tree)
    commits = commits_by_fix(head.git, head.commit)
    exact = plan.peel(tree, catalog)[1] if commits else {}
    standing: dict[str, str] = {}
    for fix in (fix for fix in reversed(catalog.fixes) if fix.name not in exact):
        # A fix may rewrite most lines of its prerequisite, and so vouches for it.
        built_on = any(fix.name in catalog.get(name).requires for name in standing)
        for commit in commits.get(fix.name, []):
            if built_on or _stands(head, commit, tree):
                standing[fix.name] = commit
                break
    return standing


def _stands(head: CommitTree, commit: str, tree: Tree) -> bool:
    """Whether most of the commit's change is still there. Content sees every kind of revert."""
    old, new = _change(head.git.folder, commit)
    if not old:
        return commit == head.commit  # a shallow clone's only commit: nothing has undone it
    kept = total = 0
    for path in old:
        sides = (old[path], new[path], tree.read(path))
        before, after, now = (set((content or b"").splitlines()) for content in sides)
        kept += len((after - before) & now) + len(before - after - now)
        total += len(before ^ after)
    return 2 * kept > total


def _adapted(tree: CommitTree | WorkTree, catalog: Catalog, standing: dict[str, str]) -> Catalog:
    folder = _head(tree).git.folder
    return Catalog(
        tuple(
            replace(fix, variants=fix.variants + _as_variant(folder, standing[fix.name]))
            if fix.name in standing
            else fix
            for fix in catalog.fixes
        )
    )


@lru_cache(maxsize=64)
def _as_variant(folder: Path, commit: str) -> tuple[Variant, ...]:
    if len(commits_by_fix(Git(folder), "--no-walk", commit)) > 1:
        return ()  # a squash of several fixes is the change of none
    with suppress(DamagedDiff):  # no change is known, or none that a patch can carry
        return (Variant.parse(_FROM_COMMIT, format_patch(commit, *_change(folder, commit))),)
    return ()


@lru_cache(maxsize=64)
def _change(folder: Path, commit: str) -> tuple[Changes, Changes]:
    """The files that a commit changed, before and after. None are known without its parent."""
    git = Git(folder)
    if git.answer("rev-parse", "-q", "--verify", f"{commit}^") is None:
        return {}, {}
    old, new = CommitTree(git, f"{commit}^"), CommitTree(git, commit)
    paths = {path for path, _ in old.blobs.items() ^ new.blobs.items()}
    return {path: old.read(path) for path in paths}, {path: new.read(path) for path in paths}
