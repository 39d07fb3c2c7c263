"""The planner: a pure function from a tree and a catalog to states and new bytes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import withdrawn
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import (
    code,
    detection,
    disabled_lines,
    faulty_code,
    members,
    needs,
    revisions,
)
from torch_overlay.planning.file_patcher import Misfit, plain
from torch_overlay.planning.names import left_over
from torch_overlay.planning.patch_stack import Key, PatchStack, peel, preferred, stacked
from torch_overlay.planning.remnants import Remnants
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import (
    ChangedTree,
    Changes,
    RememberedTree,
    Tree,
    changes_between,
    version_of,
)

FROM_COMMIT = "commit"  # the name of a variant that is a branch's own commit of the patch

_WAY_OUT = "Leave it out with --exclude, or see docs/guide/conflicts.md."
_MERGED = "merged with local changes"
_EARLIER = "outdated: an earlier revision is applied"
_IN_PART = "part of the patch is there: it was edited, or is another revision"


_Found = Mapping[int, tuple[Variant, str]]  # a fix's patches that are on, and how that is known


class State(str, Enum):
    NEEDED = "needed"
    APPLIED = "applied"
    UPSTREAM = "upstream"
    NOT_APPLICABLE = "not-applicable"
    CONFLICT = "conflict"
    WITHDRAWN = "withdrawn"  # it is on, and `apply` takes it off


@dataclass(frozen=True)
class Status:
    fix: Fix
    state: State
    # One for each patch: the variant that is there or fits. A conflict ends in the nearest one.
    variants: tuple[Variant, ...] = ()
    detail: str = ""
    edited: bool = False  # some of the patch's edits are there to the letter, and some are not
    rivals: tuple[str, ...] = ()  # in a conflict, the fixes that change the same lines
    outdated: bool = False  # it is on in a revision that has been replaced or withdrawn
    immovable: bool = False  # it is outdated, and no journal says how to take it off
    remedy: str = ""  # for a conflict that leaving the fix out would not end

    @property
    def is_wanting(self) -> bool:
        """Whether a check of the torch fails on it."""
        return self.state in (State.NEEDED, State.CONFLICT, State.WITHDRAWN)

    def as_json(self) -> dict[str, Any]:
        entry = {"name": self.fix.name, "state": self.state.value, "safe": self.fix.is_safe}
        entry |= {"area": self.fix.area, "silent": self.fix.silent}
        entry |= {"outdated": True} if self.outdated else {}
        return entry | ({"detail": self.detail} if self.detail else {})


@dataclass(frozen=True)
class Step:
    """One patch going on: what a commit or an exported file holds."""

    fix: Fix
    index: int  # in the fix's series
    variant: Variant
    before: Changes
    after: Changes

    @property
    def key(self) -> Key:
        return self.fix.name, self.index


@dataclass(frozen=True)
class Plan:
    statuses: tuple[Status, ...]  # of the chosen fixes and their prerequisites, before any step
    steps: tuple[Step, ...]
    # Of a series in conflict, the patches before the one that does not fit.
    held_back: tuple[Step, ...] = ()
    # Of the fixes that were not chosen, those that are on and either opt-in or outdated.
    unchosen: tuple[Status, ...] = ()

    @property
    def outdated(self) -> list[Status]:
        return [status for status in (*self.statuses, *self.unchosen) if status.outdated]

    def to_report(self, *, by_name: bool) -> tuple[Status, ...]:
        """Someone who named fixes hears of another only if it is outdated."""
        return (*self.statuses, *(s for s in self.unchosen if s.outdated or not by_name))

    @property
    def changes(self) -> dict[str, bytes | None]:
        return {path: content for step in self.steps for path, content in step.after.items()}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step.fix.name for step in self.steps))

    def refuse_outdated(self, version: str, files: Sequence[str] = ()) -> None:
        """Only a journal can take off a patch that the catalog no longer has."""
        if stuck := [status for status in self.outdated if status.immovable]:
            raise ConflictError(
                f"torch {version} has fixes of an earlier torch-overlay",
                *(f"{status.fix.name}: {status.detail}" for status in stuck),
                *(f"patched: {path}" for path in files),
                "Nothing was changed. `apply` replaces them in an install that it patched, unless "
                "its files were edited. Otherwise undo them with git or start from a stock torch: "
                "see docs/guide/conflicts.md.",
            )

    def refuse_conflicts(self, version: str, way_out: str = _WAY_OUT) -> None:
        self.refuse_outdated(version)
        if conflicts := [status for status in self.statuses if status.state is State.CONFLICT]:
            names = ", ".join(status.fix.name for status in conflicts)
            ways_out = dict.fromkeys(status.remedy or way_out for status in conflicts)
            raise ConflictError(
                f"cannot apply {names} to torch {version}",
                *dict.fromkeys(status.detail for status in conflicts),
                f"Nothing was changed. {' '.join(ways_out)}",
            )
        refuse_invalid_python(self.steps, f"torch {version}")


def refuse_invalid_python(steps: Sequence[Step], target: str) -> None:
    for path in sorted({path for step in steps for path in step.after if path.endswith(".py")}):
        own = [step for step in steps if path in step.after]
        error = code.syntax_error(own[-1].after[path] or b"")
        # A file that this Python could not read before is written for a later one.
        if error and not code.syntax_error(own[0].before.get(path) or b""):
            culprit = next(step for step in own if code.syntax_error(step.after[path] or b""))
            raise ConflictError(
                f"cannot apply {culprit.fix.name} to {target}",
                f"It would leave {path} as invalid Python: {error}",
                "Nothing was changed. Mend the patch, or leave it out with --exclude.",
            )


def make(
    tree: Tree,
    catalog: Catalog,
    chosen: Sequence[Fix] | None = None,
    vouched: Mapping[Key, str] | None = None,
    superseded: Collection[str] = (),
) -> Plan:
    """Plan the chosen fixes (by default all) and their prerequisites on top of the tree.

    `vouched` names patches that are known to be there in some form, each with how that is known.
    `superseded` names fixes that a record shows to be there in an earlier revision.
    """
    planner = _Planner(RememberedTree(tree), catalog, vouched or {}, superseded)
    for fix in catalog.with_prerequisites(catalog.fixes if chosen is None else chosen):
        planner.statuses[fix.name] = planner.add(fix)
    statuses, steps = tuple(planner.statuses.values()), tuple(planner.steps)
    return Plan(statuses, steps, tuple(planner.held_back), tuple(planner.unchosen()))


def as_outdated(name: str, catalog: Catalog) -> Status:
    """For a fix of an earlier torch-overlay that is on, and that cannot be taken off."""
    if catalog.is_withdrawn(name):
        detail = f"outdated: withdrawn, and still on. {withdrawn.REASONS[name]}"
        return Status(Fix(name), State.CONFLICT, detail=detail, outdated=True, immovable=True)
    return Status(catalog.get(name), State.NEEDED, detail=_EARLIER, outdated=True, immovable=True)


def view(tree: Tree, bare: ChangedTree, plan: Plan) -> dict[str, bytes | None]:
    """What turns `tree` into `bare` with a plan for `bare` on top."""
    return changes_between(tree, ChangedTree(bare, plan.changes), {*bare.changes, *plan.changes})


class _Planner:
    def __init__(
        self, tree: Tree, catalog: Catalog, vouched: Mapping[Key, str], superseded: Collection[str]
    ) -> None:
        self.catalog, self.vouched, self.version = catalog, vouched, version_of(tree)
        self.bare, self.applied = peel(tree, catalog)
        self.stack = PatchStack(tree, dict(self.applied), bare=self.bare)
        self.remnants = Remnants(self.bare, catalog)
        seen = revisions.outdated(tree, self.bare, catalog)
        self.outdated = list(dict.fromkeys([*seen, *superseded]))
        self.statuses: dict[str, Status] = {}
        self.steps: list[Step] = []
        self.held_back: list[Step] = []

    def unchosen(self) -> Iterator[Status]:
        for name in self.outdated:
            if name not in self.statuses:
                yield as_outdated(name, self.catalog)
        for fix in self.catalog.fixes:
            if fix.is_safe or fix.name in self.statuses or fix.name in self.outdated:
                continue
            there = [self._there((fix.name, n), list(p)) for n, p in enumerate(fix.series)]
            if there and all(there):
                yield Status(fix, State.APPLIED)

    def add(self, fix: Fix) -> Status:
        """Whatever speaks for a fix being there, its lines must be able to run."""
        patches = [preferred(patch, self.version) for patch in fix.series]
        status = self._by_its_lines(fix, patches)
        if status.state not in (State.APPLIED, State.UPSTREAM):
            return status
        variants = status.variants or tuple(patch[0] for patch in patches)
        if lack := self._lack(fix, variants, self.stack.base) or self._unproven(fix, variants):
            comes_off = all((fix.name, n) in self.applied for n in range(len(patches)))
            return Status(fix, State.CONFLICT, variants, lack, edited=not comes_off)
        return status

    def _lack(self, fix: Fix, variants: Sequence[Variant], patched: Tree) -> str:
        """What the fix's lines use, and that tree does not have."""
        below = {self.statuses[name].state for name in fix.requires}
        is_proven = not fix.own and State.NOT_APPLICABLE not in below  # on a stock file
        for diff in (diff for variant in variants for diff in variant.diffs):
            if not diff.path.endswith(".py") or is_stock(patched.read(diff.path)):
                continue
            if lack := needs.lost_import(patched, diff):
                return lack
            if lack := members.lost(patched, self.bare, diff, self.version):
                return lack
            if is_proven and is_stock(self.bare.read(diff.path)):
                continue  # parsing every file would double the time of `status`
            if lack := needs.lost_name(patched, diff, is_known=not fix.own):
                return lack
            if is_stock(self.bare.read(diff.path)):
                continue
            if lack := needs.taken_name(patched, diff):
                return lack
            # Only our own patches are known to share no local with the stock function.
            if not fix.own and (lack := needs.shared_local(patched, diff)):
                return lack
        return ""

    def _unproven(self, fix: Fix, variants: Sequence[Variant]) -> str:
        """What is wrong with lines that only history vouches for, be the rest of the file stock."""
        committed = [v for patch in fix.series for v in patch if v.name == FROM_COMMIT]
        vouched = [v for n, v in enumerate(variants) if (fix.name, n) in self.vouched]
        tree = self.stack.base
        for diff in (diff for variant in (*committed, *vouched) for diff in variant.diffs):
            if not diff.path.endswith(".py") or is_stock(tree.read(diff.path)):
                continue
            lack = needs.lost_name(tree, diff, is_known=not fix.own)
            lack = lack or members.lost(tree, tree, diff, self.version)
            if fault := lack or needs.doubled_name(tree, diff):
                return fault
        return ""

    def _by_its_lines(self, fix: Fix, patches: list[list[Variant]]) -> Status:
        if disabled := self._disabled(fix, patches):
            return disabled
        if fix.name in self.outdated:
            return as_outdated(fix.name, self.catalog)
        there = {n: self._there((fix.name, n), patch) for n, patch in enumerate(patches)}
        on = {n: found for n, found in there.items() if found}
        self.stack.on |= {(fix.name, n): variant for n, (variant, _) in on.items()}
        if carried := self._carried_over(fix, patches, on):
            return carried
        if self._has_stray_words(fix, patches, on):
            return self._altered(fix, patches, on)
        if on and len(on) == len(patches):
            variants, details = zip(*on.values(), strict=True)
            if problem := self._left_over(fix, variants):
                return Status(fix, State.CONFLICT, variants, f"{problem} ({_IN_PART})", edited=True)
            return Status(fix, State.APPLIED, variants, max(details))
        if not on and (probed := self._probed(fix)):
            # See Note [Whole or not at all].
            if self.remnants.is_half_made(fix):
                return self._altered(fix, patches, on)
            is_edited = probed is State.UPSTREAM and self.remnants.has_part_of(fix)
            if doubt := self._doubt_of(fix, probed):
                nearest = self.remnants.nearest(patches[0])
                return Status(fix, State.CONFLICT, (nearest,), doubt, edited=is_edited)
            return Status(fix, probed, edited=is_edited)
        if not patches:
            return Status(fix, State.CONFLICT, (), f"{fix.name} has no patch file")
        for status in map(self.statuses.__getitem__, fix.requires):
            if status.state is State.CONFLICT or status.immovable:
                return Status(fix, State.CONFLICT, (patches[0][0],), status.detail)
        return self._put_on(fix, patches, {n: variant for n, (variant, _) in on.items()})

    def _disabled(self, fix: Fix, patches: list[list[Variant]]) -> Status | None:
        """A probe, or a match in any layout, would take such a patch for whole."""
        earlier: list[Variant] = []
        for index, variants in enumerate(patches):
            key = fix.name, index
            if key not in self.vouched and (found := disabled_lines.first_in(self.bare, variants)):
                variant, where = found
                detail = f"{where} ({_IN_PART})"
                return Status(fix, State.CONFLICT, (*earlier, variant), detail, edited=True)
            earlier.append(self.applied.get(key, variants[0]))
        return None

    def _carried_over(self, fix: Fix, patches: list[list[Variant]], on: _Found) -> Status | None:
        """No other variant may go on top of one that was written for another release."""
        for index, variants in enumerate(patches):
            if index not in on and (found := self.remnants.of_another_release(variants)):
                there, meant = found
                detail = (
                    f"{there.diffs[0].path}: it has the patch for torch {there.name}, and needs "
                    f"that for {meant.name}. On a branch, run `backport --refresh`"
                )
                earlier = (on[n][0] if n in on else patches[n][0] for n in range(index))
                return Status(fix, State.CONFLICT, (*earlier, meant), detail, edited=True)
        return None

    def _has_stray_words(self, fix: Fix, patches: list[list[Variant]], on: _Found) -> bool:
        """Whether the tree has comments of the fix's that no whole patch of it accounts for."""
        unvouched = (p for n, p in enumerate(patches) if (fix.name, n) not in self.vouched)
        words = self.remnants.our_words(fix, [variant for patch in unvouched for variant in patch])
        return bool(words.difference(*(detection.comments_of(v) for v, _ in on.values())))

    def _left_over(self, fix: Fix, variants: Sequence[Variant]) -> str:
        """On the tree as it is, since another fix may be what uses the import."""
        unvouched = (v for n, v in enumerate(variants) if (fix.name, n) not in self.vouched)
        for diff in (diff for variant in unvouched for diff in variant.diffs):
            if name := left_over(diff, plain(self.stack.base.read(diff.path) or b"")):
                return f"{diff.path}: the patch drops the import of `{name}`, and the file has it"
        return ""

    def _probed(self, fix: Fix) -> State | None:
        if fix.feature and not detection.any_matches(fix.feature, self.bare):
            return State.NOT_APPLICABLE
        return State.UPSTREAM if detection.any_matches(fix.fixed, self.bare) else None

    def _doubt_of(self, fix: Fix, probed: State) -> str:
        """See Note [A probe has not the last word]."""
        if probed is State.NOT_APPLICABLE:
            return faulty_code.doubt_of_absence(self.bare, fix)
        doubt = faulty_code.doubt_of_cure(self.bare, fix)
        if not doubt or self.remnants.in_any_layout(fix):
            return ""
        return "" if fix.series and self.remnants.has_code_for_its_version(fix) else doubt

    def _there(self, key: Key, variants: list[Variant]) -> tuple[Variant, str] | None:
        if key in self.applied:
            return self.applied[key], ""
        if key in self.vouched:
            return variants[0], self.vouched[key]
        merged = self.remnants.with_every_line(variants)
        return (merged, _MERGED) if merged else None

    def _altered(self, fix: Fix, patches: list[list[Variant]], on: _Found) -> Status:
        """For a fix of which the tree has our own lines, but not all of them to the letter."""
        whole = self.remnants.in_any_layout(fix)
        is_whole = bool(whole) and all(detection.has_hunks_of(self.bare, v) for v in whole)
        as_found = {n: (variant, "") for n, variant in enumerate(whole)}
        if is_whole and not self._has_stray_words(fix, patches, as_found):
            return Status(fix, State.APPLIED, tuple(whole), _MERGED, edited=True)
        index = next((n for n in range(len(patches)) if n not in on), 0)
        nearest = self.remnants.nearest(patches[index])
        detail = f"{self.remnants.fault_of(nearest, patches[index])} ({_IN_PART})"
        earlier = (self.stack.on[fix.name, n] for n in range(index))
        return Status(fix, State.CONFLICT, (*earlier, nearest), detail, edited=True)

    def _put_on(self, fix: Fix, patches: list[list[Variant]], on: dict[int, Variant]) -> Status:
        trial = self.stack.copy()
        steps: list[Step] = []
        chosen: list[Variant] = []
        for index, variants in enumerate(patches):
            variant = on.get(index) or trial.fitting(variants)
            if variant is None:
                status = self._misfit(fix, trial, variants, chosen)
                self.held_back += steps
                return status
            chosen.append(variant)
            if index not in on:
                before = {path: trial.read(path) for path in variant.paths}
                after = trial.push((fix.name, index), variant)
                steps.append(Step(fix, index, variant, before, after))
        if lack := self._lack(fix, chosen, trial):
            self.held_back += [step for step in steps if step.index < len(patches) - 1]
            return Status(fix, State.CONFLICT, tuple(chosen), lack)
        self.stack = trial
        self.steps += steps
        return Status(fix, State.NEEDED, tuple(chosen))

    def _misfit(
        self, fix: Fix, trial: PatchStack, variants: list[Variant], earlier: list[Variant]
    ) -> Status:
        if self.remnants.in_any_layout(fix) and not self.remnants.is_half_made(fix):
            return Status(fix, State.UPSTREAM, edited=self.remnants.has_part_of(fix))
        (nearest, detail), edited = trial.why_not(variants), False
        if rivals := self._rivals(fix, trial, variants):
            detail += f": {' and '.join(rivals)} changes the same lines"
        elif edited := not earlier and self.remnants.has_part_of(fix):
            if any(detection.has_lines_of(self.bare, variant) for variant in variants):
                detail = self.remnants.fault_of(nearest, variants)
            detail += f" ({_IN_PART})"
        return Status(fix, State.CONFLICT, (*earlier, nearest), detail, edited, tuple(rivals))

    def _rivals(self, fix: Fix, trial: PatchStack, variants: list[Variant]) -> list[str]:
        """The fixes that are on, each of which alone keeps this patch from fitting."""
        ours = {*self.applied, *(step.key for step in self.steps)}
        on = {key: v for key, v in trial.on.items() if key in ours or key[0] == fix.name}

        def fits_with(*others: Fix) -> bool:
            names = {f.name for f in self.catalog.with_prerequisites([fix, *others])}
            with suppress(Misfit):
                stack = stacked(self.bare, ((key, v) for key, v in on.items() if key[0] in names))
                return stack.fitting(variants) is not None
            return False

        near = {name for (name, _), variant in on.items() if variant.paths & fix.paths}
        if not near or not fits_with():
            return []
        rivals = [f for f in self.catalog.fixes if f.name in near and not fits_with(f)]
        return [f.name for f in rivals if not any(r.name in f.requires for r in rivals)]
