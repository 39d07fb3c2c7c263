"""Compares a job across a save: stock against patched, and resumed against never stopped."""

from dataclasses import replace

from torch_overlay.compare import differences
from torch_overlay.compare.conclusions import Conclusion, Effect, Inquiry
from torch_overlay.compare.differences import Difference, Noise
from torch_overlay.jobs.trials import KINDS, Summary, Trial

_LOST_IN_A_SAVE = 0.01  # of a norm: a checkpoint may hold its weights in bfloat16
_GOING_ON = "where it goes on after its save"
UNSTEADY = "the job does not repeat itself: fix its seeds and the order of its data"


def decide(resumed: Inquiry, never_stopped: Inquiry) -> Conclusion:
    found = resumed.decide()
    if found.effect is Effect.SAME:
        return _after_same(found, resumed, never_stopped)
    if found.effect is Effect.MENDED:
        return _after_mended(found, resumed, never_stopped)
    if found.effect is Effect.CHANGED:
        return _after_changed(found, resumed, never_stopped)
    runs = [run for side in resumed.runs.values() for run in side]
    if all(run.result == "ran" for run in runs):  # a resume that comes and goes is no noise
        lacks = filter(None, map(why_no_resume, runs))
        return replace(found, reason=next(lacks, found.reason))
    return found


def _after_same(found: Conclusion, resumed: Inquiry, never_stopped: Inquiry) -> Conclusion:
    stock = resumed.runs[()][0]
    if lack := why_no_resume(stock):
        return _inconclusive(found, "nothing differs", lack)
    going_on = never_stopped.decide()  # a save can also harm the run that goes on
    if going_on.effect is not Effect.SAME:
        return replace(going_on, reason=f"{_GOING_ON}, {going_on.reason}")
    found = replace(found, noise=found.noise or going_on.noise)
    if lack := why_too_short(stock, never_stopped.runs[()][0]):
        return _inconclusive(found, "nothing differs", lack)
    for side, fixes in _sides(resumed):
        found = _with_resume(found, side, resumed.runs[fixes][0], never_stopped.runs[fixes][0])
    return found


def _after_mended(found: Conclusion, resumed: Inquiry, never_stopped: Inquiry) -> Conclusion:
    """Only the patched side gets far enough, so it also has to show the job's noise."""
    patched = resumed.runs[resumed.names][0]
    if lack := why_no_resume(patched):
        return _inconclusive(found, found.reason, lack)
    wholes = [never_stopped.launch("patched", resumed.names)]
    if not wholes[0].failure and differ_before_the_save(patched, wholes[0]):
        wholes.append(never_stopped.launch("patched again", resumed.names))
    for whole in wholes:
        if whole.failure:
            return _inconclusive(found, found.reason, f"{_GOING_ON}, it fails: {whole.failure}")
    if lack := why_too_short(patched, wholes[0]):
        return _inconclusive(found, found.reason, lack)
    noise = differences.noise(wholes) if len(wholes) > 1 else None
    return _with_resume(replace(found, noise=noise), "patched", patched, wholes[0])


def _after_changed(found: Conclusion, resumed: Inquiry, never_stopped: Inquiry) -> Conclusion:
    for side, fixes in _sides(resumed):
        trial = resumed.runs[fixes][0]
        if lack := why_no_resume(trial):
            found = _unjudged(found, side, lack)
        else:
            found = _with_resume(found, side, trial, never_stopped.launch(side, fixes))
    return found


def _sides(inquiry: Inquiry) -> list[tuple[str, tuple[str, ...]]]:
    return [("stock", ()), ("patched", inquiry.names)]


def _inconclusive(found: Conclusion, seen: str, lack: str) -> Conclusion:
    return replace(found, effect=Effect.INCONCLUSIVE, reason=f"{seen}, but {lack}")


def _unjudged(found: Conclusion, side: str, why: str) -> Conclusion:
    return replace(found, unjudged_resumes=found.unjudged_resumes | {side: why})


