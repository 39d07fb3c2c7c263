"""Findings about the order of work: ranks that part, and streams that race. Pure."""

from collections.abc import Iterator

from torch_overlay.check.findings import FaultKind, JobFinding
from torch_overlay.jobs.partings import Parting, RankCall
from torch_overlay.jobs.trials import Trial

_SAME_CALLS = (
    "Have every rank make the same calls in the same order. A rank with no data for a unit must "
    "still run it: pass it a dummy input, and add 0 times the output to the loss."
)
_SAME_GRADIENTS = (
    "Give each of the unit's parameters a gradient on every rank, by adding 0 times the output of "
    "the unused ones to the loss. Or call set_reduce_scatter_unused_params(True) on the model."
)
_WAIT = (
    "Have the later stream wait for the earlier, with wait_stream, record_stream or a "
    "synchronize. If both lines are torch's, check again with --safe, to try our fixes."
)


def find(trial: Trial) -> Iterator[JobFinding]:
    for note in trial.notes_on("parting"):
        yield of_parting([RankCall(**each) for each in note.content["calls"]], note.step)
    for note in trial.notes_on("race"):
        message = f"on a GPU, the result would depend on timing: {note.content['report']}"
        yield JobFinding(FaultKind.RACE, note.step + 1, (note.rank,), message, _WAIT)


def of_parting(calls: Parting, finished_steps: int = 0) -> JobFinding:
    units = list(dict.fromkeys(each.unit for each in calls if each.unit is not None))
    message, advice, fix = "the ranks were about to enter different collectives", _SAME_CALLS, None
    odd = _unevenly_reduced(calls) if len(units) == 1 else []
    if _differ_in_model_alone(calls):
        message = "the ranks were about to enter one collective on behalf of different models"
    elif odd:
        message = "the ranks were about to add up the gradients of different parameters"
        advice, fix = _SAME_GRADIENTS, "fsdp2-unused-params"
    return JobFinding(
        FaultKind.COLLECTIVES_DIFFER,
        finished_steps + 1,
        tuple(sorted(each.rank for each in calls)),
        message,
        advice,
        parameter=odd[0] if odd else None,
        module=_module_among(units),
        fix=fix,
        calls=tuple(calls),
        other_names=(*units, *odd),
    )


def _unevenly_reduced(calls: Parting) -> list[str]:
    """The parameters whose gradients only some ranks bring, if every call brings gradients."""
    reduced = []
    for each in calls:
        if each.gradients is None:
            return []
        reduced.append(set(each.gradients))
    return sorted(set.union(*reduced) - set.intersection(*reduced))


def _differ_in_model_alone(calls: Parting) -> bool:
    kinds = {(each.call, each.unit) for each in calls}
    models = {each.number for each in calls} - {None}
    return len(kinds) == 1 and len(models) > 1


def _module_among(units: list[str]) -> str | None:
    """The first that is not the root, whose name is empty; else the root, if it is there."""
    for unit in units:
        if unit:
            return unit
    return "" if units else None
