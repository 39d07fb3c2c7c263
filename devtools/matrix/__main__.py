"""Check the patch set on every release, and write docs/support.md.

With no step named, it does all three: `sources`, `verify` and `write`.
"""

import argparse
import hashlib
import itertools
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from devtools import envs
from devtools.matrix import fitting, support_page
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning import plan
from torch_overlay.system.cache import cache_dir

SUPPORT_PAGE = Path(__file__).parents[2] / "docs" / "support.md"
_VERIFY_TIMEOUT = 3600


def check_sources(catalog: Catalog, names: Sequence[str]) -> bool:
    chosen = catalog.select(Choice(tuple(names)))
    problems = list(fitting.problems_in_files(catalog, chosen))
    seen: dict[str, list[str]] = {fix.name: [] for fix in chosen}
    for release in versions.RELEASES:
        problems += [f"{release}: {p}" for p in fitting.problems_on(release, catalog, chosen)]
        for status in plan.make(fitting.stock(release), catalog).statuses:
            via = f" by {status.variant.name}.patch" if status.variant else ""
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


def verify(catalog: Catalog, names: Sequence[str], fresh: bool, flags: Sequence[str]) -> bool:
    """One release at a time. An environment made only for this is removed again."""
    good = True
    for release in [envs.build_for(name) for name in names] or envs.CONDA_BUILDS:
        if not fresh and (earlier := result_for(release, catalog)) and earlier["exit"] == 0:
            print(f"{release}: verified earlier with these patches")
            continue
        keep = envs.exists(release)
        command = [sys.executable, "-m", "torch_overlay", "verify", "--json", *flags]
        fingerprint = _fingerprint(release, catalog)
        try:
            done = subprocess.run(
                [*command, "--python", envs.ensure(release)],
                stdout=subprocess.PIPE,
                timeout=_VERIFY_TIMEOUT,
            )
        finally:
            if not keep:
                envs.remove(release)
        if not done.stdout:
            raise OverlayError(
                f"verify gave no result on {release}", "Mend that, and run it again."
            )
        result = json.loads(done.stdout) | {"exit": done.returncode, "patches": fingerprint}
        _result_file(release).parent.mkdir(parents=True, exist_ok=True)
        _result_file(release).write_text(json.dumps(result, indent=1))
        for fix in result["fixes"]:
            print(f"{release}: {fix['name']} {fix['verdict']} {fix['reason']}".strip(), flush=True)
        for test, headline in (result["suite"] or {}).get("failing", {}).items():
            print(f"{release}: still fails with every fix: {test}: {headline}", flush=True)
        good &= done.returncode == 0
    return good


def result_for(release: str, catalog: Catalog) -> dict[str, Any] | None:
    """What `verify` said of the release, unless the patches for it have changed since."""
    try:
        result = json.loads(_result_file(release).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return result if result["patches"] == _fingerprint(release, catalog) else None


def write(catalog: Catalog) -> None:
    results = {r: result for r in versions.RELEASES if (result := result_for(r, catalog))}
    SUPPORT_PAGE.write_text(support_page.render(catalog, results), encoding="utf-8")
    print(f"wrote {SUPPORT_PAGE}")


def _first(pair: tuple[str, str]) -> str:
    return pair[0]


def _result_file(release: str) -> Path:
    return cache_dir() / "matrix" / f"{release}.json"


def _fingerprint(release: str, catalog: Catalog) -> str:
    planned = plan.make(fitting.stock(release), catalog)
    states = [(status.fix.name, status.state.value) for status in planned.statuses]
    return hashlib.sha256(repr((states, [s.after for s in planned.steps])).encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/matrix", description=__doc__)
    parser.add_argument("step", nargs="?", choices=("sources", "verify", "write"))
    parser.add_argument("names", nargs="*", help="fixes for `sources`, releases for `verify`")
    parser.add_argument("--fresh", action="store_true", help="verify again; do not resume")
    parser.add_argument("--each", action="store_true", help="pass --each to verify")
    args = parser.parse_intermixed_args()
    try:
        catalog = catalogs.load()
        good = args.step not in (None, "sources") or check_sources(catalog, args.names)
        if good and args.step in (None, "verify"):
            good = verify(catalog, args.names, args.fresh, ["--each"] * args.each)
        if good and args.step in (None, "write"):
            write(catalog)
    except (OverlayError, OSError, subprocess.TimeoutExpired) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
