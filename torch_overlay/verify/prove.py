"""`verify` from end to end: schedule, run, judge."""

from dataclasses import replace

from torch_overlay.patchset.catalog import Choice
from torch_overlay.targets.target import Subject
from torch_overlay.verify import (
    carried_tests,
    judging,
    running,
    scheduling,
    torch_comparison,
    torch_suite,
)
from torch_overlay.verify.results import Report
from torch_overlay.verify.running import Settings


def prove(subject: Subject, choice: Choice, settings: Settings) -> Report:
    chosen = subject.catalog.select(choice)
    schedule = scheduling.schedule(subject, chosen, settings)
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
    return replace(report, torch_tests=compared)
