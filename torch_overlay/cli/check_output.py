"""What `check` found, as text, JSON and Markdown."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from torch_overlay.check.examinations import Examination
from torch_overlay.check.findings import JobFinding
from torch_overlay.cli import job_output
from torch_overlay.jobs.partings import RankCall
from torch_overlay.jobs.protection import Protection
from torch_overlay.jobs.recorder import settings
from torch_overlay.system import console
from torch_overlay.targets.view import simulation
from torch_overlay.verify.reports import escape

_LISTED = 4  # names or ranks, before the rest are counted


@dataclass(frozen=True)
class Checkup:
    examination: Examination
    protection: Protection | None
    cures: Mapping[str, str]  # the fixes that this torch lacks, each with the command for it
    is_simulated: bool


def forms(checkup: Checkup, version: str, command: Sequence[str]) -> job_output.Forms:
    report = partial(_markdown, checkup, version, command)
    return job_output.Forms(partial(_show, checkup), partial(_as_json, checkup), report)


def _show(checkup: Checkup) -> None:
    for title, *lines in _sections(checkup):
        console.say(title)
        for line in lines:
            console.say(f"  {line}")


def _markdown(checkup: Checkup, version: str, command: Sequence[str]) -> str:
    text = ["# Check", "", f"- command: {escape(shlex.join(command))}", f"- torch: {version}", ""]
    for title, *lines in _sections(checkup):
        text += [f"## {escape(title)}", "", *(f"- {escape(line)}" for line in lines), ""]
    return "\n".join(text)


def _as_json(checkup: Checkup) -> dict[str, Any]:
    examination = checkup.examination
    return {
        "findings": [_entry(checkup, finding) for finding in examination.findings],
        "waived": [_entry(checkup, finding) for finding in examination.waived],
        "incomplete": examination.failure or None,
        "not_reached": examination.not_reached,
        "not_seen": list(examination.not_seen(is_simulated=checkup.is_simulated)),
    }


def _entry(checkup: Checkup, finding: JobFinding) -> dict[str, Any]:
    return {
        "kind": finding.kind.value,
        "step": finding.step,
        "ranks": list(finding.ranks),
        "parameter": finding.parameter,
        "module": finding.module,
        "message": finding.message,
        "advice": finding.advice,
        "fix": finding.fix if finding.fix in checkup.cures else None,
        "calls": list(map(asdict, finding.calls)),
    }


def _sections(checkup: Checkup) -> Iterator[list[str]]:
    """Each is a title and its lines. Findings that differ only in their place share one."""
    alike = defaultdict(list)
    for finding in checkup.examination.findings:
        alike[finding.kind, finding.message, finding.advice, finding.fix].append(finding)
    for findings in alike.values():
        yield list(_in_words(checkup, findings))
    yield list(_summary(checkup))


def _in_words(checkup: Checkup, findings: Sequence[JobFinding]) -> Iterator[str]:
    first = min(findings, key=lambda each: each.step)
    yield f"{first.kind.value}: {first.message}"
    names = _some(name for each in findings for name in each.names[:1])
    ranks = f"rank{'s' * (len(first.ranks) > 1)} {_some(first.ranks)}"
    yield f"step {first.step}, {ranks}" + f": {names}" * bool(names)
    ranks_by_call = defaultdict(list)
    for call in first.calls:
        ranks_by_call[_call_in_words(call, first.names)].append(call.rank)
    for words, own in ranks_by_call.items():
        yield f"rank {_some(own)}: {words}"
    yield first.advice
    if first.fix and first.fix in checkup.cures:
        yield f"This torch lacks a fix for such a job: {checkup.cures[first.fix]}"


def _call_in_words(call: RankCall, disputed: Sequence[str]) -> str:
    if call.call == settings.HALT:
        return f"finished step {call.step} without it"
    words = call.call + f" of {call.bytes} bytes" * (call.bytes is not None)
    if call.unit is not None:
        words += f" for the unit {call.unit}" if call.unit else " for the root unit"
    if own := [name for name in call.gradients or () if name in disputed]:
        words += f", with the gradients of {_some(own)}"
    return words + f", at {call.line}" * bool(call.line)


def _summary(checkup: Checkup) -> Iterator[str]:
    examination = checkup.examination
    trial, count = examination.trials[0], len(examination.findings)
    title = f"{count or 'no'} finding{'s' * (count != 1)} in {trial.length} step(s)"
    yield f"{title} on {len(trial.steps)} rank(s)"
    if examination.failure:
        yield f"incomplete: {examination.failure}"
    for waiver in examination.waivers:
        yield f"waived by {waiver}: {sum(map(waiver.covers, examination.waived))}"
    if examination.not_reached:
        yield job_output.not_reached_in_words(examination.not_reached)
    for each in examination.not_seen(is_simulated=checkup.is_simulated):
        yield f"not seen: {each}"
    yield from job_output.sandbox_facts(checkup.protection, examination.trials)
    if checkup.is_simulated:
        yield simulation.NOTICE


def _some(items: Iterable[object]) -> str:
    words = list(map(str, items))
    return ", ".join(words[:_LISTED]) + f" and {len(words) - _LISTED} more" * (len(words) > _LISTED)
