"""The rules of proof, as pure functions of test outcomes."""

import re
from collections.abc import Iterator, Sequence

from torch_overlay.patchset.fixes import Fix, selects
from torch_overlay.planning.plan import Status
from torch_overlay.verify.launcher import OFF_THE_VIEW
from torch_overlay.verify.results import CaseResult, Finding, Run, Verdict

Objection = tuple[Verdict, str]

_UNSEEN = "its fault does not show on this device and build"
_NEVER_A_SYMPTOM = re.compile(r"ImportError|ModuleNotFoundError|SyntaxError|IndentationError")
# The reasons that `releases.needs` and `releases.needs_release` give.
_NOT_APPLICABLE = re.compile(r"torch \S+ has no |before \d+\.\d+, ")


def proofs(fix: Fix, run: Run) -> dict[str, CaseResult]:
    return {test: outcome for test, outcome in run.tests.items() if fix.symptoms_for(test)}


def shows_symptom(fix: Fix, test: str, outcome: CaseResult) -> bool:
    return any(shows(symptom, outcome) for symptom in fix.symptoms_for(test))


def got_worse(before: Run, after: Run, patterns: tuple[str, ...]) -> dict[str, str]:
    """Those of the tests that passed and now fail or skip, with what became of them."""
    now = {
        test: after.tests.get(test) or CaseResult("error", _why_absent(test, after))
        for test, outcome in before.tests.items()
        if outcome.passed and selects(patterns, test)
    }
    return {
        test: f"{outcome.name}: {outcome.headline}"
        for test, outcome in now.items()
        if not outcome.passed and not outcome.is_flaky
    }


def without_patch(status: Status, run: Run, missing: Sequence[Fix]) -> Finding:
    """For a fix that is not to be put on. `missing` are the fixes that the tree does need."""
    tests = proofs(status.fix, run)
    if reason := _could_not_run(status.fix, run) or flaky(tests):
        return Finding(status, Verdict.UNTESTED, reason, tests)
    for test, outcome in tests.items():
        if outcome.broke and not _is_anothers(test, outcome, missing):
            reason = f"{test}: {outcome.headline}"
            return Finding(status, Verdict.FAILED, f"{status.detail}; {reason}".lstrip("; "), tests)
    reason = _unshown(status.fix, run, excusing=True)
    return Finding(status, Verdict.UNTESTED if reason else Verdict.NOT_NEEDED, reason, tests)


def with_patch(status: Status, before: Run, after: Run, others: Sequence[Objection]) -> Finding:
    """`others` is what the tests beside the fix's proofs hold against it."""
    fix = status.fix
    was, now = proofs(fix, before), proofs(fix, after)
    if reason := _could_not_run(fix, before) or _off_the_view(after):
        return Finding(status, Verdict.UNTESTED, reason, was, now)
    is_shown = any(shows_symptom(fix, test, outcome) for test, outcome in was.items())
    objections = [*_objections(fix, before, after, is_shown), *others]
    objections.sort(key=lambda objection: objection[0] is not Verdict.FAILED)
    unopposed = (Verdict.PROVEN, "") if is_shown else (Verdict.NOT_NEEDED, _UNSEEN)
    return Finding(status, *next(iter(objections), unopposed), was, now)


def guarding(fix: Fix, stock: Run, patched: Run, missing: Sequence[Fix]) -> Iterator[Objection]:
    """What the guards and controls say. `missing` are the needed fixes that `patched` lacks."""
    for pattern in () if patched.trouble else fix.guards:
        if not _matches(pattern, patched):
            yield Verdict.UNTESTED, f"no test matches its guard {pattern}"
    for test, outcome in patched.tests.items():
        if not outcome.broke or outcome.lacks_devices or fix.symptoms_for(test):
            continue
        if _is_anothers(test, outcome, missing):
            continue
        is_guard = covers(fix.guards, test)
        # One that passed on stock torch is laid on the fix that breaks it, which may be another.
        is_ours = is_guard and not (test in stock.tests and stock.tests[test].passed)
        if is_guard or covers(fix.controls, test):
            yield (
                Verdict.FAILED if is_ours else Verdict.UNTESTED,
                f"with the fixes on, the {'guard' if is_guard else 'control'} {test} fails: "
                f"{outcome.headline}",
            )


