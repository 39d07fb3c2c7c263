"""An installed torch with its journal: what is on it, and what apply and revert would do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from torch_overlay.errors import ConflictError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import detection, plan, stacking
from torch_overlay.planning.applying import Misfit
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.planning.trees import ChangedTree, Changes, changes_between
from torch_overlay.system import console
from torch_overlay.system.locking import locked
from torch_overlay.targets.install import journal, recovery, transaction
from torch_overlay.targets.install.journal import Journal
from torch_overlay.targets.install.rewrite import Rewrite, require_writable
from torch_overlay.targets.install.survey import Survey, build_of
from torch_overlay.targets.install.transaction import digest
from torch_overlay.targets.interpreter import Interpreter


@dataclass(frozen=True)
class Installed:
    target: Interpreter
    journal: Journal
    reinstalled: bool  # the journal on disk was for an earlier torch; only its litter is kept

    @cached_property
    def originals(self) -> ChangedTree:
        """The tree before any `apply`."""
        files = self.journal.sources.items()
        contents = {p: e.original.content if e.original else None for p, e in files}
        return ChangedTree(self.target.tree, contents)

    @cached_property
    def touched(self) -> set[str]:
        """The files that are no longer as we left them."""
        read, files = self.target.tree.read, self.journal.files
        return {
            path for path in self.originals.changes if digest(read(path)) != files[path].written
        }

    @cached_property
    def edited(self) -> set[str]:
        """Those of them that are not the original either."""
        return {p for p in self.touched if self.target.tree.read(p) != self.originals.read(p)}

    def plan(self, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Plan, Changes]:
        """The states as they are, and what would change on disk with the chosen fixes on."""
        if self.edited:
            planned = plan.make(self.target.tree, catalog, chosen)
            return replace(
                planned, statuses=tuple(map(self._if_edited, planned.statuses))
            ), planned.changes
        whole = self._from_originals(catalog, chosen)
        changes = plan.view(self.target.tree, self.originals, whole)
        stored = {fix.name: fix for fix in self.journal.fixes}
        kept = {
            fix.name
            for fix in _as_planned(whole)
            if fix.name in stored
            and not fix.paths & self.touched
            and (not changes or _substance(fix) == _substance(stored[fix.name]))
        }
        shown = {fix.name for fix in catalog.with_prerequisites(chosen)}
        statuses = []
        for status in whole.statuses:
            name = status.fix.name
            if name in kept:
                status = replace(status, state=State.APPLIED)
            elif name in stored and status.state is State.NEEDED:
                is_partial = stored[name].paths & self.touched
                detail = "files were restored" if is_partial else "another revision is applied"
                status = replace(status, detail=detail)
            if name in shown or status.state is State.CONFLICT:
                statuses.append(status)
        steps = tuple(step for step in whole.steps if step.fix.name not in kept)
        return Plan(tuple(statuses), steps), changes

    def known_fixes(self, catalog: Catalog) -> list[Fix]:
        """The journal's fixes, without prerequisites that neither it nor the catalog has."""
        known = {*catalog.names, *(fix.name for fix in self.journal.fixes)}
        return [
            replace(fix, requires=tuple(name for name in fix.requires if name in known))
            for fix in self.journal.fixes
        ]

    def without(self, names: set[str]) -> "Installed":
        """For planning a view: as if these fixes, and those built on them, were not on."""
        gone = Catalog(self.journal.fixes).with_dependants(names)
        kept = tuple(fix for fix in self.journal.fixes if fix not in gone)
        return replace(self, journal=replace(self.journal, fixes=kept))

    def bare(self, catalog: Catalog) -> ChangedTree:
        """The tree with none of our patches, however they got there."""
        start = ChangedTree(self.target.tree, {}) if self.edited else self.originals
        peeled, _ = stacking.peel(start, catalog)
        return ChangedTree(self.target.tree, {**start.changes, **peeled.changes})

    def applying(self, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Plan, Rewrite | None]:
        planned, changes = self.plan(catalog, chosen)
        planned.refuse_conflicts(self.target.version)
        if not planned.steps and not changes and not self.reinstalled:
            return planned, None
        whole = self._from_originals(catalog, chosen)
        whole.refuse_conflicts(self.target.version)
        self._refuse_edited(set(changes))
        return planned, self._rewrite(_as_planned(whole), whole.changes)

    def reverting(self, names: set[str]) -> tuple[list[str], Rewrite | None]:
        """Take off the named fixes and those that require them; plan the rest again."""
        gone: list[str] = []
        stack = stacking.PatchStack(self.originals)
        for fix in self.journal.fixes:
            if fix.name in names or set(fix.requires) & set(gone):
                gone.append(fix.name)
                continue
            try:
                for index, (variant,) in enumerate(fix.series):
                    stack.push((fix.name, index), variant)
            except Misfit as misfit:
                raise ConflictError(
                    f"cannot revert {', '.join(gone)} and keep {fix.name}",
                    str(misfit),
                    f"Nothing was changed. Revert {fix.name} with it.",
                ) from None
        if not gone and not self.reinstalled:
            return [], None
        kept = tuple(fix for fix in self.journal.fixes if fix.name not in gone)
        return gone, self._rewrite(kept, stack.changes)

    def reversing(self, catalog: Catalog, names: set[str]) -> tuple[list[str], Rewrite | None]:
        """Take off patches that no journal covers, by reversing them."""
        if self.journal.fixes:
            raise ConflictError("this torch has a journal", "Run `torch-overlay revert` first.")
        going = Catalog(tuple(catalog.with_dependants(names)))
        peeled, found = stacking.peel(self.originals, going, beside=catalog)
        rewrite = replace(self._rewrite((), peeled.changes), journaled=False)
        return list(dict.fromkeys(name for name, _ in reversed(found))), rewrite if found else None

    def _if_edited(self, status: Status) -> Status:
        """A probe cannot tell our own patch, once edited, from upstream's fix. The journal can."""
        is_ours = any(fix.name == status.fix.name for fix in self.journal.fixes)
        if not is_ours or status.state not in (State.UPSTREAM, State.CONFLICT):
            return status
        detail = "its lines were edited since `apply`, or are of another revision"
        return replace(status, state=State.CONFLICT, detail=detail, edited=True)

    def _from_originals(self, catalog: Catalog, chosen: Sequence[Fix]) -> Plan:
        """Plan the chosen fixes together with those that are on, which keep their revision."""
        on = [fix.name for fix in self.journal.fixes]
        stored = self.known_fixes(catalog)

        def renewing(fixes: Sequence[Fix]) -> Plan:
            merged = Catalog.of([*catalog.fixes, *stored, *fixes])
            names = {*on, *(fix.name for fix in chosen)}
            return plan.make(self.originals, merged, [f for f in merged.fixes if f.name in names])

        whole = renewing(catalog.with_prerequisites(chosen))
        if on and any(status.state is State.CONFLICT for status in whole.statuses):
            # A new revision of a prerequisite may need new revisions of what is built on it.
            return renewing(catalog.fixes)
        return whole

    def _rewrite(self, fixes: tuple[Fix, ...], patched: Changes) -> Rewrite:
        changes = changes_between(
            self.originals, ChangedTree(self.originals, patched), set(patched)
        )
        wanted = {**self.originals.changes, **changes}
        moving = {p for p, e in self.journal.files.items() if digest(wanted.get(p)) != e.written}
        self._refuse_edited(moving)
        left_alone = frozenset(self.edited)
        return Rewrite(self.target.root, self.journal, fixes, changes, left_alone)

    def _refuse_edited(self, paths: set[str]) -> None:
        if edited := sorted(self.edited & paths):
            raise ConflictError(
                "refusing to overwrite what was edited since `apply`",
                *(str(self.target.root / path) for path in edited),
                "Nothing was changed. Undo the edit or reinstall torch: see docs/conflicts.md.",
            )


