"""Judges a job on patched torch against stock torch and the unwrapped copy. Pure.

A job that runs on stock torch gives a `crash` or a `value` finding if the fixes make it fail or
compute something else that is not right. One that fails on stock torch gives `error` or `silent`,
and its values up to the failure are judged too. The other findings are:

- `identity`: a unit gets a copy or a cast that stock torch does not make, or the caller's
  container is left with other contents.
- `data`: the caller's tensor is changed.
- `collectives`: a job that computes what stock torch does sends other collectives.
- `memory`: such a job has more blocks unsharded during the backward, keeps the old model alive
  after a resume, or holds state for more frozen parameters.

Five cases have an expectation of their own. No warning excuses anything.

- Lost state. A strict load of a checkpoint that lacks state has no right result, and must stay an
  error. Where stock torch accepts it, the job must give stock's bits, or those of an unwrapped copy
  whose lost state starts afresh.
- Copies and casts. Stock torch copies some containers and casts some tensors on their way into a
  unit, which changes what a job computes. Each run records what its units received, and the
  unwrapped copy is passed its arguments in the same way.
- Opt-in fixes. A unit may also receive the documented cast or move, and what it writes into a
  container reaches the caller. The job must then match an unwrapped copy that does the same. An
  output in a container may be cast as a plain one is. `fsdp2-tied-weights` may refuse a weight that
  is tied across units, and `nested-sharded-state-dict` may add its all-reduce of one number.
- Two faults in one job. A fix may mend the first and so uncover the second. The patched job must
  then have the values that stock torch gives for a twin (see `twins`). A new error must be the one
  that stock torch gives for a twin, or for the job with one thing less.
- A missed hook. Stock torch can miss a hook and be right by luck, and is then cheaper than it
  should be. Patched, the job may cost exactly what its twin with plain tensors costs on stock.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from devtools.jobs import records, specs
from devtools.jobs.records import Run
from devtools.jobs.specs import Argument, Spec
from devtools.jobs.twins import twins, with_plain_arguments

_TIED = "fsdp2-tied-weights"
_NESTED, _VOTE = "nested-sharded-state-dict", "all_reduce 1 torch.int64"
_LACKS_STATE = "the checkpoint lacks optimizer state"

Passing = dict[str, Any]  # how a unit received one argument


@dataclass(frozen=True)
class Fault:
    kind: str  # crash, error, silent, value, identity, data, collectives or memory
    detail: str


class Evidence(Protocol):
    """The runs on stock torch by which a patched one is judged."""

    def stock(self, spec: Spec) -> Run: ...

    def unwrapped(self, spec: Spec, like: Run, *, writes_reach_the_caller: bool) -> Run:
        """The unwrapped copy, passed its arguments as the units of that run were."""


def outcome(spec: Spec, run: Run, evidence: Evidence, opt_ins: frozenset[str]) -> str:
    """`right`, `wrong`, or the type of the error."""
    if failure := records.failure(run):
        return failure.partition(":")[0]
    unwrapped = evidence.unwrapped(spec, run, writes_reach_the_caller=bool(opt_ins))
    return "wrong" if _unlike(run, unwrapped) else "right"


def faults(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    """`opt_ins` names the opt-in fixes that were on."""
    if wrong_error := list(_of_the_error(spec, patched, evidence, opt_ins)):
        yield from wrong_error
        return
    yield from _of_the_passing(spec, patched, evidence, opt_ins)
    yield from _of_the_notes(spec, patched, evidence, opt_ins)
    yield from _of_the_values(spec, patched, evidence, opt_ins)
    if not records.errors(evidence.stock(spec)) and not records.errors(patched):
        yield from _of_the_costs(spec, patched, evidence, opt_ins)


def _unlike(run: Run, unwrapped: Run) -> str:
    if records.errors(unwrapped) and not records.errors(run):
        return f"it runs, where the unwrapped copy has {records.failure(unwrapped)}"
    return records.difference(run, unwrapped)


def _is_refused(spec: Spec, run: Run, opt_ins: frozenset[str]) -> bool:
    """Whether the error is that of an opt-in fix which says that it refuses this job."""
    is_meant = _TIED in opt_ins and spec.family == "fsdp2" and spec.tied == "across-units"
    refusal = r"ValueError: .* already managed by another FSDP group"
    return is_meant and all(re.match(refusal, record["error"]) for record in run)


def _of_the_error(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    stock = evidence.stock(spec)
    ours, theirs = records.errors(patched), records.errors(stock)
    if not ours or _is_refused(spec, patched, opt_ins):
        return
    if not theirs:
        yield Fault("crash", records.failure(patched))
    elif ours != theirs or _stage(patched) != _stage(stock):
        # A mended fault may have hidden a second one. Stock torch then fails in just that way
        # once the job avoids the first.
        for near in (*twins(spec), *specs.simpler(spec)):
            other = evidence.stock(near)
            if records.errors(other) == ours and _stage(other) == _stage(patched):
                return
        yield Fault("error", f"{records.failure(patched)}, and on stock {records.failure(stock)}")


def _stage(run: Run) -> set[str]:
    own = records.errors(run)
    return {record["stage"] for record in run if records.error_of(record) in own}


def _of_the_values(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    stock = evidence.stock(spec)
    if _has_the_bits_of(patched, stock):
        return
    unwrapped = evidence.unwrapped(spec, patched, writes_reach_the_caller=bool(opt_ins))
    difference = _unlike(patched, unwrapped)
    if _LACKS_STATE in records.failure(unwrapped) and _stock_takes_the_checkpoint(spec, evidence):
        difference = records.difference(patched, unwrapped)  # what it lacks must start afresh
    if records.errors(stock):
        if difference and not _is_like_a_twin(spec, patched, evidence):
            yield Fault("silent", f"{difference}. Stock has {records.failure(stock)}")
        return
    as_on_stock = evidence.unwrapped(spec, stock, writes_reach_the_caller=False)
    if _unlike(stock, as_on_stock):
        if difference and not _is_like_a_twin(spec, patched, evidence):
            yield Fault("value", f"{difference}. Stock is wrong in another way")
    elif difference:
        yield Fault("value", difference)
    elif not opt_ins or _is_passed_alike(patched, stock, unwrapped, as_on_stock):
        if opt_ins and _has_its_output_cast(spec, patched, evidence):
            return
        yield Fault("value", "the bits differ from stock's, which are right")


def _stock_takes_the_checkpoint(spec: Spec, evidence: Evidence) -> bool:
    """In this job or, if that fails before the load, in a twin."""
    stock = evidence.stock(spec)
    if "load" in _stage(stock):
        return False
    jobs = (spec, *(twin for twin in twins(spec) if twin.resumes))
    return any(not records.errors(evidence.stock(job)) for job in jobs)


def _has_its_output_cast(spec: Spec, patched: Run, evidence: Evidence) -> bool:
    """The opt-in fixes cast an output in any container, as stock torch does a plain one."""
    has_output_dtype = any("output_dtype" in value for _, value in spec.options)
    return has_output_dtype and records.same_bits(patched, evidence.stock(specs.unhidden(spec)))


def _has_the_bits_of(patched: Run, stock: Run) -> bool:
    if not records.errors(patched):
        return not records.errors(stock) and records.same_bits(patched, stock)
    for new, old in zip(patched, stock, strict=True):
        if not new["values"].keys() <= old["values"].keys():
            return False
    return records.same_bits(patched, stock, as_far_as_both_came=True)


def _is_passed_alike(patched: Run, stock: Run, unwrapped: Run, as_on_stock: Run) -> bool:
    """Whether the opt-in fixes had no reason to change a bit: no other cast, no other write."""
    for new, old in zip(patched, stock, strict=True):
        for key, seen in new["passed"].items():
            if seen["received"] != old["passed"].get(key, seen)["received"]:
                return False
    return records.same_bits(unwrapped, as_on_stock)


def _is_like_a_twin(spec: Spec, patched: Run, evidence: Evidence) -> bool:
    """Whether what is left, once one fault is mended, is a second fault of stock torch's own."""
    for twin in twins(spec):
        run = evidence.stock(twin)
        # A twin with no checkpoint says nothing of the disk, so the unwrapped copy must.
        ignored = "disk" if spec.resumes and not twin.resumes else None
        if records.errors(run) - records.errors(patched):
            continue
        if records.difference(patched, run, ignored):
            continue
        if ignored is None or _disk_is_right(spec, patched, evidence):
            return True
    return False


