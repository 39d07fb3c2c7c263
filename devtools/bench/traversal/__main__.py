"""What the fixes add to a training step, with small arguments and with large ones.

Stock torch and the safe fixes take turns in several pairs of processes, and each figure is the
median of their turns' ratios.
"""

import collections
import functools
import random
import statistics
from typing import Any

from devtools import script
from devtools.bench import common
from devtools.workers import Worker, worker
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Choice
from torch_overlay.system import console
from torch_overlay.targets import interpreter

# One process is up to 3% faster than the next for as long as it lives, whatever it runs.
STARTS = 7

Case = tuple[str, str]


def _time(side: Worker, case: Case) -> float:
    side.ask(list(case))
    return float(side.answer())


def _cases(side: Worker) -> list[Case]:
    return [(wrapper, argument) for wrapper, argument in side.answer()]


def _take_turns(stock: Worker, safe: Worker, rounds: int) -> dict[Case, list[tuple[float, float]]]:
    _cases(stock)
    cases, turns = _cases(safe), {}
    random.shuffle(cases)  # what ran earlier decides where a case's objects lie in memory
    for case in cases:
        turns[case] = [(_time(stock, case), _time(safe, case)) for _ in range(rounds)]
    return turns


def _figures(case: Case, turns: list[tuple[float, float]], with_all: float) -> dict[str, Any]:
    stock = statistics.median(old for old, _ in turns)
    return {
        "wrapper": case[0],
        "argument": case[1],
        "stock_ms": stock,
        "safe_ratio": statistics.median(new / old for old, new in turns),
        "all_ratio": with_all / stock,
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
    args = common.parser("bench-traversal", __doc__, rounds=21).parse_args()
    torch, catalog = interpreter.find(common.python(args)), catalogs.load()
    start = functools.partial(worker, f"{__package__}.steps", torch, catalog)
    turns: dict[Case, list[tuple[float, float]]] = collections.defaultdict(list)
    with common.on_one_core():
        for _ in range(STARTS):
            with start([]) as stock, start(catalog.select(Choice(safe=True))) as safe:
                for case, taken in _take_turns(stock, safe, args.rounds).items():
                    turns[case] += taken
        with start(list(catalog.fixes)) as every_fix:  # one turn: it may take seconds
            with_all = {case: _time(every_fix, case) for case in _cases(every_fix)}
    cases = [_figures(case, turns[case], taken) for case, taken in with_all.items()]
    script.show({"torch": torch.version, "cases": cases}, _print_table, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
