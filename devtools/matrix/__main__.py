"""Check the patch set on every release, and write docs/reference/support.md.

With no step named, it does all three: `sources`, `verify` and `write`.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

from devtools import envs, script
from devtools.matrix import evidence, plain_tools, refreshing, source_check, support_page
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning import plan

SUPPORT_PAGE = Path(__file__).parents[2] / "docs" / "reference" / "support.md"


def check_sources(catalog: Catalog, names: Sequence[str], *, quick: bool) -> bool:
    chosen = catalog.select(Choice(tuple(names), all=True))
    problems = list(source_check.problems_in_files(catalog, chosen))
    seen: dict[str, list[str]] = {fix.name: [] for fix in chosen}
    tried: set[object] = set()
    tried_plainly: set[object] = set()
    for release in versions.RELEASES:
        found = itertools.chain(
            source_check.problems_on(release, catalog, chosen, tried if quick else set()),
            plain_tools.problems_on(release, catalog, chosen, tried_plainly),
        )
        problems += [f"{release}: {problem}" for problem in found]
        for status in plan.make(source_check.stock(release), catalog).statuses:
            via = f" as on {status.variants[0].name}" if status.variants else ""
            seen.get(status.fix.name, []).append(status.state.value + via)
    for name, states in seen.items():
        print(name)
        for state, group in itertools.groupby(zip(states, versions.RELEASES, strict=True), _first):
            span = [release for _, release in group]
            print(f"  {span[0]:>6} to {span[-1]:<6}  {state}")
    for problem in problems:
        print(f"FAILED {problem}")
    print(f"{len(chosen)} fixes on {len(versions.RELEASES)} releases: {len(problems)} problems")
    return not problems


def verify(
    catalog: Catalog,
    names: Sequence[str],
    flags: Sequence[str],
    *,
    fresh: bool,
    keep: bool,
    device: str = "cpu",
) -> list[evidence.Evidence]:
    """One release at a time."""
    results, folder = [], evidence.FOLDERS[device]
    for release in [envs.build_for(name) for name in names] or envs.CONDA_BUILDS:
        kept = None if fresh else evidence.kept(folder).get(release)
        found = refreshing.refreshed(release, catalog, kept, device, flags)
        if keep:
            evidence.keep(release, found, folder)
        results.append(found)
    return results


def prove_the_rest(
    catalog: Catalog, results: Sequence[evidence.Evidence], release: str, *, fresh: bool
) -> bool:
    """Whether each fix is proven: by the results, a kept one that holds, or on this release."""
    statuses = plan.make(source_check.stock(envs.build_for(release)), catalog).statuses
    needed = {status.fix.name for status in statuses if status.state is plan.State.NEEDED}
    left = _unproven(catalog, results)
    unkept = [name for name in left if not evidence.proves(catalog, catalog.get(name))]
    if here := [name for name in (left if fresh else unkept) if name in needed]:
        results = verify(catalog, [release], ["--quick", *here], fresh=True, keep=False)
        if not evidence.is_good(results[0]):
            return False
        unkept = [name for name in _unproven(catalog, results) if name in unkept]
    for name in unkept:
        print(f"FAILED {name} was not proven on any release")
    return not unkept


def _unproven(catalog: Catalog, results: Sequence[evidence.Evidence]) -> list[str]:
    entries = (entry for found in results for entry in found["fixes"].items())
    proven = {name for name, entry in entries if entry["verdict"] == "proven"}
    return [name for name in catalog.names if name not in proven]


def write(catalog: Catalog) -> None:
    page = support_page.render(catalog, evidence.kept(), evidence.kept(evidence.FOLDERS["sim"]))
    SUPPORT_PAGE.write_text(page, encoding="utf-8")
    print(f"wrote {SUPPORT_PAGE}")


def _first(pair: tuple[str, str]) -> str:
    return pair[0]


def main() -> int:
    parser = script.parser("matrix", __doc__)
    parser.add_argument("step", nargs="?", choices=("sources", "verify", "write"))
    parser.add_argument("names", nargs="*", help="fixes for `sources`, releases for `verify`")
    parser.add_argument("--fresh", action="store_true", help="verify again; do not resume")
    parser.add_argument("--quick", action="store_true", help="try each variant alone only once")
    parser.add_argument("--each", action="store_true", help="pass --each to verify")
    parser.add_argument("--device", choices=evidence.FOLDERS, default="cpu", help="default: cpu")
    parser.add_argument("--no-record", action="store_true", help="leave the kept results alone")
    parser.add_argument(
        "--rest-on", metavar="RELEASE", help="prove there each fix that the others did not"
    )
    args = parser.parse_intermixed_args()
    catalog = catalogs.load()
    good = args.step not in (None, "sources") or check_sources(
        catalog, args.names, quick=args.quick
    )
    if good and args.step in (None, "verify"):
        flags = ["--each"] * args.each
        results = verify(
            catalog,
            args.names,
            flags,
            fresh=args.fresh,
            keep=not args.no_record,
            device=args.device,
        )
        good = all(map(evidence.is_good, results))
        if good and args.rest_on:
            good = prove_the_rest(catalog, results, args.rest_on, fresh=args.fresh)
    if good and args.step in (None, "write"):
        write(catalog)
    return 0 if good else 1


if __name__ == "__main__":
    script.run(main)