def _objections(fix: Fix, before: Run, after: Run, is_shown: bool) -> Iterator[Objection]:
    if after.trouble:
        yield Verdict.FAILED, f"the suite does not run with the fix: {after.trouble}"
        return
    was, now = proofs(fix, before), proofs(fix, after)
    if reason := flaky(was) or flaky(now):
        yield Verdict.UNTESTED, reason
        return
    for test in {**was, **now}:
        outcome = now.get(test) or CaseResult("error", _why_absent(test, after))
        if outcome.broke:
            yield Verdict.FAILED, f"with the fix, {test}: {outcome.headline}"
        elif not outcome.passed and test in was and was[test].name != outcome.name:
            yield Verdict.UNTESTED, f"with the fix, {test} {outcome.name}: {outcome.headline}"
    for proof in fix.proofs:
        broken = {t: o for t, o in was.items() if o.broke and selects(proof.tests, t)}
        if broken and not any(shows(proof.symptom, outcome) for outcome in broken.values()):
            test, outcome = next(iter(broken.items()))
            reason = f"without the fix, {test} fails, but not by its symptom: {outcome.headline}"
            yield Verdict.FAILED, reason
    if reason := _unshown(fix, before, excusing=is_shown):
        yield Verdict.UNTESTED, reason


def shows(symptom: str, outcome: CaseResult) -> bool:
    return all(
        each.name == "failed"
        and not _NEVER_A_SYMPTOM.match(each.message)
        and re.search(symptom, each.message)
        for each in (outcome, *outcome.repeats)
    )


def _is_anothers(test: str, outcome: CaseResult, missing: Sequence[Fix]) -> bool:
    return any(shows_symptom(fix, test, outcome) for fix in missing)


def flaky(tests: dict[str, CaseResult]) -> str:
    for test, outcome in tests.items():
        if outcome.is_flaky:
            names = ", ".join(each.name for each in (outcome, *outcome.repeats))
            return f"{test} is flaky: on the same torch it {names}"
    return ""


def _unshown(fix: Fix, run: Run, *, excusing: bool) -> str:
    """A proof that gave no answer. `excusing` lets pass one that this release has no code for."""
    for pattern in fix.proof_tests:
        if not _matches(pattern, run):
            return f"no test matches its proof {pattern}"
    for test, outcome in run.tests.items():
        is_excused = excusing and _NOT_APPLICABLE.match(outcome.message)
        is_open = outcome.name == "xfailed" or (outcome.name == "skipped" and not is_excused)
        if is_open and covers(fix.proof_tests, test):
            return f"{test} {outcome.name}: {outcome.headline}"
    return ""


def covers(patterns: tuple[str, ...], test: str) -> bool:
    """A file that is skipped as a whole, or does not import, stands in place of its tests."""
    return selects(patterns, test) or any(p.partition("::")[0] == test for p in patterns)


def _matches(pattern: str, run: Run) -> bool:
    return any(covers((pattern,), test) for test in run.tests)


def _off_the_view(run: Run) -> str:
    messages = (run.trouble, *(outcome.headline for outcome in run.tests.values()))
    return next((message for message in messages if OFF_THE_VIEW in message), "")


def _could_not_run(fix: Fix, run: Run) -> str:
    if trouble := run.trouble or _off_the_view(run):
        return trouble
    tests = proofs(fix, run)
    for pattern in fix.proof_tests:
        file = run.tests.get(pattern.partition("::")[0])
        if file and file.broke:
            return f"{pattern.partition('::')[0]} does not import: {file.headline}"
    idle = {test: outcome for test, outcome in tests.items() if outcome.lacks_devices}
    if not idle and any(outcome.passed or outcome.name == "failed" for outcome in tests.values()):
        return ""
    if tests:
        test, outcome = next(iter((idle or tests).items()))
        return f"{test} {outcome.name}: {outcome.headline}"
    return _unshown(fix, run, excusing=False) or "its fix.toml has no [[proof]] table"


def _why_absent(test: str, run: Run) -> str:
    file = run.tests.get(test.partition("::")[0])
    return file.message if file else run.trouble or "it did not run"
