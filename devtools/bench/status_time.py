"""Time `torch-overlay status` beside `import torch`, in turns, for the same interpreter.

It is timed with the catalog as it is, and again with made-up fixes that bring it to 60.
"""

import compileall
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch_overlay
from devtools import script
from devtools.bench import common
from torch_overlay.authoring import carrying, storing
from torch_overlay.authoring.ports import Port, Snapshot
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import versions
from torch_overlay.patchset.diffs import split_lines
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import plan
from torch_overlay.system import atomic

FIXES = 60
_RELEASES = [release for release in versions.RELEASES[18:] if release.endswith(".0")]


def made_up(number: int, paths: list[str], folder: Path) -> None:
    """An import and four edits in two of the files that our fixes change, for 2.6 and later."""
    choose, stock = random.Random(number), Snapshot("2.10.0", {})
    patched = plan.make(stock, catalogs.load()).changes
    changes = {}
    for path in choose.sample(paths, 2):
        lines = split_lines(stock.read(path) or b"")
        returns = [
            n
            for n, line in enumerate(lines)
            if line.startswith(b"        return ")
            and b"".join(lines[n - 1 : n + 1]) in (patched[path] or b"")
        ]
        for n in sorted(choose.sample(returns, min(2, len(returns))), reverse=True):
            lines[n:n] = [
                b"        made_up_%d_%d = fractions.Fraction(%d)\n" % (number, n, k)
                for k in range(9)
            ]
        changes[path] = b"".join(lines).replace(
            b"\nimport torch\n", b"\nimport fractions\nimport torch\n", 1
        )
    port = Port((stock, stock.with_changes(changes)), ("Make something up",))
    served = {}
    for release in _RELEASES:
        with suppress(carrying.Unmerged):
            served[release] = carrying.rebased(port, Snapshot(release, {}))
    files = storing.stored(Fix(folder.name), served).files | {"fix.toml": b"summary = 'Made up'"}
    atomic.write({folder / name: content for name, content in files.items()})


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure(python: str, rounds: int, folder: Path) -> dict[str, float]:
    catalog = catalogs.load()
    stock = Snapshot("2.10.0", {})
    paths = sorted(path for path in plan.make(stock, catalog).changes if stock.read(path))
    for number in range(len(catalog.fixes), FIXES):
        made_up(number, paths, folder / f"made-up-{number}")
    compileall.compile_dir(Path(torch_overlay.__file__).parent, quiet=1)  # as pip does
    status = [sys.executable, "-m", "torch_overlay", "status", "--python", python]
    commands = {
        "status": status,
        f"status_{FIXES}": [*status, "--patches", str(folder)],
        "import_torch": [python, "-c", "import torch"],
    }
    turns = [{name: _seconds(words) for name, words in commands.items()} for _ in range(rounds)]
    found = {name: statistics.median(turn[name] for turn in turns) for name in commands}
    return found | {
        "ratio": found["status"] / found["import_torch"],
        f"ratio_{FIXES}": found[f"status_{FIXES}"] / found["import_torch"],
    }


def _print(found: dict[str, float]) -> None:
    print("\n".join(f"{name:<13}{value:.3f}" for name, value in found.items()))


def main() -> int:
    args = common.parser("bench-status", __doc__, rounds=9).parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-status-") as folder:
        found = measure(common.python(args), args.rounds, Path(folder))
    script.show(found, _print, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
