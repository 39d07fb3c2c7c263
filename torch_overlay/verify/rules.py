"""The rules of proof, as pure functions of test outcomes."""

import re
from collections.abc import Sequence

from torch_overlay.patchset.fixes import Fix, selects
from torch_overlay.planning.plan import Status
from torch_overlay.verify.results import CaseResult, Finding, Run, Verdict

_NEVER_A_SYMPTOM = re.compile(r"ImportError|ModuleNotFoundError|SyntaxError|IndentationError")


def proofs(fix: Fix, run: Run) -> dict[str, CaseResult]:
    return {test: outcome for test, outcome in run.tests.items() if fix.symptoms_for(test)}


def shows_symptom(fix: Fix, test: str, outcome: CaseResult) -> bool:
    return (
        outcome.name == "failed"
        and not _NEVER_A_SYMPTOM.match(outcome.message)
        and any(re.search(symptom, outcome.message) for symptom in fix.symptoms_for(test))
    )


def got_worse(before: Run, after: Run, patterns: tuple[str, ...]) -> dict[str, str]:
    """Those of the tests that passed and now fail or skip, with what became of them."""
    now = {
        test: after.tests.get(test) or CaseResult("error", _why_absent(test, after))
        for test, outcome in before.tests.items()
        if outcome.passed and selects(patterns, test)
    }
    return {test: f"{o.name}: {o.headline}" for test, o in now.items() if not o.passed}


def without_patch(status: Status, run: Run, needed: Sequence[Fix]) -> Finding:
    """For a fix that is not to be put on. `needed` are the fixes that the tree does need."""
    tests = proofs(status.fix, run)
    if reason := _could_not_run(status.fix, run):
        return Finding(status, Verdict.UNTESTED, reason, tests)
    for test, outcome in tests.items():
        if outcome.broke and not any(shows_symptom(other, test, outcome) for other in needed):
            reason = f"{test}: {outcome.headline}"
            return Finding(status, Verdict.FAILED, f"{status.detail}; {reason}".lstrip("; "), tests)
    return Finding(status, Verdict.NOT_NEEDED, "", tests)


def with_patch(status: Status, before: Run, after: Run, worse: dict[str, str]) -> Finding:
    fix = status.fix
    was, now = proofs(fix, before), proofs(fix, after)

    def finding(verdict: Verdict, reason: str = "") -> Finding:
        return Finding(status, verdict, reason, was, now)

    if reason := _could_not_run(fix, before):
        return finding(Verdict.UNTESTED, reason)
    if after.trouble:
        return finding(Verdict.FAILED, f"the suite does not run with the fix: {after.trouble}")
    for test in {**was, **now}:
        outcome = now.get(test) or CaseResult("error", _why_absent(test, after))
        ran_before = test in was and (was[test].passed or was[test].broke)
        if outcome.broke or (ran_before and not outcome.passed):
            return finding(Verdict.FAILED, f"with the fix, {test}: {outcome.headline}")
    if worse:
        test, how = next(iter(worse.items()))
        return finding(Verdict.FAILED, f"{len(worse)} test(s) got worse, such as {test}: {how}")
    if any(shows_symptom(fix, test, outcome) for test, outcome in was.items()):
        return finding(Verdict.PROVEN)
    for test, outcome in was.items():
        if outcome.broke:
            reason = f"without the fix, {test} fails, but not by its symptom: {outcome.headline}"
            return finding(Verdict.FAILED, reason)
    return finding(Verdict.NOT_NEEDED)


def _could_not_run(fix: Fix, run: Run) -> str:
    if run.trouble:
        return run.trouble
    tests = proofs(fix, run)
    for proof in fix.proofs:
        for pattern in proof.tests:
            file = run.tests.get(pattern.partition("::")[0])
            if file and file.broke:
                return f"{pattern.partition('::')[0]} does not import: {file.headline}"
    if any(outcome.passed or outcome.name == "failed" for outcome in tests.values()):
        return ""
    if tests:
        test, outcome = next(iter(tests.items()))
        return f"{test} {outcome.name}: {outcome.headline}"
    return "no test matches the [[proof]] tables in its fix.toml"


def _why_absent(test: str, run: Run) -> str:
    file = run.tests.get(test.partition("::")[0])
    return file.message if file else run.trouble or "it did not run"
