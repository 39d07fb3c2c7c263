"""The test that each fix's commit carries: it must fail with no fix, and pass with the chosen ones.

They need PyTorch's test helpers, which are slow to import. So they have two runs of their own.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch_overlay.patchset import fork_checks
from torch_overlay.patchset.fixes import Fix
from torch_overlay.system import console
from torch_overlay.verify.results import CaseResult, Finding, Report, Run, Verdict
from torch_overlay.verify.scheduler import Schedule
from torch_overlay.verify.suite_runner import Job, Runner


def jobs(runner: Runner, schedule: Schedule) -> list[Job]:
    """Before and after, or none if there is nothing to compare."""
    files = {}
    for fix in schedule.patched:
        if fix.name in schedule.pairs and (file := fork_checks.file_of(fix)):
            files[_name(fix)] = file.read_bytes()
    if not files or schedule.start == schedule.end:
        return []
    root = runner.lend_torch_tests(files)
    return [
        Job(f"the commits' tests, {job.label}", job.changes, tuple(files), root=root)
        for job in (schedule.jobs[schedule.start], schedule.jobs[schedule.end])
    ]


def judged(report: Report, runs: Sequence[Run]) -> Report:
    """`runs` are those of `jobs`."""
    if not runs:
        return report
    before, after = runs
    if before.trouble:
        console.note(f"the commits' tests do not run on this torch: {before.trouble}")
        return report
    findings = tuple(_judged(finding, before, after) for finding in report.findings)
    return replace(report, findings=findings)


def _judged(finding: Finding, before: Run, after: Run) -> Finding:
    fix = finding.status.fix
    was, now = _tests_of(fix, before), _tests_of(fix, after)
    if not was or (fix.own and _name(fix) in now):  # it may import the user's other files
        return finding
    finding = replace(finding, before=finding.before | was, after=finding.after | now)
    if finding.verdict is Verdict.FAILED:
        return finding
    for test in {**was, **now}:
        outcome = now.get(test) or CaseResult("error", after.trouble or "it did not run")
        if outcome.broke and not outcome.lacks_devices:
            reason = f"with the fix, its commit's test {test} fails: {outcome.headline}"
            return replace(finding, verdict=Verdict.FAILED, reason=reason)
    is_unshown = all(outcome.passed for outcome in was.values())
    # A stand-in may mend the very fault, and only the suite's own proofs can turn it off.
    if finding.verdict is Verdict.PROVEN and is_unshown and not before.environment.get("standin"):
        reason = f"its commit's test {next(iter(was))} passes without the fix"
        return replace(finding, verdict=Verdict.UNTESTED, reason=reason)
    return finding


def _tests_of(fix: Fix, run: Run) -> dict[str, CaseResult]:
    name = _name(fix)
    return {test: each for test, each in run.tests.items() if test.partition("::")[0] == name}


def _name(fix: Fix) -> str:
    return f"{fork_checks.stem(fix.name)}.py"
