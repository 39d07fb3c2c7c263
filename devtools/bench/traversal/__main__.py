"""What the fixes add to a training step, with small arguments and with large ones.

Stock torch and the safe fixes take turns, and each figure is the median of their turns' ratios.
"""

import statistics
from contextlib import ExitStack
from typing import Any

from devtools import script
from devtools.bench import common
from devtools.workers import Worker, worker
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Choice
from torch_overlay.system import console
from torch_overlay.targets import interpreter


def _case(workers: dict[str, Worker], wrapper: str, argument: str, rounds: int) -> dict[str, Any]:
    def time(side: str) -> float:
        workers[side].ask([wrapper, argument])
        return float(workers[side].answer())

    turns = [(time("stock"), time("safe")) for _ in range(rounds)]
    stock = statistics.median(old for old, _ in turns)
    return {
        "wrapper": wrapper,
        "argument": argument,
        "stock_ms": stock,
        "safe_ratio": statistics.median(new / old for old, new in turns),
        "all_ratio": time("all") / stock,  # one turn: it may take seconds
    }


def _print_table(results: dict[str, Any]) -> None:
    console.say(f"torch {results['torch']}, CPU time of a step\n")
    rows = [
        [case["wrapper"], case["argument"], f"{case['stock_ms']:.1f}"]
        + [f"{case[ratio]:.2f}" for ratio in ("safe_ratio", "all_ratio")]
        for case in results["cases"]
    ]
    console.table([["wrapper", "each block gets", "stock ms", "--safe", "every fix"], *rows])


def main() -> int:
    args = common.parser("bench-traversal", __doc__, rounds=121).parse_args()
    torch, catalog = interpreter.find(common.python(args)), catalogs.load()
    chosen = {"stock": [], "safe": catalog.select(Choice(safe=True)), "all": list(catalog.fixes)}
    with common.on_one_core(), ExitStack() as stack:
        workers = {
            side: stack.enter_context(worker(f"{__package__}.steps", torch, catalog, fixes))
            for side, fixes in chosen.items()
        }
        names = [each.answer() for each in workers.values()][0]
        cases = [_case(workers, w, a, args.rounds) for w, a in names]
    script.show({"torch": torch.version, "cases": cases}, _print_table, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
