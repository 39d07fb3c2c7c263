"""The lines of a fix that are still on a branch after its commits were undone."""

from collections.abc import Collection, Iterator

from torch_overlay.branches.removal import ownership
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.plan import State
from torch_overlay.planning.stock import is_stock
from torch_overlay.targets.checkout import history, ledger, lost_names
from torch_overlay.targets.checkout.adaptations import stripped
from torch_overlay.targets.checkout.git_trees import CommitTree, WholeTree
from torch_overlay.targets.checkout.ledger import Holding, lines_of


def of(before: CommitTree, after: CommitTree, catalog: Catalog, gone: Collection[str]) -> list[str]:
    """A complaint for each of the fixes that came off between those trees only in part."""
    fixes = [fix for fix in catalog.fixes if fix.name in gone]
    states = {s.fix.name: s for s in history.plan_for(after, catalog, fixes).statuses}
    faults = []
    in_part = [fix for fix in fixes if states[fix.name].is_wanting and states[fix.name].edited]
    for status in history.plan_for(before, catalog, in_part).statuses if in_part else ():
        if status.state is State.APPLIED and status.fix in in_part:
            faults.append(
                f"{status.fix.name}: a part of it would stay, which none of its commits in this "
                "clone has added. Fetch the history"
            )
    for holding in ledger.read(before.git.folder, before.commit).holdings:
        for name in (record.fix for record in holding.records if record.fix in gone):
            if name not in states or states[name].state is not State.UPSTREAM:
                for path in _new_homes(holding, ownership.of([name], catalog), before, after):
                    faults.append(
                        f"{name}: its lines have moved to {path}. Take it off by hand, in a "
                        f"commit whose message ends in `Overlay-Removed: {name}`"
                    )
    return faults


def _new_homes(
    holding: Holding, known: ownership.Known, before: CommitTree, after: CommitTree
) -> Iterator[str]:
    """The files that have since gained most of the lines that had left one of the commit's."""
    then = WholeTree(after.git, holding.commit)
    for path in holding.delta.within(known.paths).new:
        missing = known.telling(holding.delta.added(path)) - lines_of(before.read(path))
        lines = {line.strip() for line in missing}
        texts = {line.decode(errors="replace") for line in lines}
        for other in lost_names.mentioning(after.git, texts, after.commit):
            if other == path or is_stock(now := after.read(other)):
                continue
            gained = lines.intersection(stripped(now or b"")).difference(
                stripped(then.read(other) or b"")
            )
            if 2 * len(gained) > len(lines):
                yield other
