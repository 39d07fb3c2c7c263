"""What `compare` found, as text, JSON and Markdown."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from torch_overlay.compare import replicas
from torch_overlay.compare.deciding import Conclusion
from torch_overlay.compare.differences import Difference
from torch_overlay.compare.trials import Trial
from torch_overlay.system import console
from torch_overlay.verify.reports import escape

_HEAD = ("torch", "result", "steps", "step time", "peak memory", "replicas")
_SIDES = ("stock", "patched", "stock again")


def show(conclusion: Conclusion, trials: Sequence[Trial]) -> None:
    console.table([_HEAD, *(_row(trial) for trial in trials if trial.label in _SIDES)])
    console.say(f"\n{conclusion.effect.value}: {conclusion.reason}")
    for line in _findings(conclusion, trials):
        console.say(f"  {line}")


def markdown(
    conclusion: Conclusion, trials: Sequence[Trial], version: str, command: Sequence[str]
) -> str:
    rows = [_HEAD, *(map(escape, _row(trial)) for trial in trials)]
    table = [f"| {' | '.join(row)} |" for row in rows]
    table.insert(1, "|---" * len(_HEAD) + "|")
    facts = [f"command: {shlex.join(command)}", f"torch: {version}"]
    facts += [*_findings(conclusion, trials), f"fixes: {', '.join(trials[1].fixes) or 'none'}"]
    title = [f"# Stock against patched torch: {conclusion.effect.value}", ""]
    title += [escape(conclusion.reason[0].upper() + conclusion.reason[1:]) + ".", ""]
    return "\n".join([*title, *(f"- {escape(fact)}" for fact in facts), "", *table, ""])


def as_json(conclusion: Conclusion, trials: Sequence[Trial]) -> dict[str, Any]:
    noise = conclusion.noise
    return {
        "verdict": conclusion.effect.value,
        "reason": conclusion.reason,
        "culprits": list(conclusion.culprits),
        "first_difference": conclusion.difference and asdict(conclusion.difference),
        "noise": noise.level if noise and math.isfinite(noise.level) else None,
        "replicas_apart": {t.label: list(map(asdict, replicas.apart(t))) for t in trials[:2]},
        "runs": [
            {
                "label": trial.label,
                "fixes": list(trial.fixes),
                "result": trial.result,
                "error": trial.failure or None,
                "ranks": sorted(trial.steps),
                "steps": trial.length,
                "step_seconds": trial.step_seconds,
                "recording_seconds": trial.recording_seconds,
                "peak_memory": trial.peak_memory,
            }
            for trial in trials
        ],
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


def _findings(conclusion: Conclusion, trials: Sequence[Trial]) -> Iterator[str]:
    if conclusion.culprits:
        yield f"responsible: {', '.join(conclusion.culprits)}"
    if conclusion.difference:
        yield f"first difference: {_in_words(conclusion.difference)}"
    if conclusion.noise and conclusion.noise.largest and math.isfinite(conclusion.noise.level):
        yield f"noise: on stock torch, a typical tensor varies by {conclusion.noise.level:.1e}"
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
    if 0 < len(trials[1].steps) < trials[1].world:
        ranks = ", ".join(map(str, sorted(trials[1].steps)))
        yield f"this covers rank(s) {ranks} of {trials[1].world}"


def _in_words(difference: Difference) -> str:
    place = f"step {difference.step}" + f", rank {difference.rank}" * (difference.rank is not None)
    if difference.parameter is None:
        return f"{place}, which one side did not finish"
    size = "absent or not finite on one side"
    if difference.relative is not None:
        size = f"by {difference.relative:.2g} of its norm"
    return f"{place}, the {difference.kind} of {difference.parameter}, {size}"
