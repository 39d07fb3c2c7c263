"""The outcome of each of the first seeds, which CI holds the fixes to."""

from pathlib import Path

FILE = Path(__file__).with_name("outcomes.txt")
RELEASE, SEEDS = "2.10", 100
HARD_SEEDS = (216, 611, 939, 1589, 1956)  # Each has found a fault in a container fix.
_HEAD = (
    f"# seed, stock, default, all: on torch {RELEASE}. scripts/generate-jobs --pin writes this.\n"
)

Outcomes = dict[int, list[str]]


def read() -> Outcomes:
    rows = [line.split() for line in FILE.read_text().splitlines() if not line.startswith("#")]
    return {int(seed): outcomes for seed, *outcomes in rows}


def write(outcomes: Outcomes) -> None:
    lines = [f"{seed} {' '.join(each)}\n" for seed, each in outcomes.items()]
    FILE.write_text(_HEAD + "".join(lines))
