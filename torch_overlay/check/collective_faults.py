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
    odd: list[str] = []
    if len(units) == 1 and all(each.gradients is not None for each in calls):
        reduced = [set(each.gradients or ()) for each in calls]
        odd = sorted(set.union(*reduced) - set.intersection(*reduced))
    is_alike = len({(each.call, each.unit) for each in calls}) == 1
    if is_alike and len({each.number for each in calls} - {None}) > 1:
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
        module=next(filter(None, units), "") if units else None,
        fix=fix,
        calls=tuple(calls),
        other_names=(*units, *odd),
    )
