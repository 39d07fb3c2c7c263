"""An installed torch with its journal: what is on it, and what apply and revert would do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import withdrawn
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.patchset.diffs import IMPORTS
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import detection, patch_stack, plan, revisions
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.plan import Plan, State, Status, Step
from torch_overlay.planning.trees import ChangedTree, Changes, Tree, changes_between
from torch_overlay.system import console
from torch_overlay.system.locks import locked
from torch_overlay.targets import wheel_fixes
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

    def statuses(self, catalog: Catalog, choice: Choice, viewed: ChangedTree) -> Sequence[Status]:
        """What `status` and `fleet` report. `viewed` is the torch as the process imports it."""
        chosen = catalog.select(choice)
        if viewed.changes:  # under `run`
            planned = plan.make(viewed, catalog, chosen)
        else:
            planned, _ = self.plan(catalog, chosen)
        return planned.to_report(by_name=bool(choice.names))

    def plan(self, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Plan, Changes]:
        """The states as they are, and what would change on disk with the chosen fixes on."""
        if self.edited:
            planned = self._as_edited(catalog, chosen)
            return planned, planned.changes
        whole = self._from_originals(catalog, chosen)
        changes = plan.view(self.target.tree, self.originals, whole)
        shown = {fix.name for fix in catalog.with_prerequisites(chosen)}
        statuses, unchosen, kept = [], list(whole.unchosen), set()
        for status in whole.statuses:
            name = status.fix.name
            if name in self._stored:
                status = self._beside_the_journal(status, whole, bool(changes))
            if status.state is State.APPLIED:
                kept.add(name)
            if name in shown or status.state is State.CONFLICT:
                statuses.append(status)
            elif status.outdated or not status.fix.is_safe:
                unchosen.append(status)
        for name in self._withdrawn(catalog):
            reason = withdrawn.REASONS[name]
            unchosen.append(Status(Fix(name), State.WITHDRAWN, detail=reason, outdated=True))
        steps = tuple(step for step in whole.steps if step.fix.name not in kept)
        return Plan(tuple(statuses), steps, unchosen=tuple(unchosen)), changes

    def known_fixes(self, catalog: Catalog) -> list[Fix]:
        """The journal's fixes, without prerequisites that neither it nor the catalog has."""
        known = {*catalog.names, *(fix.name for fix in self.journal.fixes)}
        return [
            replace(fix, requires=tuple(name for name in fix.requires if name in known))
            for fix in self.journal.fixes
        ]

    def without(self, catalog: Catalog, names: set[str]) -> "Installed":
        """For planning a view: as if these fixes, and those built on them, were not on."""
        gone = set(names)
        for fix in self.journal.fixes:
            # For one of ours, today's `requires` counts, and `names` follows that.
            if (fix.own or fix.name not in catalog.names) and gone.intersection(fix.requires):
                gone.add(fix.name)
        gone -= set(self._withdrawn(catalog))
        kept = tuple(fix for fix in self.journal.fixes if fix.name not in gone)
        return replace(self, journal=replace(self.journal, fixes=kept))

    def bare(self, catalog: Catalog) -> ChangedTree:
        """The tree with none of our patches, however they got there."""
        start = ChangedTree(self.target.tree, {}) if self.edited else self.originals
        peeled, _ = patch_stack.peel(start, catalog)
        return ChangedTree(self.target.tree, {**start.changes, **peeled.changes})

    def applying(self, catalog: Catalog, chosen: Sequence[Fix]) -> tuple[Plan, Rewrite | None]:
        planned, changes = self.plan(catalog, chosen)
        planned.refuse_conflicts(self.target.version)
        has_work = bool(planned.steps or changes or self.reinstalled)
        if not has_work and self.edited:
            return planned, None
        whole = self._from_originals(catalog, chosen)
        if not has_work and _ties(_as_planned(whole)) == _ties(self.journal.fixes):
            return planned, None
        whole.refuse_conflicts(self.target.version)
        self._refuse_edited(set(changes))
        return planned, self._rewrite(_as_planned(whole), whole.changes)

    def linked(self, catalog: Catalog) -> Catalog:
        """The journal's fixes, each requiring also what it needs through a fix that is not on."""

        def reached(names: Sequence[str]) -> Iterator[str]:
            for name in names:
                if name in self._stored:
                    yield name
                elif name in catalog.names:
                    yield from reached(catalog.get(name).requires)

        fixes = self.journal.fixes
        return Catalog(tuple(replace(f, requires=tuple(reached(f.requires))) for f in fixes))

    def reverting(self, catalog: Catalog, names: set[str]) -> tuple[list[str], Rewrite | None]:
        """Take off the named fixes and those that require them; plan the rest again."""
        gone: list[str] = []
        kept: list[Fix] = []
        stack = patch_stack.PatchStack(self.originals)
        for linked in self.linked(catalog).fixes:
            fix = self._stored[linked.name]
            if fix.name in names or set(linked.requires) & set(gone):
                gone.append(fix.name)
                continue
            try:
                stack = _with_fix(stack, fix)
            except Misfit as misfit:
                if not (refitted := _refitted(fix, stack, catalog)):
                    raise ConflictError(
                        f"cannot revert {', '.join(gone)} and keep {fix.name}",
                        str(misfit),
                        f"Nothing was changed. Revert {fix.name} with it.",
                    ) from None
                fix, stack = refitted, _with_fix(stack, refitted)
            kept.append(fix)
        if not gone and not self.reinstalled:
            return [], None
        return gone, self._rewrite(tuple(kept), stack.changes)

    def reversing(self, catalog: Catalog, names: set[str]) -> tuple[list[str], Rewrite | None]:
        """Take off patches that no journal covers, by reversing them."""
        if self.journal.fixes:
            raise ConflictError("this torch has a journal", "Run `torch-overlay revert` first.")
        found_on = self._planned_on(self.originals, catalog, [])
        if found_on.outdated:
            files = set(patch_stack.peel(self.originals, catalog)[0].changes)
            files.update(*(self._files_of(s.fix, self.originals) for s in found_on.outdated))
            found_on.refuse_outdated(self.target.version, sorted(files))
        going = Catalog(tuple(catalog.with_dependants(names)))
        peeled, found = patch_stack.peel(self.originals, going, beside=catalog)
        _refuse_remnants(peeled, catalog, going.fixes)
        rewrite = replace(self._rewrite((), peeled.changes), journaled=False)
        return list(dict.fromkeys(name for name, _ in reversed(found))), rewrite if found else None

    def _planned_on(self, tree: Tree, catalog: Catalog, chosen: Sequence[Fix]) -> Plan:
        superseded = wheel_fixes.superseded(self._from_the_wheel, tree, catalog)
        return plan.make(tree, catalog, chosen, superseded=superseded)

    def _files_of(self, fix: Fix, tree: Tree) -> list[str]:
        """Those that an outdated revision of the fix has changed."""
        listed = [
            p for entry in self._from_the_wheel if entry.name == fix.name for p in entry.files
        ]
        return listed or revisions.files_of(fix.name, tree)

    @cached_property
    def _from_the_wheel(self) -> list[wheel_fixes.Carried]:
        return wheel_fixes.installed_in(self.target.root)

    @cached_property
    def _stored(self) -> dict[str, Fix]:
        return {fix.name: fix for fix in self.journal.fixes}

    def _withdrawn(self, catalog: Catalog) -> list[str]:
        """The withdrawn fixes that are on."""
        ours = (fix.name for fix in self.journal.fixes if not fix.own)
        return list(filter(catalog.is_withdrawn, ours))

    def _beside_the_journal(self, status: Status, whole: Plan, changes_files: bool) -> Status:
        """The state of a fix that is on, given its state on the originals."""
        stored = self._stored[status.fix.name]
        if status.state in (State.UPSTREAM, State.NOT_APPLICABLE):
            detail = f"outdated: its new revision is {status.state.value} on this torch"
            return replace(status, state=State.WITHDRAWN, detail=detail, outdated=True)
        if status.state is State.CONFLICT:
            command = f"`torch-overlay revert {stored.name}`"
            detail = f"{status.detail}; {command} takes off what is on"
            remedy = status.remedy or f"Run {command} first, and then leave it out with --exclude."
            return replace(status, detail=detail, remedy=remedy)
        if status.state is not State.NEEDED:
            return status
        steps = [step for step in whole.steps if step.fix.name == stored.name]
        is_revised = changes_files and _is_revised(stored, steps, self.originals)
        if stored.paths & self.touched:
            detail = f"{'outdated, and ' * is_revised}files were restored"
            return replace(status, detail=detail, outdated=is_revised)
        if is_revised:
            return replace(status, detail="outdated: another revision is applied", outdated=True)
        return replace(status, state=State.APPLIED)

    def _as_edited(self, catalog: Catalog, chosen: Sequence[Fix]) -> Plan:
        """The originals no longer say what the tree is, so its content must."""
        planned = self._planned_on(self.target.tree, catalog, chosen)
        seen = {status.fix.name for status in planned.outdated}
        unseen = [plan.as_outdated(n, catalog) for n in self._withdrawn(catalog) if n not in seen]
        statuses = tuple(map(self._if_edited, planned.statuses))
        return replace(planned, statuses=statuses, unchosen=(*planned.unchosen, *unseen))

    def _if_edited(self, status: Status) -> Status:
        """A probe cannot tell our own patch, once edited, from upstream's fix. The journal can."""
        is_unclear = status.state not in (State.APPLIED, State.NEEDED) or status.edited
        if status.fix.name not in self._stored or status.outdated or not is_unclear:
            return status
        detail = "its lines were edited since `apply`, or are of another revision"
        return replace(status, state=State.CONFLICT, detail=detail, edited=True)

    def _from_originals(self, catalog: Catalog, chosen: Sequence[Fix]) -> Plan:
        """Plan the chosen fixes together with those that are on, the withdrawn ones apart.

        Ours go to today's revision. A user's own keeps its revision unless it is chosen.
        """
        gone = self._withdrawn(catalog)
        stored = [fix for fix in self.known_fixes(catalog) if fix.name not in gone]
        names = {fix.name for fix in (*stored, *chosen)}
        latest = _revisions(catalog, stored, renewed=catalog.with_prerequisites(chosen))
        whole = self._planned_without(gone, latest, names)
        is_stuck = any(status.state is State.CONFLICT for status in whole.statuses)
        if is_stuck and any(fix.own and fix.name in self._stored for fix in catalog.fixes):
            # A new revision of a prerequisite may need new revisions of what is built on it.
            latest = _revisions(catalog, stored, renewed=catalog.fixes)
            return self._planned_without(gone, latest, names)
        return whole

    def _planned_without(self, gone: list[str], fixes: dict[str, Fix], names: set[str]) -> Plan:
        """The named fixes on the originals. One that requires a withdrawn fix is a conflict."""
        blocked = {name: _on_withdrawn(fixes[name], gone) for name in names}
        freed = []
        for fix in fixes.values():
            requires = tuple(name for name in fix.requires if name not in gone)
            freed.append(replace(fix, requires=requires))
        merged = Catalog.of(freed)
        wanted = [fix for fix in merged.fixes if fix.name in names]
        whole = self._planned_on(self.originals, merged, wanted)
        statuses = tuple(blocked.get(status.fix.name) or status for status in whole.statuses)
        return replace(whole, statuses=statuses)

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
                "Nothing was changed. Undo the edit or reinstall torch: "
                "see docs/guide/conflicts.md.",
            )


