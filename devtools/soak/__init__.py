"""Run many tests in a row, with every kind of ending, and watch the harness's own process."""

import random
from dataclasses import dataclass

COUNT_VARIABLE = "SOAK_TESTS"
SAMPLES_VARIABLE = "SOAK_SAMPLES"

# kind: (share, outcome, start of the message)
KINDS = {
    "pass": (10, "passed", ""),
    "skip": (1, "skipped", "not today"),
    "xfail": (1, "xfailed", "KeyError: {rank}"),
    "raise": (3, "failed", "ValueError: raised on {rank}"),
    "segfault": (2, "failed", "RankCrashed: rank {rank} was killed by SIGSEGV"),
    "kill": (2, "failed", "RankCrashed: rank {rank} was killed by SIGKILL"),
    "exit": (1, "failed", "RankCrashed: rank {rank} exited with code 0"),
    "hang": (1, "failed", "RanksTimedOut: "),
}


@dataclass(frozen=True)
class Case:
    number: int
    kind: str
    size: int
    rank: int  # the one that misbehaves, while the others wait for it in a collective

    def __str__(self) -> str:
        return f"{self.number}-{self.kind}"


def plan(count: int) -> list[Case]:
    """The same cases every time, with each kind in every 21."""
    chance = random.Random(0)
    deck = [kind for kind, (share, _, _) in KINDS.items() for _ in range(share)]
    kinds: list[str] = []
    while len(kinds) < count:
        kinds += chance.sample(deck, len(deck))
    sizes = chance.choices((2, 3), weights=(4, 1), k=count)
    return [Case(n, kinds[n], sizes[n], chance.randrange(sizes[n])) for n in range(count)]
