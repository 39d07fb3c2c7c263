"""Takes fixes off a branch, with one ordinary commit for each commit that put them on."""

from collections.abc import Callable, Collection

from torch_overlay.branches import entries, merging
from torch_overlay.branches.removal.inventory import Held, Inventory, Reasons
from torch_overlay.branches.scratches import Scratch
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import writing
from torch_overlay.targets.checkout.git_trees import head_of

Choose = Callable[[Inventory], Reasons]


def take_off(
    scratch: Scratch,
    git: Git,
    catalog: Catalog,
    choose: Choose,
    branch: str,
    notes: list[str],
    kept: Collection[str] = (),
) -> list[str]:
    """Returns the files in conflict, if it stops at any. The fixes in `kept` stay on.

    `notes` gains a line for each commit whose undoing may undo work of the fork.
    """
    tried: set[object] = set()
    while True:
        # Again after each round: undoing a squash may bring back what that had taken off.
        inventory = Inventory(git, git.text("rev-parse", "HEAD"), catalog)
        reasons = {name: why for name, why in choose(inventory).items() if name not in kept}
        waiting = [
            (held, why)
            for held, why in inventory.removals(reasons)
            if (held.commit or held.records) not in tried and not set(kept) & set(held.names)
        ]
        if not waiting:
            return []
        scratch.include({path for held, _ in waiting for path in held.delta.new})
        for held, why in waiting:
            tried.add(held.commit or held.records)
            if loss := _loss(held):
                notes.append(loss)
                why = f"{why} {loss}"
            message = commit_messages.for_removal(held.names, held.commit, branch, why)
            if conflicts := _undo(git, held, message):
                return conflicts
            if merging.has_staged(git):
                writing.commit_or_reset(git, f"the removal of {held.names[0]}", message)


def _loss(held: Held) -> str:
    """Names what goes with the fix, and may be the fork's own."""
    if not held.doubtful:
        return ""
    return (
        f"Commit {held.commit[:10]} has lines in {', '.join(held.doubtful)} that are not in the "
        f"patch or test of {held.names[0]}. They come off with it: carry over any that are yours."
    )


def _undo(git: Git, held: Held, message: str) -> list[str]:
    undone = held.undone(head_of(git))
    if not undone.conflicts:
        writing.stage(git, undone.changes)
        return []
    # On the commit itself, so that git follows files that have moved since.
    base, new = (entries.stored(git, side) for side in (held.delta.new, held.delta.old))
    return merging.merge(git, merging.Proposal(base, new, message, parent=held.commit or "HEAD"))
