"""Plans for a checkout, where history vouches for a fix that was merged or adapted by hand.

Such a fix no longer matches its patch file. But it has a commit that carries its trailer, and
while that commit's change stands whole, the change itself serves as one more variant of the fix.
The commit also records the patch's revision, which tells an outdated fix.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages, mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Patch, Variant
from torch_overlay.planning import file_patcher, patch_stack, plan
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.patch_stack import Key
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import adaptations, ledger
from torch_overlay.targets.checkout.git_trees import CommitTree, WholeTree, WorkTree
from torch_overlay.targets.checkout.ledger import Delta, Holding, Ledger

_Commits = tuple[Holding, ...]  # of one patch, newest first: any follow-ups, then its own commit


def plan_for(
    tree: CommitTree | WorkTree,
    catalog: Catalog,
    chosen: Sequence[Fix],
    vouched: Mapping[Key, str] | None = None,
) -> Plan:
    """`plan.make` with history."""
    vouched = dict(vouched or {})
    if isinstance(tree, CommitTree):
        tree.read_ahead(path for fix in catalog.fixes for path in fix.paths)
    planned = _with_recorded_revisions(plan.make(tree, catalog, chosen, vouched), tree, catalog)
    # An outdated fix has a commit too, and that must not vouch for it.
    relaid = _relaid(planned, tree)
    if planned.outdated or not (relaid or any(map(_is_in_doubt, planned.statuses))):
        return planned
    standing = _standing(tree, catalog)
    adapted = _adapted(catalog, standing)
    while True:
        planned = plan.make(tree, adapted, [adapted.get(fix.name) for fix in chosen], vouched)
        unexplained = (
            s.fix.name
            for s in planned.statuses
            if s.state is State.CONFLICT or s.edited or s.fix.name in relaid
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
            if variant.name == plan.FROM_COMMIT and (status.fix.name, index) not in vouched:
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
            "clone's history. For any other, see docs/guide/conflicts.md.",
        )


def opt_in_fixes_on(work: WorkTree, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Status, ...]:
    """Those that are not among the chosen ones. One that was adapted shows only in history."""
    known = catalog.with_prerequisites(chosen)
    others = [fix for fix in catalog.fixes if not fix.is_safe and fix not in known]
    statuses = plan_for(work, catalog, others).statuses if others else ()
    return tuple(s for s in statuses if s.fix in others and s.state is State.APPLIED)


def with_adaptations(tree: CommitTree | WorkTree, catalog: Catalog) -> Catalog:
    """The catalog with which merged fixes come off the tree exactly, with their follow-ups.

    Commits that hold the fork's own lines too are left out, so that only the patch can come off.
    """
    is_in_doubt = any(map(_is_in_doubt, plan.make(tree, catalog).statuses))
    standing = _standing(tree, catalog) if is_in_doubt else {}
    # Its patch file may still fit, but would leave the follow-up behind.
    followed_up = _followed_up(tree, catalog)
    adapting = {}
    for (name, place), commits in (standing | followed_up).items():
        fix = catalog.get(name)
        pairs = product(_change_of(fix, place, commits), *fix.series[place : place + 1])
        if any(adaptations.only_rewrites(*pair) for pair in pairs):
            adapting[name, place] = commits
    return _adapted(catalog, adapting, instead=followed_up)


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


def _relaid(planned: Plan, tree: CommitTree | WorkTree) -> set[str]:
    """The fixes that seem upstream's, though a commit of ours may have brought their code."""
    held = {record.fix for holding in _ledger(tree).holdings for record in holding.records}
    return {
        s.fix.name for s in planned.statuses if s.state is State.UPSTREAM and s.fix.name in held
    }


def _as_in(commits: _Commits) -> str:
    return f"as in commit {commits[0].commit[:10]}"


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


