"""`verify --as-is`: the tree is tested as it stands, and a fix that it lacks is a failure."""

from collections.abc import Sequence
from dataclasses import replace

from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.targets.target import Subject
from torch_overlay.verify import scheduler
from torch_overlay.verify.results import Report, Verdict
from torch_overlay.verify.scheduler import Schedule
from torch_overlay.verify.suite_runner import Settings

_LABEL = "as it stands"


def schedule(subject: Subject, chosen: Sequence[Fix], settings: Settings) -> Schedule:
    """The fixes that are on are proven as ever. The proofs of the others run on the tree itself."""
    lacking = _lacking(subject)
    states = {status.fix.name: status.state for status in subject.statuses}
    on = [fix for fix in chosen if states[fix.name] is State.APPLIED and fix.name not in lacking]
    made = scheduler.schedule(subject, on, settings)
    made.found = {status.fix.name: status for status in subject.statuses} | made.found
    # An install's subject has our patches taken off.
    tree = subject.actual if subject.layer else ChangedTree(subject.torch.tree, {})
    planned_end = made.end
    made.end = made.add(_LABEL, tree, made.wide, made.jobs[planned_end].passes)
    if not made.patched:
        made.start = made.end
    elif planned_end not in (made.start, made.end):
        made.pairs |= {fix.name: (made.start, made.end) for fix in made.stuck}
        _narrow(made, planned_end)
    for fix in chosen:
        if fix not in on and states[fix.name] is not State.NOT_APPLICABLE:
            once = dict.fromkeys(fix.proof_tests, 1)
            made.as_it_stands[fix.name] = made.add(_LABEL, tree, (), once)
    return made


def judged(report: Report, subject: Subject) -> Report:
    """Passing tests do not excuse a missing fix: its fault may show only on another device."""
    lacking = _lacking(subject)
    findings = []
    for finding in report.findings:
        if why := lacking.get(finding.status.fix.name):
            seen = finding.reason.removeprefix(finding.status.detail).lstrip("; ")
            reason = f"{why}; {seen}" if finding.verdict is Verdict.FAILED and seen else why
            finding = replace(finding, verdict=Verdict.FAILED, reason=reason)
        findings.append(finding)
    return replace(report, findings=tuple(findings))


def _lacking(subject: Subject) -> dict[str, str]:
    """The fixes that are not there whole, or are built on such a one, each with the reason."""
    lacking: dict[str, str] = {}
    for status in subject.statuses:
        missing = [name for name in status.fix.requires if name in lacking]
        if status.is_wanting:
            detail = f" ({status.detail})" if status.detail else ""
            lacking[status.fix.name] = f"the tree lacks it{detail}"
        elif missing and status.state is State.APPLIED:
            lacking[status.fix.name] = f"the tree lacks {missing[0]}, which it requires"
    return lacking


def _narrow(made: Schedule, view: scheduler.View) -> None:
    """The wide run has moved from this view to the tree itself."""
    job = made.jobs[view]
    made.jobs[view] = replace(job, patterns=tuple(job.passes))
