"""The planner: a pure function from a tree and a catalog to states and new bytes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

from torch_overlay.errors import ConflictError
from torch_overlay.patchset import diffs, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import FileDiff, Misfit
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning.trees import (
    ChangedTree,
    Changes,
    RememberedTree,
    Tree,
    changes_between,
    version_of,
)

# With this share of a patch's own lines, a tree holds an edited copy of it, not upstream's fix.
_EDITED_COPY = 0.6
_WAY_OUT = "Leave it out by naming the other fixes, or see docs/conflicts.md."


class State(str, Enum):
    NEEDED = "needed"
    APPLIED = "applied"
    UPSTREAM = "upstream"
    NOT_APPLICABLE = "not-applicable"
    CONFLICT = "conflict"


@dataclass(frozen=True)
class Status:
    fix: Fix
    state: State
    variant: Variant | None = None  # the one that is there or fits; in a conflict, the nearest
    detail: str = ""
    edited: bool = False  # a conflict because the tree holds our patch with some lines changed

    def as_json(self) -> dict[str, Any]:
        entry = {"name": self.fix.name, "state": self.state.value}
        return entry | ({"detail": self.detail} if self.detail else {})


@dataclass(frozen=True)
class Step:
    """One fix going on: what a commit or an exported patch holds."""

    fix: Fix
    variant: Variant
    before: Changes
    after: Changes


@dataclass(frozen=True)
class Plan:
    statuses: tuple[Status, ...]  # of the chosen fixes and their prerequisites, before any step
    steps: tuple[Step, ...]

    @property
    def changes(self) -> dict[str, bytes | None]:
        return {path: content for step in self.steps for path, content in step.after.items()}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step.fix.name for step in self.steps))

    def refuse_conflicts(self, version: str, way_out: str = _WAY_OUT) -> None:
        if conflicts := [status for status in self.statuses if status.state is State.CONFLICT]:
            names = ", ".join(status.fix.name for status in conflicts)
            raise ConflictError(
                f"cannot apply {names} to torch {version}",
                *dict.fromkeys(status.detail for status in conflicts),
                f"Nothing was changed. {way_out}",
            )


def patch(tree: Tree, file_diffs: Iterable[FileDiff]) -> dict[str, bytes | None]:
    return {diff.path: diffs.apply(diff, tree.read(diff.path)) for diff in file_diffs}


def unpatch(tree: Tree, variant: Variant) -> dict[str, bytes | None]:
    return patch(tree, (diff.reversed() for diff in variant.diffs))


def peel(tree: Tree, catalog: Catalog) -> tuple[ChangedTree, dict[str, Variant]]:
    """The tree without those of our patches that come off exactly, and which they were."""
    changes: dict[str, bytes | None] = {}
    bare = ChangedTree(tree, changes)
    found: dict[str, Variant] = {}
    version = version_of(tree)
    while True:
        count = len(found)
        for fix in reversed(catalog.fixes):
            for variant in () if fix.name in found else _surest_first(preferred(fix, version)):
                try:
                    changes.update(unpatch(bare, variant))
                except Misfit:
                    continue
                found[fix.name] = variant
                break
        if len(found) == count:  # one that came off may have uncovered another
            return bare, found


def make(tree: Tree, catalog: Catalog, chosen: Sequence[Fix] | None = None) -> Plan:
    """Plan the chosen fixes (by default all) and their prerequisites on top of the tree."""
    tree = RememberedTree(tree)
    bare, applied = peel(tree, catalog)
    version = version_of(tree)
    changes: dict[str, bytes | None] = {}
    growing = ChangedTree(tree, changes)
    statuses: dict[str, Status] = {}
    steps = []
    for fix in catalog.with_prerequisites(catalog.fixes if chosen is None else chosen):
        variants = preferred(fix, version)
        if fix.name in applied:
            status = Status(fix, State.APPLIED, applied[fix.name])
        else:
            status = _without_patching(fix, variants, bare, catalog) or _fit(
                fix, variants, growing, [statuses[name] for name in fix.requires]
            )
        if status.state is State.NEEDED and status.variant:
            after = patch(growing, status.variant.diffs)
            steps.append(Step(fix, status.variant, {p: growing.read(p) for p in after}, after))
            changes.update(after)
        statuses[fix.name] = status
    return Plan(tuple(statuses.values()), tuple(steps))


def view(tree: Tree, bare: ChangedTree, plan: Plan) -> dict[str, bytes | None]:
    """What turns `tree` into `bare` with a plan for `bare` on top."""
    return changes_between(tree, ChangedTree(bare, plan.changes), {*bare.changes, *plan.changes})


def preferred(fix: Fix, version: str) -> list[Variant]:
    """The variants, with the one that was written for this version first."""
    number = (*versions.numbers(version), 0, 0, 0)[:3]
    older = [v for v in fix.variants if versions.numbers(v.name) <= number]
    return older[::-1] + [variant for variant in fix.variants if variant not in older]


def fitting(tree: Tree, variants: Sequence[Variant]) -> Variant | None:
    """The variant to put on the tree, if any fits."""
    for variant in _surest_first(variants):
        with suppress(Misfit):
            patch(tree, variant.diffs)
            return variant
    return None


def _surest_first(variants: Sequence[Variant]) -> list[Variant]:
    """The more of the tree that a variant matches, the surer it is meant for that tree."""
    return sorted(variants, key=lambda variant: -variant.lines_matched)


def _without_patching(
    fix: Fix, variants: list[Variant], bare: Tree, catalog: Catalog
) -> Status | None:
    """The state, where what the tree already holds settles it."""
    shares = [_share_of_own_lines(bare, variant) for variant in variants]
    for variant, share in zip(variants, shares, strict=True):
        if share == 1 and _merged(bare, variant):
            return Status(fix, State.APPLIED, variant, "merged with local changes")
    for variant, share in zip(variants, shares, strict=True):
        if share >= _EDITED_COPY and not fitting(bare, variants):
            if _lines_of_another_fix(bare, fix, catalog):
                break
            where = _misfit(bare, (diff.reversed() for diff in variant.diffs))
            why = "most of the patch is there: it was edited, or is another revision"
            return Status(fix, State.CONFLICT, variant, f"{where} ({why})", edited=True)
    if fix.feature and not any(probe.matches(bare) for probe in fix.feature):
        return Status(fix, State.NOT_APPLICABLE)
    if any(probe.matches(bare) for probe in fix.fixed):
        return Status(fix, State.UPSTREAM)
    return None


def _fit(fix: Fix, variants: list[Variant], tree: Tree, prerequisites: list[Status]) -> Status:
    for status in prerequisites:
        if status.state is State.CONFLICT:
            return Status(fix, State.CONFLICT, variants[0] if variants else None, status.detail)
    if found := fitting(tree, variants):
        return Status(fix, State.NEEDED, found)
    if not variants:
        return Status(fix, State.CONFLICT, None, f"{fix.name} has no patch file")
    # The variant for this release explains best, unless its files are not even there.
    there = (v for v in variants if all(d.creates or tree.read(d.path) for d in v.diffs))
    nearest = next(there, variants[0])
    return Status(fix, State.CONFLICT, nearest, _misfit(tree, nearest.diffs))


def _misfit(tree: Tree, file_diffs: Iterable[FileDiff]) -> str:
    """Why the diffs do not fit; empty if they do."""
    try:
        patch(tree, file_diffs)
    except Misfit as misfit:
        return str(misfit)
    return ""


def _text(tree: Tree, path: str) -> bytes:
    return (tree.read(path) or b"").replace(b"\r\n", b"\n")


def _merged(tree: Tree, variant: Variant) -> bool:
    """Whether every change of the patch is there, though the lines around it have drifted."""
    for diff in variant.diffs:
        text, at = b"\n" + _text(tree, diff.path), 0
        for run in diffs.added_runs(diff.hunks):
            at = text.find(b"\n" + run, at)
            if at < 0:
                return False
            at += len(run)
        if any(h.before and h.before not in h.after and h.before in text for h in diff.hunks):
            return False
    return True


def _share_of_own_lines(tree: Tree, variant: Variant) -> float:
    """How much of what only this patch would have written is in the tree."""
    total = sum(len(diff.own_lines) for diff in variant.diffs)
    found = sum(len(d.own_lines & _stripped_lines(tree.read(d.path))) for d in variant.diffs)
    return found / total if total else 0


def _lines_of_another_fix(tree: Tree, fix: Fix, catalog: Catalog) -> bool:
    """Where upstream has a fix, one that builds on it may bring some of the same lines."""
    dependants = (other for other in catalog.fixes if fix.name in other.requires)
    return any(probe.matches(tree) for probe in fix.fixed) and any(
        _share_of_own_lines(tree, theirs) >= _EDITED_COPY
        and any(a.own_lines & b.own_lines for a in theirs.diffs for b in ours.diffs)
        for other in dependants
        for theirs in other.variants
        for ours in fix.variants
    )


@lru_cache(maxsize=64)
def _stripped_lines(content: bytes | None) -> frozenset[bytes]:
    return frozenset(map(bytes.strip, (content or b"").split(b"\n")))
