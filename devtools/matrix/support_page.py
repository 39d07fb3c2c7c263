"""Renders docs/reference/support.md from the sources' states and from what `verify` said."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from devtools.matrix import evidence, source_check
from devtools.matrix.evidence import Evidence
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import AREAS, Fix
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State

_INTRODUCTION = """\
# Which fix is proven on which release

`scripts/matrix write` makes this page from two things: the state of every fix on the sources of
every release, point releases too, and the results of `verify` that are kept in
`devtools/matrix/results/`. The last table lists those runs. A GPU was used only where it names one.

| cell | meaning |
|---|---|
| proven | on that build its tests fail without it, pass with it, and no other test gets worse |
| stand-in | proven with the [CPU stand-in](stand-in.md) on |
| sim | proven on the [simulated accelerator](sim.md), which is no run on CUDA or ROCm |
| stale | it was run, but its patch or its tests have changed since |
| fits | it fits the sources and compiles, but was not run |
| upstream | the release has the fix, or never had the fault |
| not-needed | the patch fits, but its fault did not show on the CPU: it takes an accelerator |
| n/a | not applicable: the release lacks the code that the fix is written for |

For a fix of our own, n/a on an old release does not say that the release is free of the fault. A
table leaves out the releases on which all its fixes are n/a.
"""


def render(
    catalog: Catalog, results: Mapping[str, Evidence], simulated: Mapping[str, Evidence]
) -> str:
    cells = _Cells(catalog, results, simulated)
    page = _INTRODUCTION
    for area in AREAS:
        fixes = [fix for fix in catalog.fixes if fix.area == area]
        page += _section(area[0].upper() + area[1:], _grid(fixes, cells))
    runs = [_run_row(catalog, *run) for run in (*results.items(), *simulated.items())]
    head = ["build", "Python", "devices", "stand-in", "suite, with the fixes"]
    return page + _section("What was run", _table(head, runs))


class _Cells:
    """What the page says of a fix on the point releases of one minor release."""

    def __init__(
        self, catalog: Catalog, results: Mapping[str, Evidence], simulated: Mapping[str, Evidence]
    ) -> None:
        self.catalog, self.results, self.simulated = catalog, results, simulated
        self.states = _states(catalog)

    def text(self, fix: Fix, points: list[str]) -> str:
        by_state: dict[State, list[str]] = {}
        for release in points:
            by_state.setdefault(self.states[release][fix.name], []).append(release)
        phrases = {self._phrase(fix, state, group): group for state, group in by_state.items()}
        if len(phrases) == 1:
            return next(iter(phrases))
        return "; ".join(f"{', '.join(group)}: {phrase}" for phrase, group in phrases.items())

    def _phrase(self, fix: Fix, state: State, releases: list[str]) -> str:
        plain = _word(self.catalog, fix, state, _on(releases, self.results))
        on_sim = _word(self.catalog, fix, state, _on(releases, self.simulated))
        if on_sim in ("proven", "stand-in"):
            return f"{plain}, sim"
        if on_sim in ("failed", "untested"):
            return f"{plain}, {on_sim} on sim"
        return plain


def _on(releases: list[str], results: Mapping[str, Evidence]) -> dict[str, Evidence]:
    return {release: results[release] for release in releases if release in results}


def _grid(fixes: list[Fix], cells: _Cells) -> str:
    fixes = sorted(fixes, key=lambda fix: fix.name)
    columns = {"fix": [f"`{fix.name}`" for fix in fixes]}
    for minor, points in _releases_by_minor().items():
        column = [cells.text(fix, points) for fix in fixes]
        if set(column) != {"n/a"}:
            columns[minor] = column
    rows = zip(*columns.values(), strict=True)
    return _table(list(columns), list(rows))


def _releases_by_minor() -> dict[str, list[str]]:
    minors: dict[str, list[str]] = {}
    for release in versions.RELEASES:
        minors.setdefault(versions.minor(release), []).append(release)
    return minors


def _section(title: str, body: str) -> str:
    return f"\n## {title}\n\n{body}"


@lru_cache(maxsize=2)
def _states(catalog: Catalog) -> dict[str, dict[str, State]]:
    """By release and by fix."""
    states = {}
    for release in versions.RELEASES:
        statuses = plan.make(source_check.stock(release), catalog).statuses
        states[release] = {status.fix.name: status.state for status in statuses}
    return states


def _word(catalog: Catalog, fix: Fix, state: State, results: Mapping[str, Evidence]) -> str:
    for release, result in results.items():
        if verdict := evidence.verdict(release, catalog, result, fix):
            return "stand-in" if verdict == "proven" and result["standin"] else verdict
    return {State.NEEDED: "fits", State.NOT_APPLICABLE: "n/a"}.get(state, state.value)


def _run_row(catalog: Catalog, release: str, result: Evidence) -> list[str]:
    is_stale = result["ran_with"] != evidence.mark(release, catalog)
    return [
        result["build"] + " (stale)" * is_stale,
        result["python"],
        result["devices"],
        result["standin"] or "off",
        result["suite"] or "not run",
    ]


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
