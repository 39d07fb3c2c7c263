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


def _measure(python: str, model: str, *, is_recorded: bool) -> list[list[float]]:
    """Seconds and peak mebibytes of each step but the first, which builds the optimizer's state."""
    with tempfile.NamedTemporaryFile() as file:
        command = [python, str(_JOB), model, str(_STEPS), file.name]
        if is_recorded:
            options = ["--python", python, "--fix", "ddp-dataclass", "--steps", str(_STEPS + 1)]
            command[:0] = [sys.executable, "-m", "torch_overlay", "compare", *options, "--"]
        subprocess.run(command, check=True, capture_output=True)
        return list(map(json.loads, file.read().splitlines()))[1:_STEPS]


def main() -> int:
    args = common.parser("bench-compare", __doc__, rounds=2).parse_args()
    python, sides = common.python(args), {"alone": False, "recorded": True}
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for side in [*sides] * args.rounds:
        seconds[side] += [s for s, _ in _measure(python, "distilgpt2", is_recorded=sides[side])]
    found = {f"seconds_{side}": statistics.median(each) for side, each in seconds.items()}
    found["ratio"] = found["seconds_recorded"] / found["seconds_alone"]
    for size in ("16", "1024"):
        alone, recorded = (_measure(python, size, is_recorded=r)[-1][1] for r in sides.values())
        found[f"more_mib_for_{size}_mib"] = recorded - alone
    script.show(found, common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
