"""What a run of the suite gave, and what `verify` concludes from several."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from torch_overlay.planning.plan import Status
from torch_overlay.targets.target import Layer

NOT_REACHED = "the run has not reached it"


class Verdict(str, Enum):
    PROVEN = "proven"
    NOT_NEEDED = "not-needed"
    FAILED = "failed"
    UNTESTED = "untested"


@dataclass(frozen=True)
class CaseResult:
    name: str  # passed, failed, error, skipped, xfailed or xpassed
    message: str = ""
    seconds: float = 0
    repeats: tuple["CaseResult", ...] = ()  # of the same test on the same torch
    backend: str = ""  # of its ranks, if it has any

    @property
    def is_flaky(self) -> bool:
        return any(each.name != self.name for each in self.repeats)

    @property
    def passed(self) -> bool:
        return self.name in ("passed", "xpassed")

    @property
    def broke(self) -> bool:
        return self.name in ("failed", "error")

    @property
    def lacks_devices(self) -> bool:
        """A skip that `--require-devices` has turned into a failure."""
        return self.broke and "--require-devices" in self.message

    @property
    def headline(self) -> str:
        return self.message.strip().partition("\n")[0][:200] or self.name


@dataclass(frozen=True)
class Run:
    tests: dict[str, CaseResult] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    trouble: str = ""  # why the suite did not run to its end


@dataclass(frozen=True)
class Finding:
    status: Status
    verdict: Verdict
    reason: str = ""
    before: dict[str, CaseResult] = field(default_factory=dict)  # of the fix's proof tests
    after: dict[str, CaseResult] = field(default_factory=dict)


@dataclass(frozen=True)
class TorchRuns:
    """Of PyTorch's own tests."""

    before: Run
    after: Run
    worse: dict[str, str]  # what became of each test that passed, on every try

    @property
    def trouble(self) -> str:
        if trouble := self.before.trouble or self.after.trouble:
            return trouble
        if any(
            outcome.passed for run in (self.before, self.after) for outcome in run.tests.values()
        ):
            return ""
        first = next((f"; {test}: {o.headline}" for test, o in self.after.tests.items()), "")
        return f"none of them passes, with or without the fixes{first}"


@dataclass(frozen=True)
class Report:
    version: str
    findings: tuple[Finding, ...]
    before: Run  # with no fix: the proofs, and what did not pass with the fixes
    after: Run  # with all the chosen fixes
    whole_suite: bool
    lacking_devices: tuple[str, ...] = ()  # tests that --require-devices turned into failures
    layer: Layer | None = None
    torch_tests: TorchRuns | None = None
    # Tests that fail for want of an opt-in fix, each with that fix. `after` has them as xfailed.
    need_opt_in: dict[str, str] = field(default_factory=dict)
    unfinished: str = ""  # what is still to run, if this is a partial report

    @property
    def ok(self) -> bool:
        good = (Verdict.PROVEN, Verdict.NOT_NEEDED)
        if self.unfinished:
            return False
        if self.torch_tests and (self.torch_tests.trouble or self.torch_tests.worse):
            return False
        return (
            all(finding.verdict in good for finding in self.findings) and not self.lacking_devices
        )


def counts(tests: dict[str, CaseResult]) -> dict[str, int]:
    failed = sum(outcome.broke for outcome in tests.values())
    passed = sum(outcome.passed for outcome in tests.values())
    return {"failed": failed, "passed": passed, "skipped": len(tests) - failed - passed}


def backends(tests: dict[str, CaseResult]) -> dict[str, int]:
    """How many of the tests really ran over each."""
    return dict(Counter(each.backend for each in tests.values() if each.backend).most_common())


def tally(tests: dict[str, CaseResult]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts(tests).items() if count) or "-"
