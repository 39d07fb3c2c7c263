"""Takes fixes off a branch, with one ordinary commit for each commit that put them on."""

import re
from collections.abc import Callable, Collection

from torch_overlay.branches import entries, merging, undefined
from torch_overlay.branches.removal.inventory import Held, Inventory, Reasons
from torch_overlay.branches.scratches import Scratch
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import writing
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of

Choose = Callable[[Inventory], Reasons]


def take_off(
    scratch: Scratch,
    git: Git,
    catalog: Catalog,
    choose: Choose,
    branch: str,
    kept: Collection[str] = (),
) -> list[str]:
    """Returns the files in conflict, if it stops at any. The fixes in `kept` stay on."""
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
            message = commit_messages.for_removal(held.names, held.commit, branch, why)
            if conflicts := _undo(git, held, message):
                return conflicts
            if merging.has_staged(git):
                writing.commit_or_reset(git, f"the removal of {held.names[0]}", message)


def orphans(git: Git, start: str) -> list[str]:
    """A line for each use, by the fork's own code, of a name that went with a fix."""
    before, now = WholeTree(git, start), head_of(git)
    for path in git.fields("diff-tree", "-r", "-z", "--name-only", start, "HEAD", "--", "torch"):
        text = now.read(path) or b""
        # A quick look, which spares most branches the slow one.
        if any(name in text for name in _defined(before.read(path) or b"") - _defined(text)):
            return [lack.text for lack in undefined.names(git, start)]
    return []


def _defined(source: bytes) -> set[bytes]:
    return set(re.findall(rb"^(?:def |class )?(\w+)(?:[(:]| =)", source, re.M))


def _undo(git: Git, held: Held, message: str) -> list[str]:
    undone = held.undone(head_of(git))
    if not undone.conflicts:
        writing.stage(git, undone.changes)
        return []
    # On the commit itself, so that git follows files that have moved since.
    base, new = (entries.stored(git, side) for side in (held.delta.new, held.delta.old))
    return merging.merge(git, merging.Proposal(base, new, message, parent=held.commit or "HEAD"))
