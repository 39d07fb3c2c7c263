"""`verify --torch-tests`: PyTorch's own tests, with no fix and with all the chosen ones."""

from collections.abc import Mapping, Sequence

from torch_overlay.verify import proof_judge, rules
from torch_overlay.verify.proof_judge import Spoiled
from torch_overlay.verify.results import Run, TorchRuns
from torch_overlay.verify.scheduler import Runs, Schedule, View
from torch_overlay.verify.suite_runner import Job, Runner

_TRIES = 3  # Some of these tests are flaky, so one that got worse has to do so again and again.


def compare(
    runner: Runner, schedule: Schedule, tests: Sequence[str], files: Mapping[str, bytes]
) -> tuple[TorchRuns, dict[str, Spoiled]]:
    """The two runs, and for each fix the tests that it makes worse."""
    root = runner.lend_torch_tests(files)

    def run_on(views: Sequence[View], patterns: Sequence[str], times: int = 1) -> Runs:
        jobs = {}
        for view in views if patterns else ():
            planned = schedule.jobs[view]
            jobs[view] = Job(
                f"PyTorch's tests, {planned.label}",
                planned.changes,
                tuple(patterns),
                passes=dict.fromkeys(patterns, times),
                root=root,
                is_repeated=True,
            )
        runs = dict.fromkeys(views, Run())
        runs.update(zip(jobs, runner.run(list(jobs.values())), strict=True))
        return runs

    ends = [schedule.start, schedule.end]
    first = run_on(ends, tests)
    before, after = first[schedule.start], first[schedule.end]
    suspects = list(rules.got_worse(before, after, tuple(tests)))
    again = run_on(ends, suspects, _TRIES)
    worse = rules.got_worse(again[schedule.start], again[schedule.end], tuple(suspects))
    worse = {t: how for t, how in worse.items() if not again[schedule.start].tests[t].is_flaky}
    alone = run_on([view for pair in schedule.pairs.values() for view in pair], list(worse))
    return TorchRuns(before, after, worse), proof_judge.blame(schedule, again | alone, worse)
