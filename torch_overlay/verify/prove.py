"""`verify` from end to end: schedule, run, judge."""

from collections.abc import Sequence
from dataclasses import replace

from torch_overlay.patchset.catalog import Choice
from torch_overlay.patchset.fixes import Fix
from torch_overlay.patchset.locations import SUITE
from torch_overlay.planning.plan import State
from torch_overlay.system import console
from torch_overlay.targets.target import Subject
from torch_overlay.verify import (
    as_is,
    carried_tests,
    proof_judge,
    scheduler,
    suite_runner,
    torch_comparison,
    torch_suite,
)
from torch_overlay.verify.results import Report
from torch_overlay.verify.scheduler import Schedule
from torch_overlay.verify.suite_runner import Runner, Settings


def prove(subject: Subject, choice: Choice, settings: Settings, *, adding: bool = True) -> Report:
    """Without `adding`, the tree is tested as it stands, and fails for each fix that it lacks."""
    proof = Proof(subject, choice, settings, adding=adding)
    with suite_runner.runner(subject.torch, subject.catalog, settings) as runner:
        proof.announce(runner)
        return proof.whole(runner)


class Proof:
    def __init__(
        self, subject: Subject, choice: Choice, settings: Settings, *, adding: bool
    ) -> None:
        self.subject, self.settings, self._adding = subject, settings, adding
        self.chosen = subject.catalog.select(choice)
        if adding:
            self.schedule = scheduler.schedule(_noting_additions(subject), self.chosen, settings)
        else:
            self.schedule = as_is.schedule(subject, self.chosen, settings)
        self._theirs = None
        if settings.torch_tests:
            self._theirs = torch_suite.named(settings.torch_tests)
        elif settings.torch_tests is not None:
            paths = (path for fix in self.schedule.patched for path in fix.paths)
            self._theirs = torch_suite.usual(subject.layer, paths)

    def announce(self, runner: Runner) -> None:
        """Say how much will run, where that is the whole suite."""
        jobs = [job for job in self.schedule.jobs.values() if job.patterns]
        if not any(job.is_whole_suite for job in jobs):
            return
        files = len(list(SUITE.rglob("test_*.py")))
        times = "for each fix alone and with all" if self.settings.each else "once"
        console.note(
            f"This runs the whole suite of {files} test files {times}, and the fixes' own tests on "
            f"{len(jobs)} versions of torch's code, {runner.width} at a time. "
            "--quick runs only the fixes' own tests."
        )

    def whole(self, runner: Runner) -> Report:
        return self._report(runner, self.schedule, self.chosen, is_whole=True)

    def part(self, runner: Runner, fixes: Sequence[Fix], more: tuple[str, ...]) -> Report:
        """Some of the chosen fixes, by their own tests, as `--quick` would prove them."""
        return self._report(runner, self.schedule.narrowed(fixes, more), fixes, is_whole=False)

    def _report(
        self, runner: Runner, schedule: Schedule, fixes: Sequence[Fix], *, is_whole: bool
    ) -> Report:
        runner.expect([job.changes for job in self.schedule.jobs.values()])
        runs, carried = schedule.run(runner, beside=carried_tests.jobs(runner, schedule))
        spoiled = proof_judge.spoiled(schedule, runs)
        causes = schedule.look_for_causes(runner, runs, list(spoiled))
        blamed = proof_judge.blame(schedule, causes, spoiled)
        compared = None
        if self._theirs and is_whole:
            compared, worse = torch_comparison.compare(runner, schedule, *self._theirs)
            blamed = {name: tests | worse.get(name, {}) for name, tests in blamed.items()}
        report = carried_tests.judged(proof_judge.report(schedule, fixes, runs, blamed), carried)
        report = replace(report, torch_tests=compared)
        return report if self._adding else as_is.judged(report, self.subject)


def _noting_additions(subject: Subject) -> Subject:
    absent = [s.fix.name for s in subject.statuses if s.state is State.NEEDED and not s.outdated]
    if not absent or not subject.layer:
        return subject
    remark = f"Not in the checkout, and added only for the test: {', '.join(absent)}."
    return replace(subject, layer=replace(subject.layer, remarks=[*subject.layer.remarks, remark]))
