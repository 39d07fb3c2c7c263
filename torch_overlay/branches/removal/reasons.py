"""Which fixes come off a branch, and why: for a refresh, before a merge, and before a pick."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from torch_overlay.authoring import file_merges
from torch_overlay.branches.removal.inventory import Held, Inventory, Reasons
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import commit_messages, fork_checks, mailbox, withdrawn
from torch_overlay.patchset.commit_messages import Record
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import imports, plan
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.planning.trees import ChangedTree, Changes, Tree
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree, WholeTree
from torch_overlay.targets.checkout.ledger import Delta

_PULL_REQUEST = (
    r"(?m)^Pull Request resolved: \S*github\.com/pytorch/pytorch/pull/(\d+)|\A.*\(#(\d+)\)$"
)


def for_refresh(inventory: Inventory, chosen: Sequence[Fix], *, tests: bool) -> Reasons:
    """All that keeps the branch from being what a first backport would make of it."""
    fresh = plan.make(inventory.bare, inventory.catalog, chosen)
    statuses = {status.fix.name: status for status in fresh.statuses}
    reasons: dict[str, str] = {}
    for held in inventory.held:
        for name in filter(inventory.is_known, held.names):
            if inventory.catalog.is_withdrawn(name):
                reasons[name] = f"{name} is withdrawn. {withdrawn.REASONS[name]}"
            elif name not in statuses:
                reasons[name] = f"{name} is not among the fixes chosen for this branch."
            elif why := _why_stale(inventory, held, statuses[name], tests):
                reasons[name] = f"{name} {why}"
    return reasons or _unlike(inventory, chosen, fresh)


def before_merge(inventory: Inventory, commit: str, name: str) -> Reasons:
    """The fixes that the commit has, or that collide with what it brings. `name` is the user's."""
    git, head = inventory.git, inventory.tree.commit
    base = git.answer("merge-base", head, commit)
    if base is None:
        raise OverlayError(
            f"{name} has no history in common with this branch",
            "Nothing was changed. In a shallow clone, run `git fetch --unshallow` first.",
        )
    if base == commit:
        return {}
    shared = _shared(inventory, commit, base)
    ours = [held for held in inventory.held[::-1] if held not in shared]
    sides = WholeTree(git, base), WholeTree(git, commit)
    if reasons := _one_by_one(inventory, shared, ours, sides, name):
        return reasons
    # Git's merge of whole trees has the last word.
    conflicts = _conflicts(inventory, commit)
    for held in ours:
        if conflicts & held.delta.new.keys():
            reasons[held.names[0]] = _collides(held.names[0], name)
    return reasons


def _one_by_one(
    inventory: Inventory,
    shared: Iterable[Held],
    ours: Iterable[Held],
    sides: tuple[Tree, Tree],
    name: str,
) -> dict[str, str]:
    """Puts each of ours on those that stay. `sides` are the merge's base and what it brings."""
    common, theirs = sides
    there = {status.fix.name: status for status in plan.make(theirs, inventory.catalog).statuses}
    staying: Tree = inventory.bare
    for held in shared:
        if inventory.stuck.isdisjoint(held.names):
            staying = _put_on(held, staying) or staying
    reasons = {}
    for held in ours:
        statuses = [there[each] for each in held.names if each in there]
        if had := [s.fix.name for s in statuses if s.state in (State.UPSTREAM, State.APPLIED)]:
            reasons[had[0]] = f"{name}, which is to be merged, has what {had[0]} does."
            continue
        with_it = _put_on(held, staying) if inventory.stuck.isdisjoint(held.names) else staying
        changed = [path for path in held.delta.new if common.read(path) != theirs.read(path)]
        if changed and (
            with_it is None
            or not all(_suits(held, status) for status in statuses)
            or not all(_merges(path, common, with_it, theirs) for path in changed)
        ):
            reasons[held.names[0]] = _collides(held.names[0], name)
        else:
            staying = with_it or staying
    return reasons


