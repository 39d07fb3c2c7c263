"""`verify` from end to end: schedule, run, judge."""

from dataclasses import replace

from torch_overlay.patchset.catalog import Choice
from torch_overlay.planning.plan import State
from torch_overlay.targets.target import Subject
from torch_overlay.verify import (
    as_is,
    carried_tests,
    judging,
    running,
    scheduling,
    torch_comparison,
    torch_suite,
)
from torch_overlay.verify.results import Report
from torch_overlay.verify.running import Settings


def prove(subject: Subject, choice: Choice, settings: Settings, *, adding: bool = True) -> Report:
    """Without `adding`, the tree is tested as it stands, and fails for each fix that it lacks."""
    chosen = subject.catalog.select(choice)
    if adding:
        schedule = scheduling.schedule(_noting_additions(subject), chosen, settings)
    else:
        schedule = as_is.schedule(subject, chosen, settings)
    theirs = None
    if settings.torch_tests:
        theirs = torch_suite.named(settings.torch_tests)
    elif settings.torch_tests is not None:
        theirs = torch_suite.usual(subject.layer, (p for f in schedule.patched for p in f.paths))
    with running.runner(subject.torch, subject.catalog, settings) as runner:
        runs = schedule.run(runner)
        spoiled = judging.spoiled(schedule, runs)
        blamed = judging.blame(
            schedule, schedule.look_for_causes(runner, runs, list(spoiled)), spoiled
        )
        carried = carried_tests.run(runner, schedule)
        compared, worse = (
            torch_comparison.compare(runner, schedule, *theirs) if theirs else (None, {})
        )
    blamed = {name: tests | worse.get(name, {}) for name, tests in blamed.items()}
    report = carried_tests.judged(judging.report(schedule, chosen, runs, blamed), *carried)
    report = replace(report, torch_tests=compared)
    return report if adding else as_is.judged(report, subject)


def _noting_additions(subject: Subject) -> Subject:
    absent = [s.fix.name for s in subject.statuses if s.state is State.NEEDED and not s.outdated]
    if not absent or not subject.layer:
        return subject
    remark = f"Not in the checkout, and added only for the test: {', '.join(absent)}."
    return replace(subject, layer=replace(subject.layer, remarks=[*subject.layer.remarks, remark]))
