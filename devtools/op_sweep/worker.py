"""The sweep, in the Python that has torch. Forked children do the work, so it survives a crash."""

import hashlib
import json
import os
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import torch

from devtools.op_sweep import comparison
from devtools.op_sweep.comparison import Case
from torch_overlay.testing.sim import native_build, simulator

_SECONDS_FOR_A_CASE = 120


class Journal:
    """A line for each case that is finished. Another simulator or torch gets another file."""

    def __init__(self, settings: dict[str, Any]) -> None:
        sources = [*sorted(native_build.SOURCES.parent.glob("*.py")), Path(comparison.__file__)]
        facts = [native_build.TorchBuild.imported().fingerprint(), *map(Path.read_bytes, sources)]
        facts += [settings["seed"], settings["samples"]]
        name = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        self._path = Path(settings["folder"], f"{name}.jsonl")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()

    def add(self, record: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps(record)}")

    def records(self) -> dict[str, Any]:
        found = {}
        for line in self._path.read_text().splitlines():
            try:
                record = json.loads(line)
            except ValueError:  # It is empty, or its writer was killed.
                continue
            found[record["name"]] = record
        return found

    def missing(self, cases: list[Case]) -> list[Case]:
        finished = self.records()
        return [case for case in cases if case.name not in finished]


def choose_cases(settings: dict[str, Any]) -> list[Case]:
    cases = comparison.all_cases()
    if settings["names"]:
        unknown = set(settings["names"]) - {case.info.name for case in cases}
        if unknown:
            sys.exit(f"error: OpInfo has no operation named {', '.join(sorted(unknown))}")
        cases = [case for case in cases if case.info.name in settings["names"]]
    random.Random(settings["seed"]).shuffle(cases)  # A sweep that is cut short is a fair sample.
    return cases[: settings["slice"]]


def work(cases: list[Case], settings: dict[str, Any], journal: Journal, deadline: float) -> None:
    torch.set_num_threads(1)
    for case in cases:
        if time.monotonic() > deadline:
            return
        signal.alarm(_SECONDS_FOR_A_CASE)
        journal.add(comparison.run_case(case, settings["samples"], settings["seed"]))


def in_a_child(*arguments: Any) -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    settings = json.loads(sys.argv[1])
    warnings.simplefilter("ignore")
    simulator.install()
    cases, journal = choose_cases(settings), Journal(settings)
    deadline = time.monotonic() + 60 * settings["minutes"]
    while (left := journal.missing(cases)) and time.monotonic() < deadline:
        code = in_a_child(left, settings, journal, deadline)
        if code > 0:
            sys.exit(code)
        if code and (left := journal.missing(cases)):
            record = comparison.Record(left[0].name)
            record.count("ends the process", signal.Signals(-code).name)
            journal.add(vars(record))
    records = journal.records()
    finished = [records[name] for name in sorted(case.name for case in cases) if name in records]
    print(json.dumps({"torch": torch.__version__, "cases": finished, "left": len(left)}))


if __name__ == "__main__":
    main()
