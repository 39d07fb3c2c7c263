"""What `compare` and `check` add to a step and to memory, and how many runs find a culprit.

The job measures its own CPU time: alone, as the patched side of `compare`, which also
notes the fixes whose lines run, and under `check`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from devtools import script
from devtools.bench import common

_JOB, _SHARDED_JOB = (Path(__file__).with_name(name) for name in ("job.py", "sharded_job.py"))
_EXAMPLE = Path(__file__).parents[3] / "examples/dataclass_output.py"
_STEPS, _SHARDED_STEPS = 4, 20
_SIDES = ("alone", "compare", "check")
Figures = dict[str, float]


def _measure(python: str, side: str, job: list[object], steps: int) -> list[list[float]]:
    """What the job has to say of each step but the first."""
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers")
        if side == "alone":
            command = [python, *map(str, [*job, steps, answers])]
            subprocess.run(command, check=True, capture_output=True)
        else:
            # In place, since the job answers through a file. It is halted inside its last step.
            words = ["--in-place", "--steps", steps + 1, "--", python, *job, steps + 1, answers]
            _record(python, side, *words)
        return list(map(json.loads, answers.read_text().splitlines()))[1 - steps :]


def _record(python: str, name: str, *words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "torch_overlay", name, "--python", python, "--json"]
    done = subprocess.run([*command, *map(str, words)], check=True, capture_output=True)
    return json.loads(done.stdout)


def _step(python: str, args: argparse.Namespace) -> Figures:
    steps: dict[str, list[list[float]]] = {side: [] for side in _SIDES}

    def second_run(side: str) -> list[list[float]]:
        """`compare` runs the job on stock torch first."""
        for _ in range(1 if side == "compare" else 2):
            found = _measure(python, side, [_JOB, "distilgpt2", args.batch], _STEPS)
        return found

    for _ in range(args.rounds):
        # The machine's speed drifts over minutes, so the sides run at the same time.
        with common.on_one_core(), ThreadPoolExecutor() as pool:
            runs = {side: pool.submit(second_run, side) for side in _SIDES}
        for side, run in runs.items():
            steps[side] += run.result()
    found = {}
    for column, part in enumerate(("seconds", "optimizer")):
        for side in _SIDES:
            found[f"{part}_{side}"] = statistics.median(step[column] for step in steps[side])
    for side in _SIDES[1:]:
        found[f"ratio_{side}"] = found[f"seconds_{side}"] / found["seconds_alone"]
        added = found[f"optimizer_{side}"] - found["optimizer_alone"]
        found[f"share_in_optimizer_{side}"] = added / found["seconds_alone"]
    return found


def _memory(python: str, args: argparse.Namespace) -> Figures:
    found = {}
    for size in (16, 1024):
        peaks = {side: _measure(python, side, [_JOB, size, 1], _STEPS)[-1][2] for side in _SIDES}
        for side in _SIDES[1:]:
            found[f"more_mib_for_{size}_mib_{side}"] = peaks[side] - peaks["alone"]
    return found


def _ranks(python: str, args: argparse.Namespace) -> Figures:
    found = {}
    for ranks, width in ((2, 64), (4, 64), (8, 64), (2, 1024)):
        job, case = [_SHARDED_JOB, ranks, width], f"{ranks}_ranks_width_{width}"
        for side in ("alone", "check"):
            steps = _measure(python, side, job, _SHARDED_STEPS)
            found[f"ms_{case}_{side}"] = 1000 * statistics.median(step[0] for step in steps)
        written = steps[-1][1] - steps[0][1]
        found[f"bytes_a_rank_and_step_{case}"] = written / (len(steps) - 1) / ranks
    return found


def _culprit(python: str, args: argparse.Namespace) -> Figures:
    """For our example: as it is, and with its error hidden."""
    job = ["torchrun", "--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]
    job += ["--rdzv-endpoint=127.0.0.1:0", str(_EXAMPLE)]
    silencer = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
    found: Figures = {}
    for name, command in (("runs_to_a_culprit", job), ("runs_without_a_clue", silencer + job)):
        found[name] = len(_record(python, "compare", "--in-place", "--", *command)["runs"])
    return found


_PARTS = {"step": _step, "memory": _memory, "ranks": _ranks, "culprit": _culprit}


def main() -> int:
    parser = common.parser("bench-compare", __doc__, rounds=1)
    parser.add_argument("--batch", type=int, default=8, help="sequences of 128 tokens in a step")
    parser.add_argument("--only", choices=_PARTS, action="append", help="measure just this part")
    args = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    python = common.python(args)
    found: Figures = {}
    for part in args.only or _PARTS:
        found |= _PARTS[part](python, args)
    script.show(found, common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