@contextmanager
def reading(target: Interpreter) -> Iterator[Installed]:
    while True:
        with locked(target.root, shared=True):
            if not transaction.is_interrupted(target.root):
                yield _open(target)
                return
        with writing(target):
            pass


@contextmanager
def writing(target: Interpreter) -> Iterator[Installed]:
    with locked(target.root):
        if transaction.is_interrupted(target.root):
            require_writable(target.root, [journal.PATH], "settle an interrupted command in")
            done = recovery.settle(target.root)
            console.note(f"recovered: {done} an interrupted apply or revert in {target.path}")
        yield _open(target)


def _as_planned(planned: Plan) -> tuple[Fix, ...]:
    """Each fix that goes on, with just the variants that do."""
    fixes: dict[str, Fix] = {}
    for step in planned.steps:
        fix = fixes.get(step.fix.name) or replace(step.fix, series=())
        fixes[fix.name] = replace(fix, series=(*fix.series, (step.variant,)))
    return tuple(fixes.values())


def _substance(fix: Fix) -> list[object]:
    return [detection.substance(variant.diffs) for (variant,) in fix.series]


def _open(target: Interpreter) -> Installed:
    stored = journal.load(target.root)
    if stored is None:
        return Installed(target, Journal(build_of(target.root)), reinstalled=False)
    survey = Survey(target.root, stored)
    return Installed(target, survey.remains, reinstalled=survey.is_void)
