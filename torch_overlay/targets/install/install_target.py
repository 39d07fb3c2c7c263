"""An installed torch as a target."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.errors import ConflictError
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning import plan
from torch_overlay.planning.plan import Plan, State, Status
from torch_overlay.system import console
from torch_overlay.targets.install.installed import Installed, reading, writing
from torch_overlay.targets.install.rewrite import Rewrite
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.target import Subject, Viewed
from torch_overlay.targets.view import views


@dataclass(frozen=True)
class Install:
    torch: Interpreter
    reverse: bool = False  # revert without a journal, by reversing the patches

    @property
    def version(self) -> str:
        return self.torch.version

    @property
    def path(self) -> Path:
        return self.torch.path

    def statuses(self, catalog: Catalog, choice: Choice) -> Sequence[Status]:
        with reading(self.torch) as installed:
            return installed.statuses(catalog, choice, views.as_imported(self.torch.root))

    def apply(self, catalog: Catalog, choice: Choice, *, dry_run: bool) -> Plan:
        chosen = catalog.select(choice)
        with writing(self.torch) as installed:
            planned, rewrite = installed.applying(catalog, chosen)
            _carry_out(installed, rewrite, dry_run)
        return planned

    def revert(self, catalog: Catalog, choice: Choice, *, dry_run: bool) -> list[str]:
        with writing(self.torch) as installed:
            # The journal knows its fixes, even where the folder that they came from is gone.
            on = {fix.name for fix in installed.journal.fixes}
            known = Catalog.of([*installed.known_fixes(catalog), *catalog.fixes])
            names = {fix.name for fix in known.select_to_revert(choice)}
            # What an excluded fix needs is what it needed when it went on.
            stored = installed.linked(catalog)
            excluded = [fix for fix in stored.fixes if fix.name in choice.excluded]
            names -= {fix.name for fix in stored.with_prerequisites(excluded)}
            if self.reverse:
                changed, rewrite = installed.reversing(catalog, names)
            else:
                changed, rewrite = installed.reverting(catalog, names)
            if not changed and not installed.reinstalled:
                _refuse_unjournaled(installed, catalog, choice, names - on)
            _carry_out(installed, rewrite, dry_run)
        return changed

    def series(self, catalog: Catalog, choice: Choice) -> Plan:
        with reading(self.torch):
            return plan.make(self.torch.tree, catalog, catalog.select(choice))

    def viewed(self, catalog: Catalog, choice: Choice | None) -> Viewed:
        if choice is None:
            return Viewed(self.torch, views.as_imported(self.torch.root).changes, Plan((), ()))
        with reading(self.torch) as installed:
            left_out = catalog.left_out(choice)
            viewed = installed.without(catalog, left_out)
            planned, changes = viewed.plan(catalog, catalog.select(choice))
            every = viewed.plan(catalog, catalog.fixes)[0].statuses if choice.excluded else ()
        planned.refuse_conflicts(self.version)
        remarks = [] if installed.edited else _remarks(installed, viewed, planned)
        staying = _staying(installed, [*every, *planned.unchosen], left_out)
        remarks += _about_staying(installed, staying, choice)
        return Viewed(self.torch, changes, planned, every, remarks)

    @contextmanager
    def under_test(self, catalog: Catalog, choice: Choice) -> Iterator[Subject]:
        with reading(self.torch) as installed:
            bare = installed.bare(catalog)
            stock = installed.originals if installed.edited else bare
            statuses = installed.plan(catalog, catalog.select(choice))[0].statuses
            yield Subject(self.torch, catalog, bare, stock, statuses)


def _remarks(installed: Installed, viewed: Installed, planned: Plan) -> list[str]:
    """How the view differs from the install, other than by the fixes that it adds."""
    remarks = []
    if hidden := [fix.name for fix in installed.journal.fixes if fix not in viewed.journal.fixes]:
        remarks.append(
            f"on this torch, but not chosen and so left out of the view: {', '.join(hidden)}. "
            "An opt-in fix is chosen by --all or --fix."
        )
    if outdated := [status.fix.name for status in planned.outdated]:
        remarks.append(
            f"outdated on this torch, and replaced or left out in the view: {', '.join(outdated)}. "
            "`torch-overlay apply` does the same for good."
        )
    return remarks


def _staying(installed: Installed, statuses: Sequence[Status], left_out: set[str]) -> list[str]:
    """The fixes that a view should leave out and cannot, for want of their originals."""
    on = [status.fix.name for status in statuses if status.state is State.APPLIED]
    if installed.edited:
        restored = installed.touched - installed.edited
        on += [fix.name for fix in installed.journal.fixes if fix.paths - restored]
    return [name for name in dict.fromkeys(on) if name in left_out]


def _about_staying(installed: Installed, staying: Sequence[str], choice: Choice) -> list[str]:
    excluded = [name for name in staying if name in choice.excluded]
    if excluded and installed.edited:
        raise ConflictError(
            f"cannot leave {', '.join(excluded)} out of the view: torch was edited since `apply`",
            *(str(installed.target.root / path) for path in sorted(installed.edited)),
            "Nothing was run. Undo the edit or reinstall torch: see docs/guide/conflicts.md.",
        )
    if not staying:
        return []
    reason = "torch was edited since `apply`" if installed.edited else "no journal covers them"
    return [f"not chosen, but these stay ON in the view, as {reason}: {', '.join(staying)}."]


def _refuse_unjournaled(
    installed: Installed, catalog: Catalog, choice: Choice, names: set[str]
) -> None:
    planned, _ = installed.plan(catalog, catalog.fixes)
    if any(not choice.names or s.fix.name in choice.names for s in planned.outdated):
        planned.refuse_outdated(installed.target.version)
    statuses = planned.statuses
    if stuck := [s.fix.name for s in statuses if s.state is State.APPLIED and s.fix.name in names]:
        raise ConflictError(
            f"no journal holds the originals for {', '.join(stuck)}",
            "Nothing was changed. A patched wheel has none: `revert --reverse` undoes its patches.",
        )


def _carry_out(installed: Installed, rewrite: Rewrite | None, dry_run: bool) -> None:
    if installed.reinstalled:
        console.note("torch was reinstalled or upgraded since `apply`: its old journal is void")
    if rewrite and dry_run:
        rewrite.check()
    elif rewrite:
        rewrite.commit()
