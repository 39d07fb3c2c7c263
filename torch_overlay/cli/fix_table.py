"""The catalog as a table: what a torch needs comes first, and each area stands together."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from torch_overlay.patchset.fixes import AREAS, Fix
from torch_overlay.planning.plan import State, Status
from torch_overlay.system import console

_Row = tuple[str, ...]
_FEW = 4


def show_states(statuses: Sequence[Status]) -> None:
    rows = {
        s.fix.name: (s.fix.name, s.state.value, s.fix.kind, s.fix.fault, s.detail or s.fix.summary)
        for s in statuses
    }
    wanted = {s.fix.name for s in statuses if s.is_wanting}
    _show([], [s.fix for s in statuses], rows, wanted)


def show_overview(statuses: Sequence[Status]) -> None:
    """Counts by area, and then only the fixes that need attention."""
    console.say("")
    console.table(_counts_by_area(statuses))
    troubled, silent, loud, opt_in = [], [], [], []
    for status in statuses:
        if status.outdated or status.state in (State.CONFLICT, State.WITHDRAWN):
            troubled.append(status)
        elif status.state is State.NEEDED and status.fix.silent:
            silent.append(status.fix)
        elif status.state is State.NEEDED:
            loud.append(status.fix)
        if status.state is State.APPLIED and not status.fix.is_safe:
            opt_in.append(status.fix)
    _show_names("Needed, for a silently wrong result:", silent)
    _show_names("Needed, for a crash, hang or leak:", loud)
    _show_names("Opt-in, and applied:", opt_in)
    if troubled:
        console.say("\nTo look at:")
    for status in troubled:
        console.paragraph(f"{status.fix.name} ({status.state.value}): {status.detail}", "  ")
    console.say("\n`--verbose` lists each fix, and `torch-overlay show FIX` explains one.")


def _counts_by_area(statuses: Sequence[Status]) -> list[list[str]]:
    """A row for each area, and a column for each state that occurs."""
    found = {status.state for status in statuses}
    states = [state for state in State if state in found]
    rows = [["", *(state.value for state in states)]]
    for area in _areas(status.fix for status in statuses):
        counts = Counter(status.state for status in statuses if status.fix.area == area)
        rows.append([area, *(str(counts[state] or "-") for state in states)])
    return rows


def in_brief(fixes: Sequence[Fix]) -> str:
    """A few fixes by name, and more by area."""
    if len(fixes) <= _FEW:
        return ", ".join(fix.name for fix in fixes)
    counts = Counter(fix.area for fix in fixes)
    return f"{len(fixes)} fixes ({', '.join(f'{area} {counts[area]}' for area in _areas(fixes))})"


def _areas(fixes: Iterable[Fix]) -> list[str]:
    found = {fix.area for fix in fixes}
    return [area for area in AREAS if area in found] + sorted(found.difference(AREAS))


def _show_names(heading: str, fixes: Sequence[Fix]) -> None:
    if fixes:
        console.say(f"\n{heading}")
    for area in _areas(fixes):
        names = sorted(fix.name for fix in fixes if fix.area == area)
        console.paragraph(f"{area}: {', '.join(names)}", "  ")


def show_catalog(fixes: Sequence[Fix], wanted: Collection[str]) -> None:
    rows = {fix.name: (fix.name, fix.kind, fix.fault, fix.origin, fix.summary) for fix in fixes}
    _show([("fix", "kind", "fault", "origin", "what it does")], fixes, rows, wanted)


def mention_opt_in(hidden: Collection[Fix], command: str) -> None:
    if hidden:
        count = f"{len(hidden)} opt-in {'fixes are' if len(hidden) > 1 else 'fix is'}"
        console.say(f"\n{count} not shown: see `torch-overlay {command} --all`.")


def _show(
    head: list[_Row], fixes: Iterable[Fix], rows: Mapping[str, _Row], wanted: Collection[str]
) -> None:
    def place(fix: Fix) -> tuple[object, ...]:
        area = AREAS.index(fix.area) if fix.area in AREAS else len(AREAS)
        return fix.name not in wanted, area, fix.area, not fix.silent, fix.name

    ordered = sorted(fixes, key=place)
    starts: dict[str, int] = {}
    for number, fix in enumerate(ordered, len(head)):
        starts.setdefault(f"{fix.area}{', to be mended' * (fix.name in wanted)}:", number)
    headings = {number: heading for heading, number in starts.items()}
    console.table([*head, *(rows[fix.name] for fix in ordered)], headings)