def _disk_is_right(spec: Spec, patched: Run, evidence: Evidence) -> bool:
    def disk_of(run: Run) -> Run:
        found = []
        for record in run:
            values = {k: v for k, v in record["values"].items() if k.startswith("disk")}
            found.append(record | {"values": values, "error": ""})
        return found

    unwrapped = evidence.unwrapped(spec, patched, writes_reach_the_caller=False)
    ours = disk_of(patched)
    return any(not records.difference(ours, disk_of(x)) for x in (evidence.stock(spec), unwrapped))


def _of_the_notes(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    """The owner finds in its containers what it does on stock, or in the unwrapped copy."""
    for rank, (old, new) in enumerate(zip(evidence.stock(spec), patched, strict=True)):
        for index, note in enumerate(new["notes"]):
            if [note] == old["notes"][index : index + 1]:
                continue
            unwrapped = evidence.unwrapped(spec, patched, writes_reach_the_caller=bool(opt_ins))
            expected = unwrapped[rank]["notes"][index : index + 1]
            if [note] != expected:
                kind = "data" if note.startswith("data") else "identity"
                yield Fault(kind, f"{note}, and should be: {''.join(expected)}")


def _of_the_passing(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    for rank, record in enumerate(patched):
        for key, seen in record["passed"].items():
            argument = spec.named_arguments[key.split()[0]]
            for usual in _usual_passing(spec, rank, key, seen, evidence):
                if _looks(argument, usual) == _looks(argument, seen):
                    break
                if opt_ins and _is_documented(spec, argument, seen, usual):
                    break
            else:
                usual = evidence.stock(spec)[rank]["passed"].get(key, "not reached")
                yield Fault("identity", f"{key} is {seen}, and on stock {usual}")


def _usual_passing(
    spec: Spec, rank: int, key: str, seen: Passing, evidence: Evidence
) -> Iterator[Passing]:
    """Stock's, for that call. Where it fails sooner: none at all, or stock's in a job nearby."""
    passed = evidence.stock(spec)[rank]["passed"]
    if key in passed:
        yield passed[key]
        return
    yield seen | {"copied": False, "replaced": False, "received": seen["sent"]}
    call = key.partition(" in ")[0]  # the argument and the unit, in any forward
    for near in (spec, *twins(spec), *specs.simpler(spec)):
        if len(near.arguments) == len(spec.arguments):
            passed = evidence.stock(near)[rank]["passed"]
            yield from (each for name, each in passed.items() if name.startswith(call))


def _looks(argument: Argument, seen: Passing) -> tuple[object, ...]:
    """A tensor that needs a gradient is replaced by every hook, which nobody can rely on."""
    return seen["copied"], seen["received"], seen["replaced"] and argument.content == "data"


def _is_documented(spec: Spec, argument: Argument, seen: Passing, usual: Passing) -> bool:
    """The opt-in fixes cast and move in every container, and copy one only to replace a tensor."""
    sent, received = seen["sent"], seen["received"]
    if sent == received:
        if usual["sent"] != usual["received"] and sent == usual["sent"]:
            return False  # a cast or a move of stock's is gone
        if argument.content == "data" and seen["replaced"]:
            return False
    else:
        if sent is None or received is None:
            return False
        if received.split()[0] not in (sent.split()[0], "float32" if spec.casts else ""):
            return False
    holds_activations = argument.use in ("write", "write-by-closure")
    return not seen["copied"] or seen["replaced"] or holds_activations


def _of_the_costs(
    spec: Spec, patched: Run, evidence: Evidence, opt_ins: frozenset[str]
) -> Iterator[Fault]:
    """Where stock torch misses a hook and is right by luck, it is cheaper than it should be."""
    stock = evidence.stock(spec)
    if records.difference(patched, stock):
        return  # another computation, with costs of its own
    for old, new in zip(stock, patched, strict=True):
        for name, counts in new["memory"].items():
            before = old["memory"].get(name, [])
            is_more = any(a > b for a, b in zip(counts, before, strict=False))
            if is_more and not _is_usual(spec, patched, evidence, "memory"):
                yield Fault("memory", f"{name}: {counts}, and on stock {before}")
        before, after = old["collectives"], new["collectives"]
        differs = sorted(before) != sorted(after) if spec.hides_activations else before != after
        if _NESTED in opt_ins and _has_only_votes_more(spec, before, after):
            continue
        if differs and not _is_usual(spec, patched, evidence, "collectives"):
            yield Fault("collectives", f"{after}, and on stock {before}")


def _has_only_votes_more(spec: Spec, before: list[str], after: list[str]) -> bool:
    """That fix has a unit vote in each state dict."""
    if spec.family != "fsdp1" or spec.checkpoint == "none" or Counter(before) - Counter(after):
        return False
    return set(Counter(after) - Counter(before)) == {_VOTE}


def _is_usual(spec: Spec, patched: Run, evidence: Evidence, cost: str) -> bool:
    """Whether the job costs exactly what it does on stock torch with plain tensors."""
    if not spec.hides_activations:
        return False
    plain = specs.unhidden(spec)
    for twin in (plain, with_plain_arguments(plain)):
        if [each[cost] for each in evidence.stock(twin)] == [each[cost] for each in patched]:
            return True
    return False
