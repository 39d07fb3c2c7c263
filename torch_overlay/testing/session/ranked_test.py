"""One marked test, in the process that pytest runs in.

pytest's own protocol still runs it, so marks, reruns and reporters work as ever. Only the
item's setup, call and teardown are replaced, each by the same phase on all ranks.
"""

from __future__ import annotations

import contextlib
import math
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pytest

from ..ranks.protocol import Outcome, Phase
from ..ranks.supervisor import Supervisor
from . import internals
from .effects import Replayer
from .failures import Failure, RanksDisagree, failures

# A short timeout is meant for the test, not for starting ranks and their communicator.
JOIN_TIMEOUT = 300.0
BACKEND = pytest.StashKey[str]()  # the one that a test's ranks were given
OWN_GROUP = pytest.StashKey[bool]()  # The test makes its process group by itself, if it needs one.
BODY = pytest.StashKey[Callable[[int], None]]()  # What each rank calls, in place of the item.
GLOO_GREETING = re.compile(r"(?m)^\[Gloo\] Rank \d+ is connected to \d+ peer ranks.*\n")


class CannotRun(pytest.fail.Exception):  # type: ignore[name-defined]
    """The test's ranks cannot be started."""

    __module__ = "builtins"  # As pytest's own outcomes do, for a short name in summaries.

    def __init__(self, reason: str) -> None:
        super().__init__(reason, pytrace=False)


@dataclass(frozen=True)
class Spec:
    size: int
    timeout: float


class Starter(Protocol):
    def start(
        self, item: pytest.Function, spec: Spec, into: Supervisor, cleanup: contextlib.ExitStack
    ) -> None:
        """Add the test's ranks to ``into``, and what must outlive them to ``cleanup``."""


def has_ranks(item: pytest.Item) -> bool:
    return OWN_GROUP in item.stash or item.get_closest_marker("ranks") is not None


def read_mark(mark: pytest.Mark, default_timeout: float) -> Spec:
    def parse(size: object, *, timeout: object = default_timeout) -> Spec | None:
        if type(size) is not int or not isinstance(timeout, int | float):
            return None
        return Spec(size, timeout) if size > 0 and 0 < timeout < math.inf else None

    spec = None
    with contextlib.suppress(TypeError):
        spec = parse(*mark.args, **mark.kwargs)
    if spec is None:
        given = [*map(repr, mark.args), *(f"{k}={v!r}" for k, v in mark.kwargs.items())]
        raise CannotRun(
            "expected ranks(N) or ranks(N, timeout=SECONDS), with a whole N and both above zero,"
            f" but got ranks({', '.join(given)})"
        )
    return spec


