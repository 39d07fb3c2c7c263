"""Time `torch-overlay status` beside `import torch`, in turns, for the same interpreter."""

import compileall
import statistics
import sys
from pathlib import Path

import torch_overlay
from devtools import script
from devtools.bench import common


def measure(python: str, rounds: int) -> dict[str, float]:
    compileall.compile_dir(Path(torch_overlay.__file__).parent, quiet=1)  # as pip does
    commands = {
        "status": [sys.executable, "-m", "torch_overlay", "status", "--python", python],
        "import_torch": [python, "-c", "import torch"],
    }
    turns = [
        {name: common.seconds_of(words) for name, words in commands.items()} for _ in range(rounds)
    ]
    found = {name: statistics.median(turn[name] for turn in turns) for name in commands}
    return found | {"ratio": found["status"] / found["import_torch"]}


def main() -> int:
    args = common.parser("bench-status", __doc__, rounds=9).parse_args()
    script.show(measure(common.python(args), args.rounds), common.print_figures, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
