"""What `verify` said of each build, kept in the repository with what it was said about."""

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
FOLDERS = {"cpu": FOLDER, "sim": FOLDER / "sim"}
GOOD = {"proven", "not-needed"}
_KIT = Path(__file__).parents[2] / "torch_overlay" / "testing"

Evidence = dict[str, Any]


def record(release: str, catalog: Catalog, verified: dict[str, Any]) -> Evidence:
    """From the JSON of `verify`. Nothing of the machine that ran it is kept."""
    seen, suite = verified["environment"], verified["suite"]
    return {
        "build": verified["torch"]["version"],
        "python": versions.minor(seen["python"]),
        **{key: seen[key] for key in ("devices", "backend", "standin")},
        "suite": suite and {"after": suite["after"]},
        "ran_with": marks(release, catalog),
        "fixes": verdicts(release, catalog, verified),
    }


def verdicts(release: str, catalog: Catalog, verified: dict[str, Any]) -> dict[str, Any]:
    return {
        entry["name"]: {
            "verdict": entry["verdict"],
            "ran_with": marks(release, catalog, catalog.get(entry["name"])),
        }
        for entry in verified["fixes"]
    }


def keep(release: str, evidence: Evidence, folder: Path = FOLDER) -> None:
    atomic.write({folder / f"{release}.json": json.dumps(evidence, indent=1).encode() + b"\n"})


def kept(folder: Path = FOLDER) -> dict[str, Evidence]:
    paths = sorted(folder.glob("*.json"), key=lambda path: versions.numbers(path.stem))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def is_stale(release: str, catalog: Catalog, evidence: Evidence, fix: Fix | None = None) -> bool:
    """Whether the patches or tests have changed since: those of the fix, or else any."""
    entry = evidence["fixes"][fix.name] if fix else evidence
    return entry["ran_with"] != marks(release, catalog, fix)


def proves(catalog: Catalog, fix: Fix) -> bool:
    """Whether some kept result proves the fix as it is now."""
    return any(
        found["fixes"].get(fix.name, {}).get("verdict") == "proven"
        and not is_stale(release, catalog, found, fix)
        for folder in FOLDERS.values()
        for release, found in kept(folder).items()
    )


def has_failures(evidence: Evidence) -> bool:
    return bool(evidence["suite"] and evidence["suite"]["after"]["failed"])


def is_good(evidence: Evidence) -> bool:
    said = {entry["verdict"] for entry in evidence["fixes"].values()}
    return said <= GOOD and not has_failures(evidence)


def marks(release: str, catalog: Catalog, fix: Fix | None = None) -> dict[str, str]:
    """Digests of the patches and the tests: those of the fix, or else all."""
    changes = plan.make(source_check.stock(release), catalog, [fix] if fix else None).changes
    files = [*SUITE.glob("support/*.py"), _KIT / "twins.py", _KIT / "releases.py"]
    patterns = (*fix.guards, *fix.proof_tests) if fix else ("**/test_*.py",)
    names = [pattern.partition("::")[0] for pattern in patterns]
    files += [path for name in names for path in SUITE.glob(name)]
    tests = {path.name: path.read_bytes().replace(b"\r\n", b"\n") for path in files}
    if carried := fix and fork_checks.file_of(fix):
        tests["carried"] = carried.read_bytes().replace(b"\r\n", b"\n")
    judged = [(fix.proofs, fix.guards)] if fix else []
    return {"patches": _digest(changes.items()), "tests": _digest([*tests.items(), ("", judged)])}


def _digest(items: Iterable[tuple[str, object]]) -> str:
    return hashlib.sha256(repr(sorted(items)).encode()).hexdigest()[:12]
