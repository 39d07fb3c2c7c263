"""Check the patch set on every release, and write docs/reference/support.md.

With no step named, it does all three: `sources`, `verify` and `write`.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

from devtools import envs, script
from devtools.matrix import evidence, plain_tools, source_check, support_page
from devtools.matrix.proofs import Proofs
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


def verify(catalog: Catalog, args: argparse.Namespace) -> bool:
    """One release at a time."""
    proofs = Proofs(catalog, args.results or evidence.FOLDER)
    for name in args.names or envs.CONDA_BUILDS:
        proofs.verify(envs.build_for(name), args.device, ["--each"] * args.each)
    if not args.rest_on:
        return proofs.is_good
    for place in args.rest_on:
        name, _, device = place.partition(":")
        proofs.verify_the_rest(envs.build_for(name), device or "cpu")
    for name in proofs.unproven:
        print(f"FAILED {name} was not proven on any release")
    return proofs.is_good and not proofs.unproven


def write(catalog: Catalog) -> None:
    page = support_page.render(catalog, evidence.kept(), evidence.kept(evidence.folder_of("sim")))
    SUPPORT_PAGE.write_text(page, encoding="utf-8")
    print(f"wrote {SUPPORT_PAGE}")


def _first(pair: tuple[str, str]) -> str:
    return pair[0]


def main() -> int:
    parser = script.parser("matrix", __doc__)
    parser.add_argument("step", nargs="?", choices=("sources", "verify", "write"))
    parser.add_argument("names", nargs="*", help="fixes for `sources`, releases for `verify`")
    parser.add_argument("--quick", action="store_true", help="try each variant alone only once")
    parser.add_argument("--each", action="store_true", help="pass --each to verify")
    parser.add_argument("--device", choices=evidence.DEVICES, default="cpu", help="default: cpu")
    parser.add_argument(
        "--results", metavar="DIR", type=Path, help="write them there, not to the kept ones"
    )
    parser.add_argument(
        "--rest-on",
        metavar="RELEASE[:sim]",
        action="append",
        help="prove the other fixes there, and fail if one is left; may be repeated",
    )
    args = parser.parse_intermixed_args()
    catalog = catalogs.load()
    good = args.step not in (None, "sources") or check_sources(
        catalog, args.names, quick=args.quick
    )
    if good and args.step in (None, "verify"):
        good = verify(catalog, args)
    if good and args.step in (None, "write"):
        write(catalog)
    return 0 if good else 1


if __name__ == "__main__":
    script.run(main)
