"""A checkout's work tree as a target."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning.plan import Plan, Status
from torch_overlay.planning.trees import version_of
from torch_overlay.system.locks import locked
from torch_overlay.targets import interpreter
from torch_overlay.targets.checkout import history, in_place, python_layer
from torch_overlay.targets.checkout.git_trees import AsCommitted, WorkTree, work_tree
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.targets.install.installed import reading
from torch_overlay.targets.target import Subject, Viewed
from torch_overlay.targets.view.startup import INSTALL_FIRST

_WAY_OUT = (
    "`torch-overlay backport` merges into a branch that has drifted. "
    "Or leave it out with --exclude."
)


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    python: str | None = None  # whose torch lends its binaries to the tests
    commit: bool = False
    hooks: bool = True
    tests: bool = True  # whether commits carry them
    allow_mismatch: bool = False

    @property
    def _work(self) -> WorkTree:
        return work_tree(self.repository)

    @property
    def version(self) -> str:
        return version_of(self._work)

    @property
    def path(self) -> Path:
        return self._work.path

    def statuses(self, catalog: Catalog, choice: Choice) -> Sequence[Status]:
        work, chosen = self._work, catalog.select(choice)
        planned = history.plan_for(work, catalog, chosen)
        if not choice.names and not planned.outdated:
            planned = replace(planned, unchosen=history.opt_in_fixes_on(work, catalog, chosen))
        return planned.to_report(by_name=bool(choice.names))

    def apply(self, catalog: Catalog, choice: Choice, *, dry_run: bool) -> Plan:
        work, chosen = self._work, catalog.select(choice)
        with locked(self.repository.common):
            planned = history.plan_for(work.head if self.commit else work, catalog, chosen)
            in_place.check(work, planned.changes)
            history.refuse_outdated(planned.outdated, self.version)
            planned.refuse_conflicts(self.version, _WAY_OUT)
            if self.commit:
                in_place.check_commit(work, planned)
            if self.commit and planned.steps and not dry_run:
                in_place.commit(work, planned, hooks=self.hooks, tests=self.tests)
            elif not dry_run:
                in_place.change(work, planned.changes)
        return planned

    def revert(self, catalog: Catalog, choice: Choice, *, dry_run: bool) -> list[str]:
        work, chosen = self._work, catalog.select_to_revert(choice)
        with locked(self.repository.common):
            changed, changes = in_place.reverting(work, catalog, chosen)
            in_place.check(work, changes)
            if not dry_run:
                in_place.change(work, changes)
        return changed

    def series(self, catalog: Catalog, choice: Choice) -> Plan:
        committed = AsCommitted(self._work.repository)
        planned = history.plan_for(committed, catalog, catalog.select(choice))
        history.refuse_outdated(planned.outdated, self.version)
        return planned

    def viewed(self, catalog: Catalog, choice: Choice | None) -> Viewed:
        """Only the fixes that are asked for: a bisection wants the branch's own code."""
        work, torch = self._work, interpreter.find(self.python)
        with reading(torch) as installed:
            stock = installed.bare(catalog)
        layer = python_layer.lay(work, stock, allow_mismatch=self.allow_mismatch)
        chosen = catalog.select(choice) if choice and choice != Choice() else []
        planned = history.plan_for(work, catalog, chosen)
        if chosen:
            history.refuse_outdated(planned.outdated, self.version)
            planned.refuse_conflicts(self.version, _WAY_OUT)
        elif outdated := ", ".join(status.fix.name for status in planned.outdated):
            layer.remarks.append(f"The checkout has outdated fixes: {outdated}.")
        changes = {**stock.changes, **layer.changes, **planned.changes}
        return Viewed(torch, changes, planned, (), layer.remarks, {INSTALL_FIRST: "1"})

    def under_test(self, catalog: Catalog, choice: Choice) -> AbstractContextManager[Subject]:
        torch = interpreter.find(self.python)
        return python_layer.under_test(
            self._work, torch, catalog, catalog.select(choice), self.allow_mismatch
        )