@contextmanager
def reading(target: Interpreter) -> Iterator[Installed]:
    while True:
        with locked(target.root, shared=True):
            if not transaction.is_interrupted(target.root):
                yield as_it_is(target)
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
        yield as_it_is(target)


def _refuse_remnants(peeled: Tree, catalog: Catalog, going: Sequence[Fix]) -> None:
    """Reversing is exact, or it does nothing."""
    left = []
    for status in plan.make(peeled, catalog, going).statuses:
        is_in_part = status.state is State.CONFLICT and status.edited
        if status.fix in going and (is_in_part or status.state is State.APPLIED):
            left.append(status)
    if left:
        paths = {path for status in left for variant in status.variants for path in variant.paths}
        raise ConflictError(
            f"cannot take off exactly: {', '.join(status.fix.name for status in left)}",
            *(f"lines would remain in {path}" for path in sorted(paths) if peeled.read(path)),
            "Nothing was changed. The patches were edited, or the lines around them. "
            "Reinstall torch, or keep those fixes with --exclude.",
        )


def _with_fix(stack: patch_stack.PatchStack, stored: Fix) -> patch_stack.PatchStack:
    """Raises `Misfit`."""
    stack = stack.copy()
    for index, (variant,) in enumerate(stored.series):
        stack.push((stored.name, index), variant)
    return stack


