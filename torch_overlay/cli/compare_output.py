"""What `compare` found, as text, JSON and Markdown."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from torch_overlay.cli import job_output
from torch_overlay.compare import replicas, resumes
from torch_overlay.compare.conclusions import Conclusion
from torch_overlay.compare.differences import Difference
from torch_overlay.jobs.protection import Protection
from torch_overlay.jobs.trials import MILESTONES, Trial
from torch_overlay.system import console
from torch_overlay.targets.view import simulation
from torch_overlay.verify.reports import escape

_HEAD = ("torch", "result", "steps", "step time", "peak memory", "replicas")


@dataclass(frozen=True)
class Comparison:
    conclusion: Conclusion
    trials: Sequence[Trial]  # stock and patched come first
    protection: Protection | None
    apply: str  # the command, without fixes
    is_simulated: bool

    @property
    def exercised(self) -> list[str]:
        ran = {name for trial in self.trials for name in trial.exercised}
        return [name for name in self.trials[1].fixes if name in ran]

    @property
    def not_reached(self) -> list[str]:
        """On the patched side, whose lines are the question."""
        patched = [trial for trial in self.trials if trial.fixes == self.trials[1].fixes]
        reached = {name for trial in patched for name in trial.reached}
        idle = [f"optimizer {each}" for each in self.trials[1].idle]
        return [name for name in MILESTONES if name not in reached] + idle

    @property
    def not_compared(self) -> list[str]:
        """What was saved shows only in the steps after a resume, and an evaluation never does."""
        stock, patched = self.trials[:2]
        has_resumed = not resumes.why_no_resume(patched)
        has_a_match = "patched" in self.conclusion.resumes or not resumes.why_no_resume(stock)
        unseen = ["evaluation"]
        if patched.is_resumed and not has_resumed:  # what it loaded was not its save
            unseen.insert(0, "load")
        if not (has_resumed and has_a_match):
            unseen.insert(0, "save")
        return [name for name in unseen if name not in self.not_reached]

    @property
    def apply_command(self) -> str | None:
        if not self.exercised or not self.conclusion.ok:
            return None
        names = dict.fromkeys([*self.exercised, *self.conclusion.culprits])
        return f"{self.apply} {shlex.join(names)}"


def forms(found: Comparison, version: str, command: Sequence[str]) -> job_output.Forms:
    report = partial(_markdown, found, version, command)
    return job_output.Forms(partial(_show, found), partial(_as_json, found), report)


def _show(found: Comparison) -> None:
    console.table([_HEAD, *map(_row, found.trials)])
    console.say(f"\n{found.conclusion.effect.value}: {found.conclusion.reason}")
    for line in _facts(found):
        console.say(f"  {line}")


def _markdown(found: Comparison, version: str, command: Sequence[str]) -> str:
    conclusion, trials = found.conclusion, found.trials
    rows = [_HEAD, *(map(escape, _row(trial)) for trial in trials)]
    table = [f"| {' | '.join(row)} |" for row in rows]
    table.insert(1, "|---" * len(_HEAD) + "|")
    facts = [f"command: {shlex.join(command)}", f"torch: {version}"]
    facts += [*_facts(found), f"fixes: {', '.join(trials[1].fixes) or 'none'}"]
    title = [f"# Stock against patched torch: {conclusion.effect.value}", ""]
    title += [escape(conclusion.reason[0].upper() + conclusion.reason[1:]) + ".", ""]
    return "\n".join([*title, *(f"- {escape(fact)}" for fact in facts), "", *table, ""])


def _as_json(found: Comparison) -> dict[str, Any]:
    conclusion, trials, noise = found.conclusion, found.trials, found.conclusion.noise
    gaps = {side: gap and asdict(gap) for side, gap in conclusion.resumes.items()}
    return {
        "verdict": conclusion.effect.value,
        "reason": conclusion.reason,
        "culprits": list(conclusion.culprits),
        "first_difference": conclusion.difference and asdict(conclusion.difference),
        "noise": noise.level if noise and math.isfinite(noise.level) else None,
        "too_noisy": noise.loud if noise else [],
        "exercised": found.exercised,
        "not_reached": found.not_reached,
        "not_compared": found.not_compared,
        "apply_command": found.apply_command,
        "resumed_against_never_stopped": gaps or None,
        "resumes_not_judged": conclusion.unjudged_resumes,
        "replicas_apart": {t.label: list(map(asdict, replicas.apart(t))) for t in trials[:2]},
    }


def _row(trial: Trial) -> tuple[str, ...]:
    apart = len(replicas.apart(trial))
    return (
        trial.label,
        trial.result,
        str(trial.length),
        "-" if trial.step_seconds is None else f"{trial.step_seconds * 1000:,.1f} ms",
        "-" if trial.peak_memory is None else f"{trial.peak_memory >> 20:,} MiB",
        f"{apart} apart" if apart else "equal" if replicas.are_seen(trial) else "-",
    )


def _facts(found: Comparison) -> Iterator[str]:
    yield from _findings(found.conclusion, found.trials)
    yield from _coverage(found)
    yield from job_output.sandbox_facts(found.protection, found.trials)
    if found.is_simulated:
        yield simulation.NOTICE


def _coverage(found: Comparison) -> Iterator[str]:
    names, total = found.exercised, len(found.trials[1].fixes)
    yield f"exercised: {len(names)} of {total} fixes" + f": {', '.join(names)}" * bool(names)
    if found.not_reached:
        has_no_resume = not {"save", "load"}.isdisjoint(found.not_reached)
        advice = " (--resume goes through a save and a load)" * has_no_resume
        yield job_output.not_reached_in_words(found.not_reached) + advice
    if found.not_compared:
        yield f"reached, but not compared: {', '.join(found.not_compared)}"
    if found.apply_command:
        yield f"to apply just those: {found.apply_command}"


def _findings(conclusion: Conclusion, trials: Sequence[Trial]) -> Iterator[str]:
    if conclusion.culprits:
        yield f"responsible: {', '.join(conclusion.culprits)}"
    if conclusion.difference:
        yield f"first difference: {_in_words(conclusion.difference)}"
    noise = conclusion.noise
    if noise and noise.largest and math.isfinite(noise.level):
        side = "patched" if trials[0].failure else "stock"
        yield f"noise: on {side} torch, a typical tensor varies by {noise.level:.1e}"
    if noise and (loud := noise.loud):
        more = f" and {len(loud) - 3} more" * (len(loud) > 3)
        yield f"too noisy to judge: {', '.join(loud[:3])}{more}"
    alike = "goes on alike, within its noise" if noise and noise.largest else "goes on exactly"
    for side, gap in conclusion.resumes.items():
        how = f"parts from one that never stopped: {_in_words(gap)}" if gap else alike
        yield f"on {side} torch, the resumed job {how}"
    for side, why in conclusion.unjudged_resumes.items():
        yield f"on {side} torch, the resume was not judged: {why}"
    for trial in trials[:2]:
        if trial.failure:
            yield f"{trial.label} fails: {trial.failure}"
        if apart := replicas.apart(trial):
            first = apart[0]
            yield (
                f"{trial.label} looks wrong: the replicas of {len(apart)} parameter(s) differ, "
                f"first the {first.kind} of {first.parameter} at step {first.step}, "
                f"between ranks {first.ranks[0]} and {first.ranks[1]}"
            )
    stepping = sorted(rank for rank, count in trials[1].steps.items() if count)
    if 0 < len(stepping) < trials[1].world:
        ranks = ", ".join(map(str, stepping))
        yield f"this covers rank(s) {ranks} of {trials[1].world}"


def _in_words(difference: Difference) -> str:
    place = f"step {difference.step}" + f", rank {difference.rank}" * (difference.rank is not None)
    if difference.parameter is None:
        return f"{place}, which one side did not finish"
    size = "absent or not finite on one side"
    if difference.relative is not None:
        size = f"by {difference.relative:.2g} of its norm"
    kind = "buffer" if difference.kind == "buffer" else f"{difference.kind} of"
    return f"{place}, the {kind} {difference.parameter}, {size}"
