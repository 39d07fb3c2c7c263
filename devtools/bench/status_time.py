"""Time `torch-overlay status` beside `import torch`, in turns, for the same interpreter."""

import argparse
import json
import statistics
import subprocess
import sys
import time

from devtools import envs


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-status", description=__doc__)
    parser.add_argument("--python", help="by default, that of `scripts/env 2.10`")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    python = args.python or str(envs.ensure("2.10.0"))
    commands = {
        "status": [sys.executable, "-m", "torch_overlay", "status", "--python", python],
        "import_torch": [python, "-c", "import torch"],
    }
    rounds = [{name: _seconds(command) for name, command in commands.items()} for _ in range(9)]
    result = {name: statistics.median(times[name] for times in rounds) for name in commands}
    result["ratio"] = result["status"] / result["import_torch"]
    lines = (f"{name:<13}{value:.3f}" for name, value in result.items())
    print(json.dumps(result) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
