"""Time the whole suite, with every fix on, on the CPU and on the simulated accelerator."""

import time
from typing import Any

from devtools import script, workers
from devtools.bench import common
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.targets import interpreter
from torch_overlay.verify import suite_runner
from torch_overlay.verify.results import counts
from torch_overlay.verify.suite_runner import EVERYTHING, Job, Settings

GOAL = 2


def measure(python: str) -> dict[str, Any]:
    torch, catalog = interpreter.find(python), catalogs.load()
    changes = workers.changes_for(torch, catalog, catalog.fixes)
    found: dict[str, Any] = {}
    for device in ("cpu", "sim"):
        with suite_runner.runner(torch, catalog, Settings(device)) as runner:
            runner.run([Job("compiling", changes, ("test_plain_controls.py::test_ddp",))])
            start = time.perf_counter()
            run = runner.run_in_shards(Job(f"on {device}", changes, EVERYTHING))
            found[device] = {"seconds": round(time.perf_counter() - start), **counts(run.tests)}
        if run.trouble or found[device]["failed"]:
            raise OverlayError(f"the suite does not pass on {device}", "Run `verify` to see why.")
    return found | {"ratio": round(found["sim"]["seconds"] / found["cpu"]["seconds"], 2)}


def _print(found: dict[str, Any]) -> None:
    for device, name in (("cpu", "CPU"), ("sim", "simulated accelerator")):
        print(f"{name:21} {found[device]['seconds']:4} s, {found[device]['passed']} tests pass")
    print(f"ratio                 {found['ratio']:4} (goal: at most {GOAL})")


def main() -> int:
    args = common.parser("bench-sim", __doc__).parse_args()
    found = measure(common.python(args))
    script.show(found, _print, as_json=args.json)
    return int(found["ratio"] > GOAL)


if __name__ == "__main__":
    script.run(main)