def _with_resume(found: Conclusion, side: str, resumed: Trial, whole: Trial) -> Conclusion:
    if lack := why_not_comparable(resumed, whole):
        return _unjudged(found, side, lack)
    gap = _gap(resumed, whole, found.noise)
    if not gap and found.noise and found.noise.level > differences.LOUDEST:
        return _unjudged(found, side, UNSTEADY)
    return replace(found, resumes=found.resumes | {side: gap})


def why_no_resume(trial: Trial) -> str:
    if trial.saved_after and not trial.is_resumed:
        return _saves_at_its_end(trial)
    if not trial.is_resumed and "save" in trial.reached:
        return (
            f"in {trial.length} steps the job saved only before any weight had moved, "
            "when a resume looks like a fresh start: have it save again, or raise --step-limit"
        )
    if not trial.is_resumed:
        return (
            f"the job saved no checkpoint in {trial.length} steps: "
            "have it save sooner, or raise --step-limit"
        )
    if not _starts_from_its_save(trial):
        return (
            "the job began afresh when it was started again, not with the weights that it saved: "
            "have it resume from its last checkpoint if there is one, "
            "and finish each save before its next step"
        )
    return ""


def _starts_from_its_save(trial: Trial) -> bool:
    """A second start may have other weights than the first for other reasons, such as its seed."""
    fresh: dict[tuple[int, str], Summary] = {}
    again: dict[tuple[int, str], Summary] = {}
    for spot, summary in trial.tensors.items():
        if spot.kind == KINDS[0]:
            is_fresh = spot.step <= (trial.saved_after or 0)
            (fresh if is_fresh else again).setdefault((spot.rank, spot.parameter), summary)
    loaded = others = 0
    for key, saved in trial.saved_weights.items():
        if key not in again or differences.distance(fresh.get(key), again[key]) is None:
            continue
        trained = differences.distance(fresh.get(key), saved) or 0
        gap = differences.distance(saved, again[key]) or 0
        if gap <= max(_LOST_IN_A_SAVE, min(trained, 1) / 2):
            loaded += 1
        else:
            others += 1
    return loaded > others


def why_too_short(resumed: Trial, whole: Trial) -> str:
    if resumed.length >= whole.length:
        return ""
    return (
        f"the resumed job ended after step {resumed.length}, "
        f"and one that never stopped got to step {whole.length}: see why with --logs"
    )


def why_not_comparable(resumed: Trial, whole: Trial) -> str:
    """Both must have recorded a step after the save, and a run records none on its way to one."""
    if resumed.is_uneven or whole.is_uneven:
        return "the ranks take different numbers of steps, so the two runs' steps cannot be paired"
    if resumed.saves_late:
        return "the job saves on another thread, so it is not known which step it saved"
    save = resumed.saved_after or 0
    has_shared_step = any(spot.step > save and spot in whole.tensors for spot in resumed.tensors)
    if has_shared_step and (whole.saved_after or 0) <= save:
        return ""
    if whole.failure:
        return f"the run that never stopped fails: {whole.failure}"
    if whole.saved_after != save:
        return "the job does not save after the same step in every run: have it save by step count"
    return _saves_at_its_end(whole)


def _saves_at_its_end(trial: Trial) -> str:
    return (
        f"the job saves only at its last step, {trial.saved_after}, "
        "so no later step shows how it should go on: "
        "have it save sooner, as with Trainer's save_steps"
    )


def differ_before_the_save(resumed: Trial, whole: Trial) -> bool:
    """If so, the job has noise of its own."""
    first = differences.first(resumed, whole)
    return first is not None and first.step <= (resumed.saved_after or 0)


def _gap(resumed: Trial, whole: Trial, noise: Noise | None) -> Difference | None:
    for difference in differences.every(resumed, whole, noise):
        is_after = difference.step > (resumed.saved_after or 0)
        if is_after and difference.kind in KINDS[1:]:
            return difference
    if whole.failure or resumed.length < whole.length:
        return next(differences.every(resumed, whole, noise), None)
    return None
