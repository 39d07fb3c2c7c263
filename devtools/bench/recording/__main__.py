"""What recording adds to a step of distilgpt2, and to the memory of a small and a large model.

The job measures itself: by turns alone, and under `compare` on stock torch.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools import script
from devtools.bench import common

_JOB = Path(__file__).with_name("job.py")
_STEPS = 6


def _measure(python: str, model: str, batch: int, *, is_recorded: bool) -> list[list[float]]:
    """For each step but the first: its seconds, those in the optimizer, and peak mebibytes."""
    with tempfile.NamedTemporaryFile() as file:
        command = [python, str(_JOB), model, str(batch), str(_STEPS), file.name]
        if is_recorded:
            options = ["--python", python, "--fix", "ddp-dataclass", "--steps", str(_STEPS + 1)]
            command[:0] = [sys.executable, "-m", "torch_overlay", "compare", *options, "--"]
        subprocess.run(command, check=True, capture_output=True)
        return list(map(json.loads, file.read().splitlines()))[1:_STEPS]


def main() -> int:
    parser = common.parser("bench-compare", __doc__, rounds=6)
    parser.add_argument("--batch", type=int, default=2, help="sequences of 128 tokens in a step")
    args = parser.parse_args()
    python, sides = common.python(args), {"alone": False, "recorded": True}
    steps: dict[str, list[list[float]]] = {side: [] for side in sides}
    for number in range(args.rounds):
        for side in sorted(sides, reverse=bool(number % 2)):
            steps[side] += _measure(python, "distilgpt2", args.batch, is_recorded=sides[side])
    found = {
        f"{part}_{side}": statistics.median(step[column] for step in steps[side])
        for column, part in enumerate(("seconds", "optimizer"))
        for side in sides
    }
    found["ratio"] = found["seconds_recorded"] / found["seconds_alone"]
    for size in ("16", "1024"):
        alone, recorded = (_measure(python, size, 1, is_recorded=r)[-1][2] for r in sides.values())
        found[f"more_mib_for_{size}_mib"] = recorded - alone
    script.show(found, common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
