"""Results for other programs: ``--ranks-json`` and ``--ranks-progress``."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from . import internals


def _open_early(path: Path, option: str, mode: str) -> Path:
    """Fail before the tests run rather than after."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open(mode).close()
    except OSError as error:
        raise pytest.UsageError(f"{option}: cannot write {path}: {error.strerror}") from None
    return path


def outcome_of(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str]:
    """Return the outcome's name and its message."""
    message = getattr(report, "ranks_message", None)
    if hasattr(report, "wasxfail") and not report.failed:
        return ("xfailed" if report.skipped else "xpassed"), message or report.wasxfail
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        return "skipped", str(reason).removeprefix("Skipped: ")
    if report.failed:
        name = "failed" if report.when == "call" else "error"
        return name, message or internals.crash_message(report)
    return "passed", ""


class Records:
    def __init__(self, config: pytest.Config, environment: Callable[[], dict[str, Any]]) -> None:
        self._environment = environment
        self._tests: dict[str, dict[str, Any]] = {}
        self._counted = False
        self._json = self._progress = None
        here = config.invocation_params.dir
        if name := config.getoption("ranks_json"):
            self._json = _open_early(here / name, "--ranks-json", "w")
        if name := config.getoption("ranks_progress"):
            self._progress = _open_early(here / name, "--ranks-progress", "a")

    def _note(self, line: str) -> None:
        if self._progress:
            with self._progress.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(" ".join(line.splitlines()) + "\n")

    def _count(self, tests: Sequence[object]) -> None:
        if not self._counted:
            self._counted = True
            self._note(f"collected {len(tests)}")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._count(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._count(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            outcome, message = outcome_of(report)
            # An import error comes as text, in which pytest marks the exception's lines.
            marked = [line[1:].strip() for line in message.splitlines() if line.startswith("E ")]
            message = "\n".join(marked) or message
            self._tests[report.nodeid] = {"outcome": outcome, "message": message, "seconds": 0.0}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup" or report.nodeid not in self._tests:
            self._tests[report.nodeid] = {"outcome": "passed", "message": "", "seconds": 0.0}
        entry = self._tests[report.nodeid]
        outcome, message = outcome_of(report)
        if backend := getattr(report, "ranks_backend", ""):
            entry["backend"] = backend
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            entry["seconds"] += report.duration
        matters = report.failed if is_subtest else outcome != "passed"
        if matters and entry["outcome"] not in ("failed", "error"):
            entry.update(outcome=outcome, message=message)
        if report.when not in ("setup", "call"):  # "???" if an xdist worker died
            self._note(f"{entry['outcome']} {report.nodeid}")

    def pytest_sessionfinish(self) -> None:
        if self._json:
            used = Counter(test["backend"] for test in self._tests.values() if "backend" in test)
            data = {"environment": self._environment() | {"backends": used}, "tests": self._tests}
            self._json.write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")
