"""Carry what a test leaves in a rank's memory over to the parent, where pytest looks for it.

That is warnings, logs, recorded properties, coverage and accepted expecttest values.
"""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pytest

from . import internals

COVERAGE_OPTIONS = ("branch", "include", "omit", "source", "source_pkgs", "relative_files")


class Recorder:
    """Runs in a rank."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        item.user_properties.clear()
        self._catcher = warnings.catch_warnings(record=True)
        self._warnings = self._catcher.__enter__()
        self._accepted: list[tuple[str, int, str]] = []
        if os.environ.get("EXPECTTEST_ACCEPT") or "expecttest" in sys.modules:
            self._hold_back_expecttest()
        self._coverage = _measure_like(_running_coverage())

    def _hold_back_expecttest(self) -> None:
        try:
            import expecttest
        except ImportError:
            return

        def hold(pos: Any, actual: str, debug_suffix: str) -> None:
            self._accepted.append((pos.filename, pos.lineno, actual))

        expecttest._accept_output = hold

    def take(self) -> dict[str, Any]:
        """Return what happened since the last call, as plain data."""
        effects = {
            "warnings": [
                (str(w.message), _lineage(w.category), w.filename, w.lineno) for w in self._warnings
            ],
            "sections": internals.take_sections(self._item),
            "properties": [(name, _plain(value)) for name, value in self._item.user_properties],
            "accepted": self._accepted[:],
            "coverage": self._coverage.get_data().dumps() if self._coverage else None,
        }
        for taken in (self._warnings, self._item.user_properties, self._accepted):
            taken.clear()
        return effects


class Replayer:
    """Runs in the parent, and shows once what several ranks did alike."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._warned: set[object] = set()

    def replay(self, by_rank: Mapping[int, Mapping[str, Any]], when: str) -> None:
        item = self._item
        for rank, effects in sorted(by_rank.items()):
            for warning in effects.get("warnings", ()):
                self._warn(*warning)
            for kind, text in effects.get("sections", ()):
                item.add_report_section(f"{when}, rank {rank}", kind, text)
            for pair in effects.get("properties", ()):
                if pair not in item.user_properties:
                    item.user_properties.append(pair)
            _add_coverage(effects.get("coverage"))
        _accept(edit for effects in by_rank.values() for edit in effects.get("accepted", ()))

    def _warn(self, text: str, lineage: tuple[tuple[str, str], ...], file: str, line: int) -> None:
        if (text, lineage, file, line) in self._warned:
            return
        self._warned.add((text, lineage, file, line))
        # The class may exist in the rank alone; then its nearest base stands for it.
        classes = (getattr(sys.modules.get(module), name, None) for module, name in lineage)
        category = next(found for found in classes if isinstance(found, type))
        self._item.ihook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": warnings.WarningMessage(text, category, file, line),
                "nodeid": self._item.nodeid,
                "when": "runtest",
                "location": None,
            }
        )


def _lineage(category: type) -> tuple[tuple[str, str], ...]:
    return tuple((base.__module__, base.__name__) for base in category.__mro__)


def _plain(value: object) -> object:
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)


def _accept(edits: Iterable[tuple[str, int, str]]) -> None:
    values: dict[tuple[str, int], str] = {}
    for file, line, actual in edits:
        if values.setdefault((file, line), actual) != actual:
            pytest.fail(
                f"{file}:{line}: cannot accept both {values[file, line]!r} and {actual!r}."
                " Give each rank's value an assertion of its own.",
                pytrace=False,
            )
    for (file, line), actual in values.items():
        import expecttest

        expecttest._accept_output(expecttest.PositionInfo(file, line), actual, "")


def _running_coverage() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if module and hasattr(module, "Coverage") else None


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keep our own imports of torch out of the user's warnings and coverage."""
    running = _running_coverage()
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if running is not None:  # A measurement pauses the one that it is nested in.
            nothing = type(running)(data_file=None, config_file=False, include=os.devnull)
            nothing.start()
            stack.callback(nothing.stop)
        yield


def _measure_like(parent: Any) -> Any:
    """Measure into memory: the data file is the parent's."""
    if parent is None:
        return None
    coverage = type(parent)(data_file=None, config_file=parent.config.config_file or False)
    for name in COVERAGE_OPTIONS:
        coverage.set_option(f"run:{name}", parent.get_option(f"run:{name}"))
    coverage.set_option("run:parallel", False)
    coverage.set_option(
        "run:disable_warnings",
        ["no-data-collected", "module-not-imported", "module-not-measured", "already-imported"],
    )
    coverage.start()
    return coverage


def _add_coverage(dump: bytes | None) -> None:
    parent = _running_coverage()
    if dump and parent is not None:
        data = sys.modules["coverage"].CoverageData(no_disk=True)
        data.loads(dump)
        parent.get_data().update(data)
