"""Plans for a checkout, where history vouches for a fix that was merged or adapted by hand.

Such a fix no longer matches its patch file. But it has a commit that carries its trailer, and
while that commit's change stands whole, the change itself serves as one more variant of the fix.
The commit also records the patch's revision, which tells an outdated fix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages, mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Patch, Variant
from torch_overlay.planning import plan, stacking
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.planning.stacking import Key
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger
from torch_overlay.targets.checkout.git_trees import CommitTree, WorkTree
from torch_overlay.targets.checkout.ledger import Holding, Ledger

_FROM_COMMIT = "commit"  # the name of such a variant


def plan_for(
    tree: CommitTree | WorkTree,
    catalog: Catalog,
    chosen: Sequence[Fix],
    vouched: Mapping[Key, str] | None = None,
) -> Plan:
    """`plan.make` with history."""
    vouched = dict(vouched or {})
    planned = _with_recorded_revisions(plan.make(tree, catalog, chosen, vouched), tree, catalog)
    # An outdated fix has a commit too, and that must not vouch for it.
    if planned.outdated or not any(map(_is_in_doubt, planned.statuses)):
        return planned
    standing = _standing(tree, catalog)
    adapted = _adapted(catalog, standing)
    while True:
        planned = plan.make(tree, adapted, [adapted.get(fix.name) for fix in chosen], vouched)
        unexplained = (
            s.fix.name for s in planned.statuses if s.state is State.CONFLICT or s.edited
        )
        # Whole, yet it does not come off. One at a time, as a fix
        # shares its prerequisite's conflict.
        keys = ([k for k in standing if k[0] == name and k not in vouched] for name in unexplained)
        if not (edited := next(filter(None, keys), None)):
            break
        vouched |= {key: _as_in(standing[key]) for key in edited}

    def explained(status: Status) -> Status:
        status = replace(status, fix=catalog.get(status.fix.name))
        for index, variant in enumerate(status.variants if status.state is State.APPLIED else ()):
            if variant.name == _FROM_COMMIT and (status.fix.name, index) not in vouched:
                return replace(status, detail=_as_in(standing[status.fix.name, index]))
        return status

    return replace(planned, statuses=tuple(map(explained, planned.statuses)))


def refuse_outdated(statuses: Sequence[Status], version: str) -> None:
    """Today's patches must not go on top of earlier ones."""
    if outdated := [status for status in statuses if status.outdated]:
        raise ConflictError(
            f"this branch of torch {version} has outdated fixes",
            *(f"{status.fix.name}: {status.detail}" for status in outdated),
            "Nothing was changed. `backport --refresh` replaces those that have a commit in this "
            "clone's history. For any other, see docs/conflicts.md.",
        )


def opt_in_fixes_on(work: WorkTree, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Status, ...]:
    """Those that are not among the chosen ones. One that was adapted shows only in history."""
    known = catalog.with_prerequisites(chosen)
    others = [fix for fix in catalog.fixes if not fix.is_safe and fix not in known]
    statuses = plan_for(work, catalog, others).statuses if others else ()
    return tuple(s for s in statuses if s.fix in others and s.state is State.APPLIED)


def with_adaptations(tree: CommitTree | WorkTree, catalog: Catalog) -> Catalog:
    """The catalog with which merged fixes come off the tree exactly."""
    if not any(map(_is_in_doubt, plan.make(tree, catalog).statuses)):
        return catalog
    return _adapted(catalog, _standing(tree, catalog))


def fixes_in(git: Git, *revisions: str) -> list[str]:
    """Those that these commits put on, newest first."""
    patches = commit_messages.patches_in(_log(git, *revisions))
    return list(dict.fromkeys(name for name, _ in patches))


def removals_in(git: Git, *revisions: str) -> list[str]:
    """The fixes that these commits take off, oldest first."""
    removals = commit_messages.removals_in(_log(git, "--reverse", *revisions))
    return list(dict.fromkeys(name for name, _ in removals))


def _log(git: Git, *revisions: str) -> str:
    return git.text("log", "--no-show-signature", "--format=%B", *revisions, "--")


def _is_in_doubt(status: Status) -> bool:
    """Whether a commit might explain what the patch files cannot."""
    return bool(status.detail) or status.edited


