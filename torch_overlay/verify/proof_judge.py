"""Turns a schedule's runs into a report. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch_overlay.patchset.fixes import Fix
from torch_overlay.verify import opt_in, rules
from torch_overlay.verify.results import Finding, Report, Verdict
from torch_overlay.verify.scheduler import Runs, Schedule
from torch_overlay.verify.suite_runner import EVERYTHING

Spoiled = dict[str, str]  # what became of each test that went wrong


def spoiled(schedule: Schedule, runs: Runs) -> Spoiled:
    """What is wrong with all the fixes on: tests that got worse, and proofs that fail."""
    start, end = runs[schedule.start], runs[schedule.end]
    found = rules.got_worse(start, end, schedule.wide)
    for fix in schedule.patched:
        broken = {t: o for t, o in rules.proofs(fix, end).items() if o.broke and not o.is_flaky}
        found |= {test: f"{o.name}: {o.headline}" for test, o in broken.items()}
    return found


def blame(schedule: Schedule, runs: Runs, tests: Spoiled) -> dict[str, Spoiled]:
    """Lay each spoiled test on the fixes that break it alone or, where none does, on them all."""
    pairs = schedule.pairs
    tried = [runs[view].tests for pair in pairs.values() for view in pair]
    laid: dict[str, Spoiled] = {name: {} for name in pairs}
    for test, how in tests.items():
        culprits = [
            name
            for name, (before, after) in pairs.items()
            if test in rules.got_worse(runs[before], runs[after], (test,))
        ]
        # A proof that passes on no view is its own fix's failure, and is reported as that.
        if culprits or any(test in results and results[test].passed for results in tried):
            for name in culprits or pairs:
                laid[name][test] = how if culprits else f"with all the fixes on, {how}"
    return laid


def report(
    schedule: Schedule, chosen: Sequence[Fix], runs: Runs, blamed: dict[str, Spoiled]
) -> Report:
    described = next((run.environment for run in runs.values() if run.environment), {})
    on = schedule.subject.catalog.with_prerequisites(schedule.patched)
    needs = opt_in.excuses(runs[schedule.start], runs[schedule.end], on, schedule.left_off)
    end = opt_in.excused(runs[schedule.end], needs)
    runs = runs | {schedule.end: end} if schedule.start != schedule.end else runs
    return Report(
        schedule.subject.torch.version,
        tuple(_finding(schedule, fix, runs, blamed.get(fix.name, {})) for fix in chosen),
        replace(runs[schedule.start], environment=described),
        end,
        schedule.wide == EVERYTHING,
        tuple(t for t, o in end.tests.items() if o.lacks_devices),
        schedule.subject.layer,
        need_opt_in=needs,
    )


def _finding(schedule: Schedule, fix: Fix, runs: Runs, blamed: Spoiled) -> Finding:
    subject = schedule.subject
    status = next((s for s in subject.statuses if s.fix.name == fix.name), schedule.found[fix.name])
    if fix.name in schedule.as_it_stands:
        return rules.without_patch(status, runs[schedule.as_it_stands[fix.name]], schedule.needed)
    if fix.name not in schedule.pairs:
        return Finding(status, Verdict.NOT_NEEDED, "this torch lacks the feature")
    if fix in schedule.stuck and subject.stock.changes == subject.actual.changes:
        finding = rules.without_patch(status, runs[schedule.end], schedule.needed)
        if finding.verdict is not Verdict.NOT_NEEDED:
            return finding
        reason = "its tests pass, but it is mixed with local changes and does not come off"
        return replace(finding, verdict=Verdict.UNTESTED, reason=reason)
    before, after = schedule.pairs[fix.name]
    others = list(_beside_the_proofs(schedule, fix, runs, blamed))
    return rules.with_patch(status, runs[before], runs[after], others)


def _beside_the_proofs(
    schedule: Schedule, fix: Fix, runs: Runs, blamed: Spoiled
) -> Iterator[rules.Objection]:
    before, after = schedule.pairs[fix.name]
    if worse := rules.got_worse(runs[before], runs[after], schedule.jobs[after].patterns) | blamed:
        test, how = next(iter(worse.items()))
        yield Verdict.FAILED, f"{len(worse)} test(s) got worse, such as {test}: {how}"
    if trouble := runs[schedule.end].trouble:
        yield Verdict.UNTESTED, f"the suite does not run with all the fixes on: {trouble}"
    if trouble := runs[schedule.start].trouble:
        yield Verdict.UNTESTED, f"the suite does not run without the fixes: {trouble}"
    views = [(schedule.end, schedule.patched)]
    views += [(after, [fix])] if schedule.jobs[after].is_whole_suite else []
    for view, fixes in views:
        on = schedule.subject.catalog.with_prerequisites(fixes)
        missing = [other for other in schedule.needed if other not in on]
        yield from rules.guarding(fix, runs[schedule.start], runs[view], missing)
