"""Runs `verify` on released builds of torch, each time afresh."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from devtools import envs
from devtools.matrix import evidence, source_check
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog

_VERIFY_TIMEOUT = 3600


@dataclass
class Proofs:
    """What this command has shown so far."""

    catalog: Catalog
    results: Path  # the folder that gets them
    proven: set[str] = field(default_factory=set)
    is_good: bool = True

    @property
    def unproven(self) -> list[str]:
        return [name for name in self.catalog.names if name not in self.proven]

    def verify(self, release: str, device: str, flags: Sequence[str]) -> None:
        """Every fix, and the whole suite."""
        verified = self._run(release, ["--device", device, "--all", *flags])
        record = evidence.record(release, self.catalog, verified)
        evidence.keep(release, record, evidence.folder_of(device, self.results))

    def verify_the_rest(self, release: str, device: str) -> None:
        """The fixes that are not proven yet and that this release lacks, by their own tests."""
        needed = source_check.needed_on(release, self.catalog)
        if names := [name for name in self.unproven if name in needed]:
            verified = self._run(release, ["--device", device, "--quick", *names])
            record = evidence.record(release, self.catalog, verified)
            evidence.keep_verdicts(release, record, evidence.folder_of(device, self.results))

    def _run(self, release: str, flags: Sequence[str]) -> dict[str, Any]:
        verified = _verified(release, flags)
        for fix in verified["fixes"]:
            print(f"{release}: {fix['name']} {fix['verdict']} {fix['reason']}".strip(), flush=True)
            self.is_good &= fix["verdict"] in ("proven", "not-needed")
            if fix["verdict"] == "proven":
                self.proven.add(fix["name"])
        suite = verified["suite"]
        if suite and suite["after"]["failed"]:
            self.is_good = False
            for test, headline in suite.get("failing", {}).items():
                print(f"{release}: still fails with the fixes: {test}: {headline}", flush=True)
        return verified


def _verified(release: str, flags: Sequence[str]) -> dict[str, Any]:
    """An environment that is made only for this is removed again."""
    command = [sys.executable, "-m", "torch_overlay", "verify", "--json", *flags]
    existed = envs.exists(release)
    try:
        command += ["--python", str(envs.ensure(release))]
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=_VERIFY_TIMEOUT)
    finally:
        if not existed:
            envs.remove(release)
    verified: dict[str, Any] = json.loads(done.stdout or b"{}")
    if not verified.get("fixes") or not verified.get("environment"):
        raise OverlayError(f"verify ran no test on {release}", "Mend that, and run it again.")
    return verified
