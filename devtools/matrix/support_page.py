"""Renders docs/reference/support.md from the sources' states and from what `verify` said."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from devtools.matrix import evidence, source_check
from devtools.matrix.evidence import Evidence
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import AREAS, Fix
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State

_INTRODUCTION = """\
# Which fix is proven on which release

`scripts/matrix write` makes this page from the sources of every release, and from the results of
`verify` in `devtools/matrix/results/`. CI also proves every fix afresh, on 2.10 or on a release
that has its fault, and runs the suite on 2.14 and on the simulated device.

| column | releases |
|---|---|
| fits | have the fault. The patch goes on their sources and compiles |
| upstream | have the cure, or never had the fault |
| proven | ran today's tests on today's patch, which fail without it and pass with it. Brackets give any other [verdict](verify.md#verdicts), a [stand-in](stand-in.md), or the [simulated device](sim.md) |

Other releases lack the code that the fix is written for, and may have the fault in another form.
"""  # noqa: E501 - a row of a table cannot be wrapped
_STALE = "A *stale* row is a run of the suite before the last change to the patches or tests.\n\n"
_COLUMNS = ("fix", "fits", "upstream", "proven")

Results = Mapping[str, Evidence]  # by release


def render(catalog: Catalog, results: Results, simulated: Results) -> str:
    page = _INTRODUCTION
    for area in AREAS:
        rows = []
        for fix in sorted(catalog.fixes, key=lambda fix: fix.name):
            if fix.area == area:
                fits = _releases_where(catalog, fix, State.NEEDED)
                upstream = _releases_where(catalog, fix, State.UPSTREAM)
                proven = _runs_of(catalog, fix, results, simulated)
                rows.append([f"`{fix.name}`", fits, upstream, proven])
        page += _section(area[0].upper() + area[1:], _table(_COLUMNS, rows))
    runs = [_run_row(catalog, *run) for run in (*results.items(), *simulated.items())]
    head = ["build", "Python", "devices", "stand-in", "suite, with the fixes"]
    return page + _section("What was run", _STALE + _table(head, runs))


def _releases_where(catalog: Catalog, fix: Fix, state: State) -> str:
    """As in `2.3–2.7.0, 2.10`. A point release is named only where its siblings differ."""
    states, spans = _states(catalog), []
    for each, group in groupby(versions.RELEASES, lambda release: states[release][fix.name]):
        if each is state:
            releases = list(group)
            ends = _name(releases[0], releases), _name(releases[-1], releases)
            spans.append("–".join(dict.fromkeys(ends)))
    return ", ".join(spans)


def _name(release: str, among: Sequence[str]) -> str:
    minor = versions.minor(release)
    siblings = {each for each in versions.RELEASES if versions.minor(each) == minor}
    return minor if siblings.issubset(among) else release


def _runs_of(catalog: Catalog, fix: Fix, results: Results, simulated: Results) -> str:
    """Those that still hold."""
    runs = []
    for kept, device in ((results, ""), (simulated, "sim")):
        for release, result in kept.items():
            if verdict := evidence.verdict(release, catalog, result, fix):
                unusual = "" if verdict == "proven" else verdict
                standin = "stand-in" if result["standin"] else ""
                runs.append(_with_remarks(release, unusual, standin, device))
    return ", ".join(runs)


def _with_remarks(release: str, *remarks: str) -> str:
    said = ", ".join(filter(None, remarks))
    return f"{versions.minor(release)} ({said})" if said else versions.minor(release)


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
