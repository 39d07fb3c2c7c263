"""`verify` from end to end: schedule, run, judge."""

from torch_overlay.patchset.catalog import Choice
from torch_overlay.targets.target import Subject
from torch_overlay.verify import judging, running, scheduling
from torch_overlay.verify.results import Report
from torch_overlay.verify.running import Settings


def prove(subject: Subject, choice: Choice, settings: Settings) -> Report:
    chosen = subject.catalog.select(choice)
    schedule = scheduling.schedule(subject, chosen, settings)
    with running.runner(subject.torch, subject.catalog, settings) as runner:
        runs = schedule.run(runner)
        spoiled = judging.spoiled(schedule, runs)
        causes = schedule.look_for_causes(runner, runs, list(spoiled))
    return judging.report(schedule, chosen, runs, judging.blame(schedule, causes, spoiled))