def _refitted(stored: Fix, tree: Tree, catalog: Catalog) -> Fix | None:
    """The fix with the catalog's variants for the tree, if it goes on there with no other fix."""
    if stored.name not in catalog.names or catalog.get(stored.name).own != stored.own:
        return None
    planned = plan.make(tree, catalog, [catalog.get(stored.name)])
    return _as_planned(planned)[0] if planned.names == [stored.name] else None


def _as_planned(planned: Plan) -> tuple[Fix, ...]:
    """Each fix that goes on, with just the variants that do."""
    fixes: dict[str, Fix] = {}
    for step in planned.steps:
        fix = fixes.get(step.fix.name) or replace(step.fix, series=())
        fixes[fix.name] = replace(fix, series=(*fix.series, (step.variant,)))
    return tuple(fixes.values())


def _revisions(catalog: Catalog, stored: Sequence[Fix], renewed: Sequence[Fix]) -> dict[str, Fix]:
    """Every fix by name. A user's own that is on keeps its revision, unless it is renewed."""
    latest = {fix.name: fix for fix in catalog.fixes}
    for fix in stored:  # the journal holds no description
        described = latest.get(fix.name, fix)
        latest[fix.name] = replace(fix, changes=described.changes, area=described.area)
    # Without its folder, a user's fix is not replaced by the one of ours that it stood in for.
    theirs = {fix.name for fix in stored if fix.own}
    for fix in catalog.fixes:
        is_taken = fix in renewed if fix.own else fix.name not in theirs
        if is_taken:
            latest[fix.name] = fix
    return latest


