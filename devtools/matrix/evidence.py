"""What `verify` said of each build, kept for the support page. No check relies on it."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from devtools.matrix import source_check
from torch_overlay.patchset import fork_checks, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.patchset.locations import SUITE
from torch_overlay.planning import plan
from torch_overlay.system import atomic

FOLDER = Path(__file__).with_name("results")
DEVICES = ("cpu", "sim")
_KIT = Path(__file__).parents[2] / "torch_overlay" / "testing"

Evidence = dict[str, Any]


def folder_of(device: str, results: Path = FOLDER) -> Path:
    return results if device == "cpu" else results / device


def record(release: str, catalog: Catalog, verified: dict[str, Any]) -> Evidence:
    """From the JSON of `verify`. Nothing of the machine that ran it is kept."""
    seen, suite = verified["environment"], verified["suite"]
    needed = source_check.needed_on(release, catalog)
    fixes = {}
    for entry in verified["fixes"]:
        name, verdict = entry["name"], entry["verdict"]
        if name in needed or verdict != "not-needed":  # The sources tell of the others.
            fixes[name] = f"{verdict} {mark(release, catalog, catalog.get(name))}"
    return {
        "build": verified["torch"]["version"],
        "python": versions.minor(seen["python"]),
        "devices": ", ".join([*seen["devices"], seen["backend"]]),
        "standin": ", ".join(seen["standin"]),
        "suite": ", ".join(f"{n} {name}" for name, n in suite["after"].items() if n)
        if suite
        else "",
        "ran_with": mark(release, catalog),
        "fixes": fixes,
    }


def keep(release: str, evidence: Evidence, folder: Path = FOLDER) -> None:
    atomic.write({folder / f"{release}.json": json.dumps(evidence, indent=1).encode() + b"\n"})


def keep_verdicts(release: str, evidence: Evidence, folder: Path) -> None:
    """Of a run without the suite. What is kept of the suite and of other fixes stays."""
    earlier = kept(folder).get(release, evidence)
    keep(release, earlier | {"fixes": earlier["fixes"] | evidence["fixes"]}, folder)


def kept(folder: Path = FOLDER) -> dict[str, Evidence]:
    paths = sorted(folder.glob("*.json"), key=lambda path: versions.numbers(path.stem))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def verdict(release: str, catalog: Catalog, evidence: Evidence, fix: Fix) -> str | None:
    """None if it was not run, or if the fix's patch or tests have changed since."""
    if fix.name not in evidence["fixes"]:
        return None
    said, ran_with = evidence["fixes"][fix.name].split()
    return said if ran_with == mark(release, catalog, fix) else None


def mark(release: str, catalog: Catalog, fix: Fix | None = None) -> str:
    """A digest of the patches and the tests: those of the fix, or else all."""
    changes = plan.make(source_check.stock(release), catalog, [fix] if fix else None).changes
    files = [*SUITE.glob("support/*.py"), _KIT / "twins.py", _KIT / "releases.py"]
    patterns = (*fix.guards, *fix.proof_tests) if fix else ("**/test_*.py",)
    names = [pattern.partition("::")[0] for pattern in patterns]
    files += [path for name in names for path in SUITE.glob(name)]
    tests = {path.name: path.read_bytes().replace(b"\r\n", b"\n") for path in files}
    if carried := fix and fork_checks.file_of(fix):
        tests["carried"] = carried.read_bytes().replace(b"\r\n", b"\n")
    judged = [(fix.proofs, fix.guards)] if fix else []
    return _digest([*changes.items(), *tests.items(), ("", judged)])


def _digest(items: Iterable[tuple[str, object]]) -> str:
    return hashlib.sha256(repr(sorted(items)).encode()).hexdigest()[:12]
