"""Makes the runs that a check takes, and gathers what they show and what they cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from torch_overlay.check import (
    bucket_rounding,
    checkpoint_faults,
    collective_faults,
    gradient_faults,
    model_faults,
    replica_faults,
    wrapper_faults,
)
from torch_overlay.check.findings import FaultKind, JobFinding, Waiver
from torch_overlay.compare import differences, replicas, resumes
from torch_overlay.jobs.job_runs import Launcher
from torch_overlay.jobs.partings import Parting
from torch_overlay.jobs.recorder import settings
from torch_overlay.jobs.trials import MILESTONES, Trial

_NO_STEP = "no step was seen: the job must step a torch.optim.Optimizer"
_IF_IT_SHOULD_TRAIN = (
    "If that should train, look for a detach, a no_grad, or reentrant checkpointing behind frozen "
    "layers"
)
_MOST_NAMES = 6
_ENDS_THE_JOB = (FaultKind.RACE, FaultKind.COLLECTIVES_DIFFER)


@dataclass
class Examination:
    waivers: Sequence[Waiver]
    trials: Sequence[Trial] = ()
    findings: list[JobFinding] = field(default_factory=list)
    waived: list[JobFinding] = field(default_factory=list)
    failure: str = ""  # why the check did not get to its end
    remarks: list[str] = field(default_factory=list)  # on what could not be judged

    def waives(self, parting: Parting) -> bool:
        return self._is_waived(collective_faults.of_parting(parting))

    def run(self, launcher: Launcher, names: Sequence[str], *, across_a_save: bool) -> None:
        """`names` are fixes to lay over the torch."""
        self.trials = launcher.trials
        trial = launcher.run(
            "checked", names, settings.TO_SAVE if across_a_save else settings.STEPS
        )
        found = list(_faults_of(trial))
        self.failure = _failure_of(trial)
        has_ended_it = any(each.kind in _ENDS_THE_JOB for each in found)
        if trial.is_resumed and trial.failure and not has_ended_it:
            found.append(checkpoint_faults.of_failed_resume(trial))
        elif across_a_save and not self.failure:
            found += self._faults_of_the_resume(launcher, trial)
        for finding in sorted(found, key=lambda each: list(FaultKind).index(each.kind)):
            (self.waived if self._is_waived(finding) else self.findings).append(finding)

    @property
    def not_reached(self) -> list[str]:
        reached = {name for trial in self.trials for name in trial.reached}
        idle = [f"optimizer {each}" for each in self.trials[0].idle]
        return [name for name in MILESTONES if name not in reached] + idle

    def not_seen(self, *, is_simulated: bool) -> Iterator[str]:
        trial = self.trials[0]
        yield f"anything after step {trial.length}"
        if len(trial.steps) < trial.world:
            yield f"{trial.world - len(trial.steps)} of the {trial.world} ranks"
        if trial.length and not replicas.are_seen(trial):
            yield "whether gradients are reduced: no two ranks hold the same part of a weight"
        if names := replica_faults.not_compared(trial):
            yield f"whether ranks should agree on what is under no wrapper: {_some_of(names)}"
        if names := replica_faults.not_seen_in_use(trial):
            yield f"whether a buffer that differs is synced before its use: {_some_of(names)}"
        if names := model_faults.without_gradients(trial):
            yield f"a gradient for {_some_of(names)}. {_IF_IT_SHOULD_TRAIN}"
        if not trial.is_resumed:
            yield "a resume, which takes --resume and a job that saves"
        if not is_simulated:
            yield "races between streams, which take --device sim"
        yield from dict.fromkeys(note.content["why"] for note in trial.notes_on("unwatched"))
        yield from self.remarks

    def _is_waived(self, finding: JobFinding) -> bool:
        return any(waiver.covers(finding) for waiver in self.waivers)

    def _faults_of_the_resume(self, launcher: Launcher, resumed: Trial) -> list[JobFinding]:
        self.remarks.append("ranks that go through a set in other orders: check without --resume")
        has_loaded = resumed.is_resumed and "load" in resumed.reached
        if not has_loaded and (lack := resumes.why_no_resume(resumed)):
            self.failure = lack
            return []
        whole = launcher.run("never stopped", resumed.fixes, settings.PAST_SAVE)
        if whole.failure:
            self.failure = f"where it goes on after its save, {_failure_of(whole)}"
            return list(collective_faults.find(whole))
        if lack := resumes.why_not_comparable(resumed, whole):
            self.failure = lack
            return []
        self.failure = resumes.why_too_short(resumed, whole)
        if bucket_rounding.may_show(resumed, whole):
            self.remarks.append(bucket_rounding.REMARK)
        found = list(checkpoint_faults.of_resume(resumed, whole, None))
        if not found or not resumes.differ_before_the_save(resumed, whole):
            return found
        again = launcher.run("never stopped, again", resumed.fixes, settings.PAST_SAVE)
        noise = differences.noise([whole, again])
        if again.failure or not noise.largest or noise.level > differences.LOUDEST:
            self.failure = resumes.UNSTEADY
            return []
        self.remarks.append("a difference after the resume that is within the job's own noise")
        repeated = {each.parameter for each in checkpoint_faults.of_resume(resumed, again, noise)}
        found = list(checkpoint_faults.of_resume(resumed, whole, noise))
        return [each for each in found if each.parameter in repeated]


def _faults_of(trial: Trial) -> Iterator[JobFinding]:
    partings = list(collective_faults.find(trial))
    yield from partings
    if trial.failure and partings:  # what was computed from then on means nothing
        last = min(each.step for each in partings) - 1
        steps = {rank: min(count, last) for rank, count in trial.steps.items()}
        trial = replace(trial, steps=steps, notes=tuple(n for n in trial.notes if n.step <= last))
    yield from model_faults.find(trial)
    yield from gradient_faults.find(trial)
    yield from wrapper_faults.find(trial)
    yield from replica_faults.find(trial)
    yield from checkpoint_faults.find(trial)


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _failure_of(trial: Trial) -> str:
    if trial.failure:
        return f"the job did not get through its steps: {trial.failure}"
    return "" if trial.length else _NO_STEP
