"""Check the patch set on every release, and write docs/support.md.

With no step named, it does all three: `sources`, `verify` and `write`.
"""

import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from devtools import envs, script
from devtools.matrix import evidence, fitting, support_page
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning import plan

SUPPORT_PAGE = Path(__file__).parents[2] / "docs" / "support.md"
_VERIFY_TIMEOUT = 3600


def check_sources(catalog: Catalog, names: Sequence[str]) -> bool:
    chosen = catalog.select(Choice(tuple(names)))
    problems = list(fitting.problems_in_files(catalog, chosen))
    seen: dict[str, list[str]] = {fix.name: [] for fix in chosen}
    for release in versions.RELEASES:
        problems += [f"{release}: {p}" for p in fitting.problems_on(release, catalog, chosen)]
        for status in plan.make(fitting.stock(release), catalog).statuses:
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
    catalog: Catalog, names: Sequence[str], flags: Sequence[str], *, fresh: bool, keep: bool
) -> bool:
    """One release at a time. An environment made only for this is removed again."""
    good = True
    for release in [envs.build_for(name) for name in names] or envs.CONDA_BUILDS:
        earlier = None if fresh else evidence.kept().get(release)
        if earlier and _is_good(earlier) and not evidence.is_stale(release, catalog, earlier):
            print(f"{release}: verified earlier with these patches and tests")
            continue
        verified = _verified(release, flags)
        for fix in verified["fixes"]:
            print(f"{release}: {fix['name']} {fix['verdict']} {fix['reason']}".strip(), flush=True)
        for test, headline in (verified["suite"] or {}).get("failing", {}).items():
            print(f"{release}: still fails with every fix: {test}: {headline}", flush=True)
        found = evidence.record(release, catalog, verified)
        if keep:
            evidence.keep(release, found)
        good &= _is_good(found)
    return good


def _verified(release: str, flags: Sequence[str]) -> dict[str, Any]:
    existed = envs.exists(release)
    command = [sys.executable, "-m", "torch_overlay", "verify", "--json", *flags, "--python"]
    try:
        done = subprocess.run(
            [*command, envs.ensure(release)], stdout=subprocess.PIPE, timeout=_VERIFY_TIMEOUT
        )
    finally:
        if not existed:
            envs.remove(release)
    verified = json.loads(done.stdout or b"{}")
    if not verified.get("environment"):
        raise OverlayError(f"verify gave no result on {release}", "Mend that, and run it again.")
    return verified


def _is_good(found: evidence.Evidence) -> bool:
    verdicts = {entry["verdict"] for entry in found["fixes"].values()}
    has_failures = found["suite"] and found["suite"]["after"]["failed"]
    return verdicts <= {"proven", "not-needed"} and not has_failures


def write(catalog: Catalog) -> None:
    SUPPORT_PAGE.write_text(support_page.render(catalog, evidence.kept()), encoding="utf-8")
    print(f"wrote {SUPPORT_PAGE}")


def _first(pair: tuple[str, str]) -> str:
    return pair[0]


def main() -> int:
    parser = script.parser("matrix", __doc__)
    parser.add_argument("step", nargs="?", choices=("sources", "verify", "write"))
    parser.add_argument("names", nargs="*", help="fixes for `sources`, releases for `verify`")
    parser.add_argument("--fresh", action="store_true", help="verify again; do not resume")
    parser.add_argument("--each", action="store_true", help="pass --each to verify")
    parser.add_argument("--no-record", action="store_true", help="leave the kept results alone")
    args = parser.parse_intermixed_args()
    catalog = catalogs.load()
    good = args.step not in (None, "sources") or check_sources(catalog, args.names)
    if good and args.step in (None, "verify"):
        flags = ["--each"] * args.each
        good = verify(catalog, args.names, flags, fresh=args.fresh, keep=not args.no_record)
    if good and args.step in (None, "write"):
        write(catalog)
    return 0 if good else 1


if __name__ == "__main__":
    script.run(main)