def for_pick(inventory: Inventory, named: Sequence[Fix], change: Delta, name: str) -> Reasons:
    """Our versions of the change: those that it is `named` for, and those whose cure it brings."""
    held = [fix for fix in inventory.catalog.fixes if fix.name in inventory.names]
    near = [fix for fix in held if fix.paths & change.new.keys()]
    before, after = (_cured(inventory, near, side) for side in (change.old, change.new))
    going = [fix.name for fix in held if fix in named or fix.name in after - before]
    return {each: f"{each} gives way to upstream's own commit {name}." for each in going}


def _cured(inventory: Inventory, fixes: Sequence[Fix], files: Changes) -> set[str]:
    statuses = plan.make(ChangedTree(inventory.bare, files), inventory.catalog, fixes).statuses
    return {s.fix.name for s in statuses if s.state in (State.UPSTREAM, State.APPLIED)}


def backports_of(fixes: Sequence[Fix], origin: str, message: str) -> list[Fix]:
    """The fixes that stand in for the commit with that id and message."""
    number = None if commit_messages.reverted_in(message) else pull_request_of(message)
    found = []
    for fix in fixes:
        if fix.upstream and not fix.picked:
            commit = fix.upstream.commit
            if (commit and origin.startswith(commit)) or fix.upstream.pr == number:
                found.append(fix)
    return found


def pull_request_of(message: str) -> int | None:
    """The last that is named: a cherry-pick's subject has a number of its own."""
    found = re.findall(_PULL_REQUEST, message)
    return int("".join(found[-1])) if found else None


def _why_stale(inventory: Inventory, held: Held, fresh: Status, tests: bool) -> str:
    fix = fresh.fix
    records = [record for record in held.records if record.fix == fix.name]
    if fresh.state in (State.UPSTREAM, State.APPLIED) and fix.name not in inventory.stuck:
        return "is no longer needed: the branch has that cure from elsewhere."
    if fresh.state is State.NOT_APPLICABLE:
        return "is no longer needed: the branch lacks the code that it mends."
    if any(commit_messages.is_outdated(record, fix) for record in records):
        return "is outdated: the branch has an earlier revision of it."
    unrecorded = [record for record in records if not record.revision and not held.is_adapted]
    if not all(_has_todays_lines(held, record, fix) for record in unrecorded):
        return "is outdated: its commit has other lines than today's patch."
    if not held.is_whole:
        return "is no longer whole: a merge or an edit has changed its lines."
    if fix.name in inventory.stuck and (why := _why_stuck_is_stale(inventory, held, fix)):
        return why
    if fresh.state is not State.NEEDED:
        return ""  # it was adapted to this branch
    if not _suits(held, fresh):
        return "was written for an earlier release than the branch now has."
    if tests and held.commit and len(held.records) == 1 and not inventory.is_adapted(fix.name):
        parent = WholeTree(inventory.git, f"{held.commit}^")
        test = fork_checks.carried(fix, records[0].place, parent.read)
        if any(held.delta.new.get(p, parent.read(p)) != text for p, text in test.items()):
            return "lacks today's test."
    return ""


def _why_stuck_is_stale(inventory: Inventory, held: Held, fix: Fix) -> str:
    """The tree without such a fix is not known, so its commit and the tree with it must tell."""
    git, catalog = inventory.git, inventory.catalog
    is_its_start = any(r.fix == fix.name and r.revision and not r.place for r in held.records)
    if held.commit and is_its_start:
        below = plan.make(WholeTree(git, f"{held.commit}^"), catalog, [fix]).statuses[-1]
        if below.state is State.UPSTREAM and not below.edited:
            return "is no longer needed: its commit stands on top of upstream's cure."
    now = history.plan_for(CommitTree(git, inventory.tree.commit), catalog, [fix]).statuses[-1]
    return f"does not work as it stands: {now.detail}." if now.state is State.CONFLICT else ""


