"""What `check` and `compare` print and write alike."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch_overlay.cli import documents, options
from torch_overlay.jobs.job_runs import Launcher
from torch_overlay.jobs.protection import CLOSED_DOORS, LIMITS, Protection
from torch_overlay.jobs.trials import MILESTONES, Trial
from torch_overlay.planning.plan import Status


@dataclass(frozen=True)
class Forms:
    """One result, in each form that a user can ask for."""

    show: Callable[[], None]
    as_json: Callable[[], dict[str, Any]]
    markdown: Callable[[], str]


def deliver(
    args: argparse.Namespace, launcher: Launcher, statuses: Sequence[Status], forms: Forms
) -> None:
    if args.json:
        fields = forms.as_json()
        fields["sandbox"] = _sandbox_as_json(launcher.protection)
        fields["runs"] = list(map(_run_as_json, launcher.trials))
        fields |= options.simulated(args)
        fixes = (status.as_json() for status in statuses)
        documents.show(launcher.torch.version, launcher.torch.path, fixes, **fields)
    else:
        forms.show()
    if args.report:
        launcher.nodes.own(args.report).write_text(forms.markdown(), encoding="utf-8")


def not_reached_in_words(names: Sequence[str]) -> str:
    lacks = [f"no {name}" if name in MILESTONES else f"idle {name}" for name in names]
    return f"never reached, so not covered: {', '.join(lacks)}"


def sandbox_facts(protection: Protection | None, trials: Sequence[Trial]) -> Iterator[str]:
    if not protection:
        yield "there was no sandbox: every run wrote in place"
        return
    for point, reason in protection.read_only.items():
        yield f"{point} was read-only to the job, since the sandbox cannot cover it: {reason}"
    if not any(trial.length for trial in trials):
        yield CLOSED_DOORS
    yield LIMITS


def _sandbox_as_json(protection: Protection | None) -> dict[str, Any] | None:
    return {"read_only": protection.read_only, "limits": LIMITS} if protection else None


def _run_as_json(trial: Trial) -> dict[str, Any]:
    return {
        "label": trial.label,
        "fixes": list(trial.fixes),
        "result": trial.result,
        "error": trial.failure or None,
        "ranks": sorted(trial.steps),
        "steps": trial.length,
        "resumed_after": trial.saved_after if trial.is_resumed else None,
        "step_seconds": trial.step_seconds,
        "recording_seconds": trial.recording_seconds,
        "peak_memory": trial.peak_memory,
    }
