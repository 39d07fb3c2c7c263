"""Peak bytes and time of FSDP1's sharded state dict for nested units, stock beside patched.

Each unit holds the next, on two CPU ranks. The peak is the live tensor storage on rank 0 beyond
the model and the shards that are returned. The time is the median call, over rounds in which
stock and patched take turns.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from devtools import script
from devtools.bench import common
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning import plan
from torch_overlay.planning.trees import Changes
from torch_overlay.system import console
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.installed import reading
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views
from torch_overlay.verify import loans

# Not 1.12's fix: there, casting buffers takes time exponential in the depth of nesting.
FIX = "nested-sharded-state-dict"
UNITS = (2, 8, 32)
WIDTH = 512
REPEATS = 10
SIDES = ("stock", "patched")

Figures = dict[str, Any]


def _views(torch: Interpreter, catalog: Catalog) -> dict[str, Changes]:
    """Torch without any fix of ours, and with this one alone, whatever has been applied."""
    with reading(torch) as installed:
        bare = installed.bare(catalog)
    planned = plan.make(bare, catalog, [catalog.get(FIX)])
    planned.refuse_conflicts(torch.version)
    if not planned.steps:
        raise OverlayError(
            f"torch {torch.version} does not need {FIX}, so there is nothing to compare",
            "Name another interpreter with --python, or leave it out for torch 2.10.",
        )
    return {"stock": bare.changes, "patched": dict(bare.changes) | planned.changes}


def _round(torch: Interpreter, loan: loans.Loan, view: Path, out: Path) -> dict[int, Figures]:
    request = out / "request.json"
    request.write_text(json.dumps({"spares": str(loan.spares), "patterns": ["*"]}))
    settings = {"units": UNITS, "width": WIDTH, "repeats": REPEATS, "out": str(out)}
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")} | {
        "STATE_DICT_BENCH": json.dumps(settings),
        "PYTHONPATH": str(loan.tools),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(
        [str(torch.python), "-m", "torch_overlay.verify.launcher", str(request), "job.py"]
        + ["-p", "torch_overlay.testing.plugin", "--ranks-device=cpu", "-q", "--tb=short"],
        cwd=loan.suite,
        env=views.environment(view, variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    files = {units: out / f"{units}.json" for units in UNITS}
    if done.returncode or not all(file.exists() for file in files.values()):
        raise OverlayError(
            f"the benchmark did not run on torch {torch.version}",
            *done.stdout.splitlines()[-20:],
            "Check this build with `torch-overlay verify`.",
        )
    return {units: json.loads(file.read_text()) for units, file in files.items()}


def _summary(rounds: list[Figures]) -> Figures:
    seconds = statistics.median(each for figures in rounds for each in figures["seconds"])
    return max(rounds, key=lambda figures: figures["peak_bytes"]) | {"seconds": seconds}


def _benchmark(torch: Interpreter, rounds: int) -> list[Figures]:
    catalog = catalogs.load()
    changes = _views(torch, catalog)
    runs: dict[str, list[dict[int, Figures]]] = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory(prefix="bench-state-dict-") as name:
        folder = Path(name)
        loan = loans.lend(catalog, folder)
        shutil.copyfile(Path(__file__).with_name("job.py"), loan.suite / "job.py")
        for index in range(rounds):
            for side in SIDES[:: -1 if index % 2 else 1]:
                console.note(f"round {index + 1} of {rounds}: {side}")
                view = views.create(torch.root, changes[side], folder / "views")
                runs[side].append(_round(torch, loan, view, Path(tempfile.mkdtemp(dir=folder))))
    return [
        {"units": units} | {side: _summary([run[units] for run in runs[side]]) for side in SIDES}
        for units in UNITS
    ]


def _print_table(figures: Figures) -> None:
    version, results = figures["torch"], figures["results"]
    unit = results[0]["stock"]["unit_bytes"]
    console.say(f"torch {version}, two CPU ranks, {unit:,} bytes a unit")
    rows = [["units", "stock peak bytes", "patched peak bytes", "stock ms", "patched ms", "ratio"]]
    for result in results:
        stock, patched = (result[side] for side in SIDES)
        rows.append(
            [str(result["units"])]
            + [f"{side['peak_bytes']:,}" for side in (stock, patched)]
            + [f"{side['seconds'] * 1000:.1f}" for side in (stock, patched)]
            + [f"{patched['seconds'] / stock['seconds']:.2f}"]
        )
    console.table(rows)


def main() -> int:
    args = common.parser("bench-state-dict", __doc__, rounds=4).parse_args()
    torch = interpreter.find(common.python(args))
    figures = {"torch": torch.version, "results": _benchmark(torch, args.rounds)}
    script.show(figures, _print_table, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
