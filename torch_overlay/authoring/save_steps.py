"""`save`: from a work tree's commits to the fixes on every release."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torch_overlay.authoring import fix_files, fixups, ports, propagation, sources, workbench
from torch_overlay.authoring.fix_files import Stored
from torch_overlay.authoring.ports import MergedTree, Port, Snapshot
from torch_overlay.authoring.propagation import Revised, Unmerged
from torch_overlay.authoring.workbench import BenchCommit, Workbench
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import locations, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.patchset.versions import Span
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.system import atomic


@dataclass
class Saved:
    """What became of one fix."""

    old: Fix
    new: Stored | None = None  # None: its files already say this
    releases: list[str] = field(default_factory=list)  # those that it now serves
    notes: list[str] = field(default_factory=list)


def save(
    bench: Workbench,
    folders: Sequence[Path],
    *,
    into: str | None = None,
    only: Span | None = None,
    dry_run: bool = False,
) -> list[Saved]:
    """All or nothing. `only` limits the releases that a change is carried to."""
    catalog = catalogs.load(folders, may_be_empty=True)
    committed = bench.entries()
    commits = fixups.absorbed(bench, committed, into and catalog.get(into).name)
    _check(commits, catalog)
    saving = _Saving(bench, catalog, folders, only or Span(), dry_run)
    edited, opened = map(workbench.ports_in, (commits, bench.entries(workbench.OPENED)))
    saved = [
        saving.revise(fix, edited.get(fix.name), opened.get(fix.name))
        for fix in catalog.fixes
        if fix.name in edited or saving.changed.intersection(fix.requires)
    ]
    saving.note_collisions(saved)
    if not dry_run:
        for each in saved:
            if each.new:
                fix_files.write(each.old, each.new)
        if commits != committed:
            bench.write(commits)
        bench.mark_saved()
    return saved


def _check(commits: Sequence[BenchCommit], catalog: Catalog) -> None:
    for commit in commits:
        catalog.get(commit.fix)
        for path, content in commit.tree.changes.items():
            if problem := workbench.problem_with(path, content):
                raise OverlayError(
                    f"{path} in the commit of {commit.fix} {problem}", "Mend that, then save again."
                )


def _is_as_opened(edited: Port, opened: Port) -> bool:
    """The same lines, in the same places, though an earlier commit may have changed the base."""
    if edited.substance != opened.substance:
        return False
    try:
        return propagation.rebased(opened, edited.trees[0]).patches == edited.patches
    except Unmerged:
        return True


def _are_alike(made: dict[str, Port], served: dict[str, Port]) -> bool:
    if made.keys() != served.keys():
        return False
    for release, port in made.items():
        if port.substance != served[release].substance or port.patches != served[release].patches:
            return False
    return True


class _Saving:
    def __init__(
        self, bench: Workbench, catalog: Catalog, folders: Sequence[Path], only: Span, dry_run: bool
    ) -> None:
        self.bench, self.folders, self.only, self.dry_run = bench, folders, only, dry_run
        self.old = self.new = catalog
        self.changed: set[str] = set()  # the fixes whose result is new, on some release

    def revise(self, fix: Fix, edited: Port | None, opened: Port | None) -> Saved:
        here, saved = self.bench.release, Saved(fix)
        has_moved = bool(self.changed.intersection(fix.requires))
        is_served = ports.stored(fix, here, self.old) is not None
        if edited and opened and is_served and _is_as_opened(edited, opened):
            edited = None
        # A fix that was named is written again if `save` wrote it. That tidies files which were
        # edited by hand, takes up a changed fix.toml, and turns a woven patch into plain ones.
        is_to_tidy = fix.releases and fix.name in self.bench.named
        if not (edited or has_moved or is_to_tidy):
            return saved
        served, bases = self._served(fix, saved)
        if edited:
            made = self._changed(fix, edited, opened, served, bases, saved)
        else:
            made = self._rebased(fix, served, bases)
        if edited or has_moved:
            self.changed.add(fix.name)
        saved.releases = sorted(made, key=versions.numbers)
        saved.new = self._to_write(fix, made, served)
        if saved.new:
            self.new = Catalog.of([*self.new.fixes, saved.new.fix])
        return saved

    def note_collisions(self, saved: Iterable[Saved]) -> None:
        written = {each.old.name: each for each in saved if each.new}
        paths: set[str] = set()
        served: list[str] = []
        for name, each in written.items():
            paths |= self.new.get(name).paths
            served += each.releases
        near = [fix for fix in self.new.fixes if fix.paths & paths]
        found: dict[tuple[str, str], list[str]] = {}
        for release in versions.known(served):
            for colliding in self._collisions(near, release):
                for name in sorted(colliding & written.keys()):
                    if release in written[name].releases:
                        others = ", ".join(sorted(colliding - {name}))
                        found.setdefault((name, others), []).append(release)
        for (name, others), releases in found.items():
            written[name].notes.append(f"changes the same lines as {others} on {_listed(releases)}")

    def _collisions(self, fixes: Sequence[Fix], release: str) -> Iterator[set[str]]:
        for status in plan.make(Snapshot(release, {}), self.new, fixes).statuses:
            if status.state is State.CONFLICT and status.rivals:
                yield {status.fix.name, *status.rivals}

    def _to_write(self, fix: Fix, made: dict[str, Port], served: dict[str, Port]) -> Stored | None:
        """None if the fix's files already say this."""
        if not made:
            return None
        new = fix_files.stored(fix, made, self.new)
        if new.files == fix_files.present(fix):
            return None
        if not fix.releases and _are_alike(made, served):  # `save` did not write these files
            return None
        return replace(new, fix=replace(new.fix, folder=self._home(fix)))

    def _rebased(
        self, fix: Fix, served: dict[str, Port], bases: dict[str, Snapshot]
    ) -> dict[str, Port]:
        settle = partial(self._settle, fix)
        return {r: propagation.rebased(port, bases[r], settle) for r, port in served.items()}

    def _served(self, fix: Fix, saved: Saved) -> tuple[dict[str, Port], dict[str, Snapshot]]:
        """The fix as it is stored, and what it is now built on, for each release that wants it."""
        served, bases, unreachable = {}, {}, []
        named = {v.name for patch in fix.series for v in patch if v.name in versions.RELEASES}
        for release in versions.known([self.bench.release]):
            is_written = release in named or bool(fix.releases and release in fix.releases)
            try:
                sources.fetch(release)
            except OverlayError:
                if is_written:
                    raise
                unreachable.append(release)
                continue
            if not ports.is_wanted(fix, release) and release != self.bench.release:
                continue
            if port := ports.stored(fix, release, self.old):
                served[release] = port
            elif is_written and release != self.bench.release:
                raise ConflictError(
                    f"the patches of {fix.name} no longer fit their release {release}",
                    f"Nothing was written. Undo the last change to {fix.folder}, or to what it "
                    "requires. Or mend that release first, with `edit`.",
                )
            try:
                bases[release] = ports.base_of(fix, release, self.new)
            except ConflictError:
                if port or release == self.bench.release:
                    raise
        if unreachable:
            saved.notes.append(f"not ported to {_listed(unreachable)}: cannot fetch their sources")
        return served, bases

    def _changed(
        self,
        fix: Fix,
        edited: Port,
        opened: Port | None,
        served: dict[str, Port],
        bases: dict[str, Snapshot],
        saved: Saved,
    ) -> dict[str, Port]:
        here, settle = self.bench.release, partial(self._settle, fix)
        new = self._alone(fix, edited, bases[here])
        old = served.get(here, Port((bases[here],), (), ()))
        others = {r: port for r, port in served.items() if r != here}
        try:
            old = propagation.rebased(old, bases[here])
        except Unmerged:
            pass  # the commit resolves a conflict with a changed prerequisite: carry both as one
        else:
            others = self._rebased(fix, others, bases)
            if opened and old.messages:  # the store may have changed since the work tree was made
                with suppress(Unmerged):
                    since = Revised(propagation.rebased(opened, bases[here]), new)
                    new = propagation.carried(since, old, settle)
        made = others | {here: new}
        wanted = [r for r in bases if r in self.only and r != here]
        older = [r for r in wanted if versions.numbers(r) < versions.numbers(here)]
        refused: dict[str, str] = {}
        for onward in (older[::-1], wanted[len(older) :]):
            more, unported = propagation.spread(Revised(old, new), onward, others, bases, settle)
            made, refused = made | more, refused | unported
        if refused:
            saved.notes.append(f"not ported to {_listed(refused)}: `edit` one to see the conflict")
        return {
            r: Port((bases[r], *self._on(port, bases[r])), port.messages, port.authors)
            for r, port in made.items()
        }

    def _on(self, port: Port, base: Snapshot) -> list[Snapshot]:
        """The port's trees, on a base that has the prerequisites' own changes too."""
        own = {path for _, after in port.patches for path in after}
        return [base.with_changes({p: tree.read(p) for p in own}) for tree in port.trees[1:]]

    def _alone(self, fix: Fix, edited: Port, base: Snapshot) -> Port:
        """Without the unrelated fixes whose commits come first in the work tree."""
        try:
            return propagation.rebased(edited, base)
        except Unmerged as error:
            rivals = [
                other.name
                for other in self.new.fixes
                if other not in self.new.with_dependants([fix.name])
                and _merges(edited, replace(fix, requires=(*fix.requires, other.name)), self.new)
            ]
            raise ConflictError(
                f"{fix.name} changes lines of {error} that {[*rivals, 'another fix'][0]} wrote",
                "Nothing was written. Leave those lines alone, or name that fix in `requires`.",
            ) from None

    def _settle(self, fix: Fix, merged: MergedTree) -> Snapshot:
        """The user's resolution, if the conflicts folder has one for this very conflict."""
        if not merged.conflicts:
            return merged.tree
        release = merged.tree.release
        marked = {path: merged.tree.read(path) for path in merged.conflicts}
        mark = hashlib.sha256(repr(marked).encode()).hexdigest()[:6]
        folder = self.bench.git.folder / workbench.CONFLICTS / f"{release}-{fix.name}-{mark}"
        if not self.dry_run:
            atomic.write({folder / p: c for p, c in marked.items() if not (folder / p).exists()})
        now, problems = dict(marked), []
        for path in marked:
            if (folder / path).exists():
                now[path] = (folder / path).read_bytes()
            problem = workbench.problem_with(path, now[path])
            if problem:
                problems.append(f"{folder / path} {problem}")
        if problems:
            raise ConflictError(
                f"the change conflicts with {fix.name} on torch {release}",
                *(marked if self.dry_run else problems),
                "No fix was written. Resolve it in that file and save again, "
                "or leave that release as it is with --releases.",
            )
        return merged.tree.with_changes({path: content or None for path, content in now.items()})

    def _home(self, fix: Fix) -> Path:
        """A fix of an installed torch-overlay goes to the user's folder, and replaces it there."""
        assert fix.folder
        if not locations.IS_INSTALLED or not catalogs.is_shipped(fix):
            return fix.folder
        homes = [folder for folder in self.folders if not (folder / "fix.toml").exists()]
        if not homes:
            raise OverlayError(
                f"{fix.name} is part of the installed torch-overlay, which `save` leaves as it is",
                "Nothing was written. Name a folder for your version of it with --patches DIR.",
            )
        return homes[-1] / fix.name


def _merges(port: Port, fix: Fix, catalog: Catalog) -> bool:
    with suppress(Unmerged, ConflictError):
        return bool(propagation.rebased(port, ports.base_of(fix, port.release, catalog)))
    return False


def _listed(releases: Iterable[str]) -> str:
    return versions.span_text(list(releases), ["0.0.0", *versions.known(releases)])
