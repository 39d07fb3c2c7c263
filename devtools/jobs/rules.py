"""Judges a job on patched torch against stock torch and the unwrapped copy. Pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from devtools.jobs.specs import Spec

Records = list[dict[str, Any]]  # one for each rank
COSTS = {"collectives": "collectives", "memory": "unsharded"}  # with their keys in a record


@dataclass(frozen=True)
class Fault:
    kind: str  # crash, silent, value, identity, data, collectives or memory
    detail: str


def error_of(records: Records, side: str = "wrapped") -> str:
    errors = [record[side]["error"] for record in records if "error" in record[side]]
    return min(errors, key=lambda error: error.startswith("RanksDisagree"), default="")


def is_right(spec: Spec, records: Records) -> bool:
    """Whether the job ran, with the losses and gradients of the unwrapped copy."""
    if error_of(records) or error_of(records, "unwrapped"):
        return False
    ours, plain = ([r[side]["values"] for r in records] for side in ("wrapped", "unwrapped"))
    if any(rank.keys() != plain[0].keys() for rank in ours):  # a unit has lost its parameters
        return False
    for key in plain[0]:
        expected, actual = [rank[key] for rank in plain], [rank[key] for rank in ours]
        if key.startswith(("gradient", "weight")):
            expected = [[sum(pair) / 2 for pair in zip(*expected, strict=True)]] * 2
            if not spec.wrapper.startswith("ddp"):  # each rank has a shard
                actual = [[sum(pair) for pair in zip(*actual, strict=True)]] * 2
        for a, b in zip(actual, expected, strict=True):
            if not math.dist(a, b) <= 1e-4 * math.hypot(*b) + 1e-6:
                return False
    return True


def faults(spec: Spec, stock: Records, patched: Records, *, safe: bool) -> list[Fault]:
    """A fix that is not safe may change what it warned of, and nothing else."""
    excused = not safe and any(record["wrapped"].get("warned") for record in patched)
    if error_of(stock):
        ran_wrong = not error_of(patched) and not is_right(spec, patched)
        if ran_wrong and not spec.leans_on_a_habit and not error_of(patched, "unwrapped"):
            return [Fault("silent", f"it runs and is wrong, where stock has {error_of(stock)}")]
        return []
    was_right = is_right(spec, stock)
    if error := error_of(patched):
        was_meant = was_right or spec.leans_on_a_habit
        return [Fault("crash", error)] if was_meant and not excused else []
    if spec.may_be_refused and not was_right and not is_right(spec, patched):
        return [Fault("silent", "it is neither right nor refused")]
    found: list[Fault] = []
    for old, new in zip(stock, patched, strict=True):
        found += _of_the_data(old["wrapped"], new["wrapped"])
        if was_right:
            found += _of_the_memory(old["wrapped"], new["wrapped"])
        # A later block no longer gets what an earlier one took out, and sends no gradient for it.
        if was_right and not (excused and any(each.use == "pop" for each in spec.arguments)):
            found += _of_the_collectives(spec, old["wrapped"], new["wrapped"])
        if not excused:
            found += _of_the_objects(old["wrapped"], new["wrapped"], safe)
    same = all(
        a["wrapped"]["values"] == b["wrapped"]["values"]
        for a, b in zip(stock, patched, strict=True)
    )
    mended = not was_right and (
        is_right(spec, patched) or spec.leans_on_a_habit and _has_a_constructor(spec)
    )
    if not same and not mended and not excused:
        found.append(Fault("value", "losses or gradients differ from stock's"))
    return list({fault.kind: fault for fault in found}.values())


def beyond_the_usual(found: list[Fault], usual: Records, patched: Records) -> list[Fault]:
    """A hook that is no longer missed may cost exactly what it does for a plain tensor on stock."""

    def is_usual(key: str) -> bool:
        pairs = zip(usual, patched, strict=True)
        return all(a["wrapped"].get(key) == b["wrapped"][key] for a, b in pairs)

    return [f for f in found if f.kind not in COSTS or not is_usual(COSTS[f.kind])]


def _has_a_constructor(spec: Spec) -> bool:
    """Stock torch runs `__post_init__` again, and a habit then hides whether that is mended."""
    kinds = (spec.given, spec.returned, spec.result, spec.side_output)
    return "post-init" in (*kinds, *(argument.kind for argument in spec.arguments))


def _of_the_data(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Fault]:
    """The owner's data is as stock leaves it, or as it was."""
    data = ([n for n in side["notes"] if n.startswith("data")] for side in (old, new))
    for before, after in zip(*data, strict=False):
        if after != before and not after.endswith("True [0.0, 1.0, 2.0, 3.0]"):
            yield Fault("data", f"{after}, and on stock {before}")


def _of_the_objects(old: dict[str, Any], new: dict[str, Any], safe: bool) -> Iterator[Fault]:
    for before, after in zip(old["notes"], new["notes"], strict=False):
        # To pass the owner's object in place of a copy makes no difference until it is written to.
        if after != before and (safe or not after.endswith("owner's: True")):
            yield Fault("identity", f"{after}, and on stock {before}")


def _of_the_memory(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Fault]:
    if any(
        after > before for before, after in zip(old["unsharded"], new["unsharded"], strict=False)
    ):
        yield Fault("memory", f"{new['unsharded']} blocks unsharded, on stock {old['unsharded']}")


def _of_the_collectives(spec: Spec, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Fault]:
    before, after = old["collectives"], new["collectives"]
    if sorted(before) != sorted(after) if spec.hides_activations else before != after:
        yield Fault("collectives", f"{after}, and on stock {before}")
