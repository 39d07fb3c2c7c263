"""What must hold of the fixes on a branch before any command's commits are published."""

from collections.abc import Collection, Iterator, Mapping

from torch_overlay.branches.removal import leftovers
from torch_overlay.branches.removal.inventory import Inventory
from torch_overlay.errors import ConflictError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.patch_stack import Key
from torch_overlay.planning.plan import State
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree


def require_sound(
    before: CommitTree,
    tree: CommitTree,
    catalog: Catalog,
    added: Collection[str],
    removed: Collection[str],
    vouched: Mapping[Key, str],
) -> None:
    """A fix that went on is whole and can run. One that came off is gone, and nothing needs it."""
    gone = {*removed} - {*added}
    faults = [*_of_added(tree, catalog, added, vouched), *_of_gone(tree, catalog, gone)]
    if gone:
        faults += leftovers.of(before, tree, catalog, gone)
    if faults:
        raise ConflictError(
            "the result would have a broken fix",
            *dict.fromkeys(faults),
            "No branch was changed. Mend that, or leave the fix out.",
        )


def broken(
    before: CommitTree, after: CommitTree, catalog: Catalog, removed: Collection[str]
) -> Iterator[str]:
    """A line for each fix that is whole no longer, or that gave way to a part of its cure."""
    statuses = history.plan_for(before, catalog, catalog.fixes).statuses
    whole = [s.fix for s in statuses if s.state is State.APPLIED and s.fix.name not in removed]
    replaced = [fix for fix in catalog.fixes if fix.name in removed]
    asked = whole + replaced
    for status in history.plan_for(after, catalog, asked).statuses if asked else ():
        is_in_part = status.state is State.CONFLICT and status.fix in replaced
        if is_in_part or (status.is_wanting and status.fix in whole):
            detail = status.detail or "its lines are gone"
            yield f"this breaks {status.fix.name}, so `status --check` will fail: {detail}"


def _of_added(
    tree: CommitTree, catalog: Catalog, added: Collection[str], vouched: Mapping[Key, str]
) -> Iterator[str]:
    if fixes := [fix for fix in catalog.fixes if fix.name in added]:
        for status in history.plan_for(tree, catalog, fixes, vouched).statuses:
            if status.is_wanting:
                yield f"{status.fix.name}: {status.detail or 'it is not all there'}"


def _of_gone(tree: CommitTree, catalog: Catalog, gone: set[str]) -> Iterator[str]:
    for held in Inventory(tree.git, tree.commit, catalog).held if gone else ():
        for name in held.names:
            if name in gone and held.commit:
                yield f"{name}: it came off, but for commit {held.commit[:10]}"
            elif name in catalog.names and gone.intersection(catalog.get(name).requires):
                below = [catalog.get(other) for other in catalog.get(name).requires]
                for status in history.plan_for(tree, catalog, below).statuses:
                    if status.is_wanting and status.fix.name in gone:
                        yield f"{name}: it is built on {status.fix.name}, which came off"
