"""Brings one build's result up to date, and runs no more of `verify` than that takes."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from devtools import envs
from devtools.matrix import evidence
from devtools.matrix.evidence import Evidence
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import EVERY_FIX, Catalog
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.install_target import Install
from torch_overlay.verify import results, scheduler, suite_runner

_VERIFY_TIMEOUT = 3600


def refreshed(
    release: str, catalog: Catalog, kept: Evidence | None, device: str, flags: Sequence[str]
) -> Evidence:
    """An environment that is made only for this is removed again."""
    marks = evidence.marks(release, catalog)
    existed = envs.exists(release)
    try:
        if not kept or not kept["suite"] or kept["ran_with"]["patches"] != marks["patches"]:
            verified = _verify(release, ["--device", device, *flags])
            if not verified.get("environment"):
                raise OverlayError(f"verify ran no test on {release}", "Mend that, and try again.")
            return evidence.record(release, catalog, verified)
        found = dict(kept)
        if kept["ran_with"] != marks or evidence.has_failures(kept):
            counts = _run_suite(release, envs.ensure(release), catalog, device)
            found |= {"suite": {"after": counts}, "ran_with": marks}
        if again := _in_doubt(release, catalog, kept):
            proofs = _verify(release, ["--device", device, "--quick", *again])
            found["fixes"] = kept["fixes"] | evidence.verdicts(release, catalog, proofs)
        if found == kept:
            print(f"{release}: as verified earlier with these patches and tests")
        return found
    finally:
        if not existed:
            envs.remove(release)


def _in_doubt(release: str, catalog: Catalog, kept: Evidence) -> list[str]:
    return [
        fix.name
        for fix in catalog.fixes
        if kept["fixes"].get(fix.name, {}).get("verdict") not in evidence.GOOD
        or evidence.is_stale(release, catalog, kept, fix)
    ]


def _verify(release: str, flags: Sequence[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "torch_overlay", "verify", "--all", "--json", *flags]
    done = subprocess.run(
        [*command, "--python", envs.ensure(release)],
        stdout=subprocess.PIPE,
        timeout=_VERIFY_TIMEOUT,
    )
    verified: dict[str, Any] = json.loads(done.stdout or b"{}")
    if not verified.get("fixes"):
        raise OverlayError(f"verify gave no result on {release}", "Mend that, and run it again.")
    for fix in verified["fixes"]:
        print(f"{release}: {fix['name']} {fix['verdict']} {fix['reason']}".strip(), flush=True)
    _tell_failures(release, (verified["suite"] or {}).get("failing", {}))
    return verified


def _run_suite(release: str, python: Path, catalog: Catalog, device: str) -> dict[str, int]:
    """The one run of `verify` that has every test and every fix."""
    settings = suite_runner.Settings(device=device)
    with (
        Install(interpreter.find(str(python)), False).under_test(catalog, EVERY_FIX) as subject,
        suite_runner.runner(subject.torch, catalog, settings) as runner,
    ):
        schedule = scheduler.schedule(subject, catalog.fixes, settings)
        run = runner.run_in_shards(schedule.jobs[schedule.end])
    if run.trouble:
        raise OverlayError(f"the suite does not run on {release}: {run.trouble}", "Mend that.")
    _tell_failures(release, {test: o.headline for test, o in run.tests.items() if o.broke})
    return results.counts(run.tests)


def _tell_failures(release: str, headlines: Mapping[str, str]) -> None:
    for test, headline in headlines.items():
        print(f"{release}: still fails with every fix: {test}: {headline}", flush=True)