class RankedTest:
    def __init__(self, item: pytest.Function, starter: Starter) -> None:
        self._item = item
        self._starter = starter
        self._failures: list[Failure] = []
        self._agreed: dict[str, Any] | None = None

    def take_over(self) -> None:
        vars(self._item).update(setup=self._setup, runtest=self._call)

    def _setup(self) -> None:
        __tracebackhide__ = True
        item = self._item
        mark = item.get_closest_marker("ranks")
        assert mark is not None
        spec = read_mark(mark, item.config.getoption("ranks_timeout"))
        internals.set_up_shared_fixtures(item)
        self._join(spec, item.addfinalizer)
        item.addfinalizer(self._teardown)
        self._run(Phase.SETUP, spec.timeout)

    def run_body(self, spec: Spec, body: Callable[[int], None]) -> None:
        """From inside a test that pytest runs as usual: call ``body`` on each of some ranks."""
        __tracebackhide__ = True
        item = self._item
        vars(item).update(setup=item.setup, runtest=item.runtest)  # as take_over() leaves it
        item.stash[BODY] = body
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_agreed", None)  # The test has the last word.
            self._join(spec, stack.callback)
            self._run(Phase.CALL, spec.timeout)

    def _join(self, spec: Spec, afterwards: Callable[[Callable[[], None]], object]) -> None:
        __tracebackhide__ = True
        item, self._spec = self._item, spec
        self._replayer = Replayer(item)
        self._supervisor = Supervisor(self._spec.size)
        self._cleanup = contextlib.ExitStack()
        afterwards(self._close)
        others = (t for t in threading.enumerate() if t is not threading.current_thread())
        self._threads = [thread.name for thread in others]
        self._starter.start(item, self._spec, self._supervisor, self._cleanup)
        self._run(Phase.JOIN, max(JOIN_TIMEOUT, self._spec.timeout))

    def _call(self) -> None:
        __tracebackhide__ = True
        self._run(Phase.CALL, self._spec.timeout)

    def _teardown(self) -> None:
        __tracebackhide__ = True
        self._run(Phase.TEARDOWN, self._spec.timeout)

    def _close(self) -> None:
        with self._cleanup:
            self._supervisor.close()

    def _run(self, phase: Phase, timeout: float) -> None:
        __tracebackhide__ = True
        supervisor = self._supervisor
        already_failed = supervisor.failed
        try:
            round_ = supervisor.run(phase, timeout)
        except BaseException:  # Ctrl-C, or another plugin's timeout
            supervisor.close()
            raise
        when = "setup" if phase is Phase.JOIN else phase.value
        for index, rank in enumerate(supervisor.ranks):
            for stream, text in rank.output().items():
                text = GLOO_GREETING.sub("", text)
                self._item.add_report_section(f"{when}, rank {index}", stream, text)
        self._replayer.replay({i: result.effects for i, result in round_.results.items()}, when)
        if already_failed:
            return  # With peers gone, a teardown's errors say nothing new.
        self._failures = failures(round_, self._threads)
        if self._failures:
            supervisor.failed = True
            first = self._failures[0]
            raise first.error(first.message)
        if round_.results:
            agreed = round_.results[min(round_.results)]
            self._agreed = agreed.report if phase is Phase.CALL else None
            if agreed.outcome is Outcome.SKIPPED:
                self._agreed = agreed.report
                pytest.skip(agreed.message)

    def before_report(self, call: pytest.CallInfo[None]) -> None:
        """Spare pytest from formatting the parent's traceback, which amend() would discard."""
        if self._failures and call.excinfo is not None:
            vars(self._item)["repr_failure"] = lambda *_, **__: ""

    def amend(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """Put the ranks' account of the phase into the parent's report of it."""
        vars(self._item).pop("repr_failure", None)
        vars(report)["ranks_backend"] = self._item.stash.get(BACKEND, "")
        found, self._failures = self._failures, []
        agreed, self._agreed = self._agreed, None
        if agreed is not None:
            theirs = internals.deserialise(agreed)
            _copy_outcome(theirs, report)
            report.longrepr = theirs.longrepr
        if found and (report.failed or BODY not in self._item.stash):
            if found[0].result is not None and found[0].result.report is not None:
                _copy_outcome(internals.deserialise(found[0].result.report), report)
            accounts = [self._account(failure) for failure in found]
            report.longrepr = internals.join_accounts(accounts, found[0].message, report.location)
            vars(report)["ranks_message"] = "\n".join(dict.fromkeys(f.message for f in found))
        refused = call.excinfo is not None and call.excinfo.errisinstance(CannotRun)
        if refused or any(failure.error is RanksDisagree for failure in found):
            report.outcome = "failed"  # Not the failure that an xfail mark expects.
            vars(report).pop("wasxfail", None)

    def _account(self, failure: Failure) -> tuple[str, object]:
        if failure.result is not None and failure.result.report is not None:
            return failure.title, internals.deserialise(failure.result.report).longrepr
        return failure.title, f"{failure.message}\n\n{failure.detail}".strip()


def _copy_outcome(source: pytest.TestReport, target: pytest.TestReport) -> None:
    """Only a rank has the real exception for xfail(raises=...), and marks added while it ran."""
    target.outcome = source.outcome
    vars(target).pop("wasxfail", None)
    if hasattr(source, "wasxfail"):
        target.wasxfail = source.wasxfail
