"""Compares a job across a save: stock against patched, and resumed against never stopped."""

from dataclasses import replace

from torch_overlay.compare import differences
from torch_overlay.compare.conclusions import Conclusion, Effect, Inquiry
from torch_overlay.compare.differences import Difference, Noise
from torch_overlay.jobs.trials import KINDS, Summary, Trial

_LOST_IN_A_SAVE = 0.01  # of a norm: a checkpoint may hold its weights in bfloat16


def decide(resumed: Inquiry, never_stopped: Inquiry) -> Conclusion:
    found = resumed.decide()
    if found.effect is Effect.INCONCLUSIVE:
        runs = [run for side in resumed.runs.values() for run in side]
        if all(run.result == "ran" for run in runs):  # a resume that comes and goes is no noise
            lacks = filter(None, map(why_no_resume, runs))
            return replace(found, reason=next(lacks, found.reason))
    if found.effect not in (Effect.SAME, Effect.CHANGED):
        return found
    sides = {"stock": (), "patched": resumed.names}
    stock = resumed.runs[()][0]
    if lack := why_no_resume(stock):
        lack = f"nothing differs, but {lack}"
        is_same = found.effect is Effect.SAME
        return replace(found, effect=Effect.INCONCLUSIVE, reason=lack) if is_same else found
    if found.effect is Effect.CHANGED:
        whole = {side: never_stopped.launch(side, fixes) for side, fixes in sides.items()}
    else:  # a save can also harm the run that goes on
        going_on = never_stopped.decide()
        if going_on.effect is not Effect.SAME:
            return replace(going_on, reason=f"where it goes on after its save, {going_on.reason}")
        found = replace(found, noise=found.noise or going_on.noise)
        whole = {side: never_stopped.runs[fixes][0] for side, fixes in sides.items()}
        if lack := why_too_short(stock, whole["stock"]):
            return replace(found, effect=Effect.INCONCLUSIVE, reason=f"nothing differs, but {lack}")
    gaps = {}
    for side, fixes in sides.items():
        gaps[side] = _gap(resumed.runs[fixes][0], whole[side], found.noise)
    return replace(found, resumes=gaps)


def why_no_resume(trial: Trial) -> str:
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


def _gap(resumed: Trial, whole: Trial, noise: Noise | None) -> Difference | None:
    for difference in differences.every(resumed, whole, noise):
        is_after = difference.step > (resumed.saved_after or 0)
        if is_after and difference.kind in KINDS[1:]:
            return difference
    if whole.failure or resumed.length < whole.length:
        return next(differences.every(resumed, whole, noise), None)
    return None
