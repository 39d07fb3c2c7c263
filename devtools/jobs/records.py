"""What the ranks saw in one run of a job, and whether two runs saw the same."""

import json
import math
import re
from typing import Any

# stage, error, values, notes, passed, memory and collectives, as far as the rank came
Record = dict[str, Any]
Run = list[Record]  # one for each rank

HUNG = "RanksDisagree: the rank hung"
DIED = "Died: the rank's process ended"
_APART = "RanksDisagree"


def lost(error: str) -> Record:
    """The record of a rank that sent none."""
    empty: Record = {"values": {}, "notes": [], "passed": {}, "memory": {}, "collectives": []}
    return empty | {"stage": "unknown", "error": error}


def error_of(record: Record) -> str:
    """A race names the rank's own device, and the first rank to meet it may end the other."""
    return re.sub(r"\bsim:\d+", "sim", record["error"] or "")


def errors(run: Run) -> set[str]:
    """What a rank says when the other has left it does not count, nor how two ranks fell apart."""
    found = {error_of(record) for record in run if record["error"]}
    own = {error for error in found if not error.startswith(_APART) and error != DIED}
    if own or not found:
        return own
    # gloo ends a process whose collective does not match the other's.
    return {DIED} if all(record["error"] == DIED for record in run) else {_APART}


def failure(run: Run) -> str:
    return "; ".join(sorted(errors(run)))


def same_bits(first: Run, second: Run, *, as_far_as_both_came: bool = False) -> bool:
    for a, b in zip(first, second, strict=True):
        ours, theirs = a["values"], b["values"]
        keys = ours.keys() & theirs.keys() if as_far_as_both_came else ours.keys() | theirs.keys()
        # As text, in which a NaN equals itself.
        if any(json.dumps(ours.get(key)) != json.dumps(theirs.get(key)) for key in keys):
            return False
    return True


def difference(run: Run, expected: Run, ignored: str | None = None) -> str:
    """The first value that is off by more than rounding. One that is absent counts as zeros.

    Of a run that failed, only the values that both ranks had recorded by then are compared.
    """
    keys = dict.fromkeys(key for record in (*run, *expected) for key in record["values"])
    for key in keys:
        holders = run[:1] if key.startswith("disk") else run
        if errors(run) and not all(key in record["values"] for record in holders):
            continue
        if ignored and key.startswith(ignored):
            continue
        for rank in range(len(run)):
            ours, theirs = _sums(run, rank, key), _sums(expected, rank, key)
            if not math.dist(ours, theirs) <= 1e-4 * math.hypot(*theirs) + 1e-8:
                return f"{key} on rank {rank} is {_brief(ours)}, and should be {_brief(theirs)}"
    return ""


def _sums(run: Run, rank: int, key: str) -> list[float]:
    """Those of the whole tensors: the rank's own, and every rank's shards."""
    values = [record["values"].get(key, [0.0] * 6) for record in run]
    return [values[rank][index] + sum(each[3 + index] for each in values) for index in range(3)]


def _brief(sums: list[float]) -> str:
    return f"({', '.join(f'{each:.5g}' for each in sums)})"