def _standing(tree: CommitTree | WorkTree, catalog: Catalog) -> dict[Key, _Commits]:
    """For each patch that no patch file accounts for, its commits, if all are whole."""
    found = _ledger(tree)
    if not found.holdings:
        return {}
    bare, exact = patch_stack.peel(tree, catalog)
    standing = {}
    for key, commits in _commits_by_patch(found, catalog, but=exact):
        record = next(each for each in commits[0].records if each[:2] == key)
        is_whole = found.holds_whole(commits[0], record, catalog, tree)
        is_whole = is_whole and all(found.is_whole(each, catalog, tree) for each in commits[1:])
        if is_whole and not ledger.is_for_another_release(record, catalog, bare):
            standing[key] = commits
    return standing


def _followed_up(tree: CommitTree | WorkTree, catalog: Catalog) -> dict[Key, _Commits]:
    """The patches that later commits have adapted, if all of those are whole."""
    found = _ledger(tree)
    followed_up = {}
    for key, commits in _commits_by_patch(found, catalog):
        if len(commits) > 1 and all(found.is_whole(each, catalog, tree) for each in commits):
            followed_up[key] = commits
    return followed_up


def _commits_by_patch(
    found: Ledger, catalog: Catalog, but: Collection[Key] = ()
) -> Iterator[tuple[Key, _Commits]]:
    seen = set(but)
    for holding in found.holdings:
        if not holding.delta.in_torch.new:
            continue  # it changes only a test, or is the first commit of a shallow clone
        for record in holding.records:
            key = record.fix, record.place
            if record.fix in catalog.names and key not in seen:
                seen.add(key)
                yield key, (holding, *found.built_on(holding, record))


def _adapted(
    catalog: Catalog, standing: Mapping[Key, _Commits], instead: Collection[Key] = ()
) -> Catalog:
    """Each change is one more variant of its patch, or the only one for a patch in `instead`."""
    if not standing:
        return catalog
    series = {fix.name: list(fix.series) for fix in catalog.fixes}
    for (name, place), commits in standing.items():
        fix = catalog.get(name)
        if made := _change_of(fix, place, commits):
            series[name][place] = made if (name, place) in instead else fix.series[place] + made
    return Catalog(tuple(replace(fix, series=tuple(series[fix.name])) for fix in catalog.fixes))


def _change_of(fix: Fix, place: int, commits: _Commits) -> tuple[Variant, ...]:
    """What the commits of a patch have done, as one variant if it can be told."""
    if place >= len(fix.series):
        return ()
    paths = _files_of(commits[-1], fix.series[place:])
    for follow_up in commits[:-1]:  # its other files are the fork's
        paths |= follow_up.delta.new.keys() & fix.paths
    return _as_variant(commits, paths)


def _files_of(holding: Holding, patches: Sequence[Patch]) -> frozenset[str]:
    """Those of the commit that are the first patch's. Any other is the fork's, unless one moved."""
    changed = frozenset(holding.delta.in_torch.new)
    variants = patches[0] if patches else ()
    if not any(variant.paths <= changed for variant in variants):
        return changed
    return changed & {path for variant in variants for path in variant.paths}


@lru_cache(maxsize=64)
def _as_variant(commits: _Commits, paths: frozenset[str]) -> tuple[Variant, ...]:
    if any(each.is_squash for each in commits):
        return ()  # a squash of several changes is the change of none
    try:
        change = _combined(commits, paths)
    except Misfit:
        return ()
    diffs = mailbox.compare(change.old, change.new)
    return (Variant(plan.FROM_COMMIT, commits[0].commit.encode(), diffs),) if diffs else ()


def _combined(commits: _Commits, paths: frozenset[str]) -> Delta:
    """The commits as one change, without what others did between them. Raises `Misfit`."""
    newest, *earlier = commits
    last = newest.delta.within(paths)
    at_newest = WholeTree(Git(newest.folder), newest.commit)
    untouched = {path: at_newest.read(path) for path in paths - last.new.keys()}
    old = {**untouched, **last.old}
    for holding in earlier:
        change = holding.delta.within(paths)
        for diff in mailbox.compare(change.old, change.new):
            if old[diff.path] == change.new[diff.path]:
                old[diff.path] = change.old[diff.path]
            else:
                old[diff.path] = file_patcher.apply(diff.reversed, old[diff.path]).content
    return Delta(old, {**untouched, **last.new})
