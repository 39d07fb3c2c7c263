"""Takes fixes off a branch, with one ordinary commit for each commit that put them on."""

from collections.abc import Callable, Collection

from torch_overlay.branches import entries, three_way
from torch_overlay.branches.removal.inventory import Held, Inventory, Reasons
from torch_overlay.branches.scratches import Scratch
from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer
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

    `notes` gains a line for each commit whose undoing undoes an adaptation or leaves a test.
    """
    tried: set[object] = set()
    while True:
        # Again after each round: one fix that came off may uncover another.
        inventory = Inventory(git, git.text("rev-parse", "HEAD"), catalog)
        waiting = [
            (held, why)
            for held, why in going(inventory, choose, kept)
            if (held.commit or held.records) not in tried
        ]
        if not waiting:
            return []
        for held, why in waiting:
            _require_separable(held, why)
        scratch.include({path for held, _ in waiting for path in held.delta.new})
        for held, why in waiting:
            tried.add(held.commit or held.records)
            if loss := _loss(held):
                notes.append(loss)
                why = f"{why} {loss}"
            message = commit_messages.for_removal(held.names, held.commit, branch, why)
            if conflicts := _undo(git, held, message):
                return conflicts
            if three_way.has_staged(git):
                committer.commit_or_reset(git, f"the removal of {held.names[0]}", message)


def going(inventory: Inventory, choose: Choose, kept: Collection[str]) -> list[tuple[Held, str]]:
    reasons = {name: why for name, why in choose(inventory).items() if name not in kept}
    return [pair for pair in inventory.removals(reasons) if set(kept).isdisjoint(pair[0].names)]


def staying_with(inventory: Inventory, names: Collection[str]) -> set[str]:
    """Those fixes, the ones that they are built on, and any that share a commit with one."""
    staying, catalog = set(names), inventory.catalog
    while True:
        more = {name for held in inventory.held if staying & {*held.names} for name in held.names}
        for name in staying.intersection(catalog.names):
            more.update(catalog.get(name).requires)
        if more <= staying:
            return staying
        staying |= more


def _require_separable(held: Held, why: str) -> None:
    if held.refusal:
        name = held.names[0]
        raise ConflictError(
            f"cannot take off {name} without risk to the branch's own work",
            why,
            held.refusal,
            "Nothing was changed. Take the fix off by hand, in a commit whose message ends in "
            f"`{commit_messages.REMOVAL_TRAILER}: {name}`, and run this again.",
        )


def _loss(held: Held) -> str:
    """Names the fork's adaptations, which go with the fix, and the tests that do not."""
    name, said = held.names[0], []
    if held.doubtful:
        said.append(
            f"Commit {held.commit[:10]} adapts {name} in {', '.join(held.doubtful)}. "
            "Those lines come off with it: carry over any that you still need."
        )
    if held.left:
        said.append(
            f"The test of {name} stays in {', '.join(held.left)}, which has other lines than "
            "today's test: delete what you no longer need."
        )
    return " ".join(said)


def _undo(git: Git, held: Held, message: str) -> list[str]:
    undone = held.undone(head_of(git))
    if not undone.conflicts:
        committer.stage(git, undone.changes)
        return []
    # On the commit itself, so that git follows files that have moved since.
    base, new = (entries.stored(git, side) for side in (held.delta.new, held.delta.old))
    return three_way.merge(
        git, three_way.Proposal(base, new, message, parent=held.commit or "HEAD")
    )