def _has_todays_lines(held: Held, record: Record, fix: Fix) -> bool:
    """For a commit from before revisions were recorded."""
    change = held.delta.in_torch
    lines = _balance(mailbox.compare(change.old, change.new))
    variants = fix.series[record.place] if record.place < len(fix.series) else ()
    return any(_balance(variant.diffs) == lines for variant in variants)


def _balance(diffs: Sequence[FileDiff]) -> Counter[bytes]:
    """How many more of each line there are afterwards. Imports are laid out for each tree."""
    balance: Counter[bytes] = Counter()
    for diff in diffs:
        for edit in filterfalse(imports.of_edit, diff.edits):
            balance.update(filter(bytes.strip, edit.new.splitlines()))
            balance.subtract(filter(bytes.strip, edit.old.splitlines()))
    return balance


def _suits(held: Held, status: Status) -> bool:
    """Whether the tree of that status takes the very lines that are held."""
    if status.state is not State.NEEDED:
        return False
    wanted = {variant.revision for variant in status.variants}
    records = (record for record in held.records if record.fix == status.fix.name)
    return all(record.revision in wanted for record in records if record.revision)


def _unlike(inventory: Inventory, chosen: Sequence[Fix], fresh: Plan) -> Reasons:
    """The fixes in any file that would still come out otherwise than in a first backport."""
    wanted = ChangedTree(inventory.bare, fresh.changes)
    added = plan.make(inventory.tree, inventory.catalog, chosen)
    coming = ChangedTree(inventory.tree, added.changes)
    adapted = {
        path for s in fresh.statuses if s.state is State.CONFLICT for path in s.fix.paths
    }  # A first backport merges these, so its result is not known here.
    for held in inventory.held:
        if held.is_adapted:
            adapted.update(held.delta.new)
    reasons = {}
    for held in inventory.held:
        paths = held.delta.in_torch.new.keys() - adapted
        differing = [path for path in sorted(paths) if coming.read(path) != wanted.read(path)]
        if differing and not inventory.stuck & {*held.names}:
            name = held.names[0]
            reasons[name] = f"{name} stands in {differing[0]} otherwise than it would today."
    return reasons


def _shared(inventory: Inventory, commit: str, base: str) -> list[Held]:
    """What the base of a merge holds too, oldest first. To take it off would undo it for both."""
    git = inventory.git
    records: set[Record] = set()
    if not all(held.commit for held in inventory.held):  # as after a squash
        at_base = Inventory(git, base, inventory.catalog)
        records = {record for held in at_base.held for record in held.records}

    def is_shared(held: Held) -> bool:
        if held.commit:
            return git.answer("merge-base", "--is-ancestor", held.commit, commit) is not None
        return records.issuperset(held.records)

    return list(filter(is_shared, inventory.held[::-1]))


def _put_on(held: Held, tree: Tree) -> Tree | None:
    changes = {}
    for path, new in held.delta.new.items():
        old, now = held.delta.old[path], tree.read(path)
        if now in (old, new):
            changes[path] = new
        elif old is None or now is None or new is None or b"\0" in old + now + new:
            return None
        else:
            changes[path], is_clean = file_merges.merge(old, now, new)
            if not is_clean:
                return None
    return ChangedTree(tree, changes)


def _merges(path: str, *trees: Tree) -> bool:
    base, ours, theirs = (tree.read(path) for tree in trees)
    if ours in (base, theirs):
        return True
    if base is None or ours is None or theirs is None or b"\0" in base + ours + theirs:
        return False
    return file_merges.by_git(base, ours, theirs).clean


def _conflicts(inventory: Inventory, commit: str) -> set[str]:
    """Git before 2.38 cannot tell, and names none."""
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    done = inventory.git.attempt("merge-tree", *options, inventory.tree.commit, commit)
    return set(done.stdout.decode(errors="surrogateescape").split("\0")[1:])


def _collides(fix: str, name: str) -> str:
    return (
        f"{fix} collides with changes in {name}, which is to be merged. "
        "`torch-overlay backport --refresh` puts it back if it is still needed then."
    )