def _as_in(holding: Holding) -> str:
    return f"as in commit {holding.commit[:10]}"


def _head(tree: CommitTree | WorkTree) -> CommitTree:
    return tree.head if isinstance(tree, WorkTree) else tree


def _ledger(tree: CommitTree | WorkTree) -> Ledger:
    return ledger.read(_head(tree).git.folder, _head(tree).commit)


def _with_recorded_revisions(planned: Plan, tree: CommitTree | WorkTree, catalog: Catalog) -> Plan:
    """The plan, with each fix marked whose newest commit holds an earlier revision."""
    outdated: dict[str, Status] = {}
    seen = {status.fix.name for status in planned.outdated}
    for holding in _ledger(tree).holdings:
        for record in holding.records:
            if record.fix in seen or record.fix not in catalog.names:
                continue
            fix = catalog.get(record.fix)
            is_earlier = commit_messages.is_outdated(record, fix)
            if is_earlier and holding.delta.in_torch.mostly_stands(tree):
                detail = f"outdated: commit {holding.commit[:10]} holds an earlier revision"
                outdated[fix.name] = Status(
                    fix, State.NEEDED, detail=detail, outdated=True, immovable=True
                )
            if not record.place:  # the start of its series
                seen.add(fix.name)
    others = [status for status in planned.unchosen if status.fix.name not in outdated]
    steps = tuple(step for step in planned.steps if step.fix.name not in outdated)
    statuses = tuple(outdated.pop(status.fix.name, status) for status in planned.statuses)
    return replace(planned, statuses=statuses, steps=steps, unchosen=(*others, *outdated.values()))


def _standing(tree: CommitTree | WorkTree, catalog: Catalog) -> dict[Key, Holding]:
    """For each patch that no patch file accounts for, its newest commit, if all are whole."""
    found = _ledger(tree)
    exact = stacking.peel(tree, catalog)[1] if found.holdings else {}
    standing: dict[Key, Holding] = {}
    seen = set(exact)
    for holding in found.holdings:
        if holding.delta.new and not holding.delta.in_torch.new:
            continue  # it changes only a test
        for record in holding.records:
            key = record.fix, record.place
            if record.fix not in catalog.names or key in seen:
                continue
            seen.add(key)
            if holding.delta.new:
                commits = (holding, *found.built_on(holding, record))
                is_whole = all(found.is_whole(each, tree) for each in commits)
            else:
                is_whole = _is_untouched(tree, holding, catalog.get(record.fix))
            if is_whole:
                standing[key] = holding
    return standing


def _is_untouched(tree: CommitTree | WorkTree, holding: Holding, fix: Fix) -> bool:
    """For a shallow clone's only commit, whose change is unknown."""
    head = _head(tree)
    if holding.commit != head.commit or holding.delta.new:
        return False
    return all(ledger.lines_of(tree.read(p)) == ledger.lines_of(head.read(p)) for p in fix.paths)


def _adapted(catalog: Catalog, standing: dict[Key, Holding]) -> Catalog:
    more = {
        key: _as_variant(holding, _files_of(holding, catalog.get(key[0]).series[key[1] :]))
        for key, holding in standing.items()
    }
    return Catalog(
        tuple(
            replace(f, series=tuple(p + more.get((f.name, n), ()) for n, p in enumerate(f.series)))
            for f in catalog.fixes
        )
    )


def _files_of(holding: Holding, patches: Sequence[Patch]) -> frozenset[str]:
    """Those of the commit that are the first patch's. Any other is the fork's, unless one moved."""
    changed = frozenset(holding.delta.in_torch.new)
    variants = patches[0] if patches else ()
    if not any(variant.paths <= changed for variant in variants):
        return changed
    return changed & {path for variant in variants for path in variant.paths}


@lru_cache(maxsize=64)
def _as_variant(holding: Holding, paths: frozenset[str]) -> tuple[Variant, ...]:
    if len(holding.records) > 1 or holding.is_mixed:
        return ()  # a squash of several changes is the change of none
    change = holding.delta.within(paths)
    diffs = mailbox.compare(change.old, change.new)
    return (Variant(_FROM_COMMIT, holding.commit.encode(), diffs),) if diffs else ()