def _on_withdrawn(fix: Fix, gone: Sequence[str]) -> Status | None:
    """A user's fix may call what it requires, so that cannot be taken from under it."""
    for name in fix.requires:
        if name in gone:
            reason = withdrawn.REASONS[name].rstrip(".")
            detail = f"{fix.name} requires {name}, which is withdrawn. {reason}"
            remedy = (
                f"Take {name} out of `requires` in the fix.toml of {fix.name}, and pass its folder "
                f"with --patches. Or go without it: `torch-overlay revert {fix.name}`."
            )
            return Status(fix, State.CONFLICT, detail=detail, remedy=remedy)
    return None


def _is_revised(stored: Fix, steps: Sequence[Step], originals: Tree) -> bool:
    """Whether the steps do anything else than the patches that are on."""
    if len(steps) != len(stored.series):
        return True
    for (old,), step in zip(stored.series, steps, strict=True):
        same_edits = detection.substance(old.diffs) == detection.substance(step.variant.diffs)
        is_same = same_edits and _surroundings(old) == _surroundings(step.variant)
        if not is_same and not _lands_alike(old, step, originals):
            return True
    return False


def _surroundings(variant: Variant) -> set[tuple[bytes, ...]]:
    return {hunk.lines for diff in variant.diffs for hunk in diff.hunks if hunk.scope != IMPORTS}


def _lands_alike(old: Variant, step: Step, originals: Tree) -> bool:
    """The same change may have other neighbours, or be cut into other hunks."""
    before = ChangedTree(originals, step.before)
    try:
        return patch_stack.stacked(before, [(step.key, old)]).changes == step.after
    except Misfit:
        return False


def _ties(fixes: Sequence[Fix]) -> dict[str, object]:
    return {fix.name: (fix.requires, fix.own) for fix in fixes}


def as_it_is(target: Interpreter) -> Installed:
    """Takes no lock and settles nothing."""
    stored = journal.load(target.root)
    if stored is None:
        return Installed(target, Journal(build_of(target.root)), reinstalled=False)
    survey = Survey(target.root, stored)
    return Installed(target, survey.remains, reinstalled=survey.is_void)
