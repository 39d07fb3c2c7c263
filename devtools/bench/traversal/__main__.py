"""The cost of the shared container traversal, beside the release's own.

Single calls on common inputs, growth to 10,000 leaves, and the share of a training step.
All times are CPU time of the calling thread.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from devtools import script
from devtools.bench import common
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.planning import plan
from torch_overlay.system import console
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.installed import reading
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views
from torch_overlay.verify import lending


def _run(torch: Interpreter, tools: Path, view: Path, name: str, *args: str) -> Any:
    variables = {"GLOO_SOCKET_IFNAME": "lo", **os.environ, "PYTHONPATH": str(tools)}
    done = subprocess.run(
        [str(torch.python), str(Path(__file__).with_name(name)), *args],
        env=views.environment(view, variables),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise OverlayError(
            f"the benchmark did not run on torch {torch.version}",
            *done.stderr.splitlines()[-20:],
            "Check this build with `torch-overlay verify`.",
        )
    return json.loads(done.stdout.splitlines()[-1])


def _benchmark(torch: Interpreter) -> dict[str, Any]:
    catalog = catalogs.load()
    with reading(torch) as installed:
        bare = installed.bare(catalog)
    planned = plan.make(bare, catalog, [catalog.get("container-casts")])
    planned.refuse_conflicts(torch.version)
    if "torch/distributed/_containers.py" not in planned.changes:
        raise OverlayError(
            f"the container fixes do not apply to torch {torch.version}",
            "Name another interpreter with --python, or leave it out for torch 2.10.",
        )
    with tempfile.TemporaryDirectory(prefix="bench-traversal-") as name:
        folder = Path(name)
        tools = lending.lend(catalog, folder).tools
        stock = views.create(torch.root, bare.changes, folder / "views")
        patched = views.create(torch.root, dict(bare.changes) | planned.changes, folder / "views")
        console.note("single calls")
        results = _run(torch, tools, stock, "calls.py", str(patched / "files"))
        console.note("training steps")
        before, after = (_run(torch, tools, view, "steps.py") for view in (stock, patched))
    results["steps"] = [
        {
            "wrapper": wrapper,
            "stock": old,
            "patched": after[wrapper],
            "added_percent": (after[wrapper]["containers_ms"] - old["containers_ms"])
            / old["step_ms"]
            * 100,
        }
        for wrapper, old in before.items()
    ]
    return {"torch": torch.version, **results}


def _print_tables(results: dict[str, Any]) -> None:
    console.say(f"torch {results['torch']}, CPU time\n")
    console.table(
        [["job", "input", "stock us", "ours us", "ratio"]]
        + [
            [row["job"], row["input"], f"{row['stock_us']:.2f}", f"{row['ours_us']:.2f}"]
            + [f"{row['ours_us'] / row['stock_us']:.2f}"]
            for row in results["calls"]
        ]
    )
    console.say("")
    console.table(
        [["leaves in dataclasses", "stock us a leaf", "ours us a leaf"]]
        + [
            [f"{row['leaves']:,}"]
            + [f"{row[f'{side}_us_per_leaf']:.2f}" for side in ("stock", "ours")]
            for row in results["growth"]
        ]
    )
    console.say("")
    console.table(
        [["wrapper", "step ms", "patched", "of which containers", "patched", "added"]]
        + [
            [row["wrapper"]]
            + [f"{row[side]['step_ms']:.1f}" for side in ("stock", "patched")]
            + [f"{row[side]['containers_ms']:.3f}" for side in ("stock", "patched")]
            + [f"{row['added_percent']:+.2f}%"]
            for row in results["steps"]
        ]
    )


def main() -> int:
    args = common.parser("bench-traversal", __doc__).parse_args()
    script.show(_benchmark(interpreter.find(common.python(args))), _print_tables, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
