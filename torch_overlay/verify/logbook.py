"""The results of an unfinished `verify`, kept in a file so that a later call can continue."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.fixes import selects
from torch_overlay.system import atomic, console
from torch_overlay.verify import rules
from torch_overlay.verify.results import CaseResult, Run
from torch_overlay.verify.suite_runner import Job

_KIND = "torch-overlay verify logbook"


def digest_of(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:20]


class Logbook:
    """`identity` stands for the build, the tests and the options. Results hold for it alone."""

    def __init__(self, path: Path, identity: str, hash_seed: str) -> None:
        self.path, self._identity, self.hash_seed = path, identity, hash_seed
        self._environment: dict[str, Any] = {}
        self._views: dict[str, dict[str, CaseResult]] = {}
        self._finished: set[str] = set()
        if path.exists():
            self._read()

    def has_finished(self, job: Job) -> bool:
        return not job.is_repeated and _job_key(job) in self._finished

    def rest_of(self, job: Job) -> Job:
        """The job without the tests that have run often enough."""
        if job.is_repeated:
            return job
        done = set()
        for test, outcome in self.recall(job).tests.items():
            counts = (count for pattern, count in job.passes.items() if selects([pattern], test))
            is_settled = outcome.is_flaky or (outcome.passed and test in job.seconded)
            if is_settled or 1 + len(outcome.repeats) >= max(counts, default=1):
                done.add(test)
        return replace(job, spared=job.spared | done)

    def recall(self, job: Job) -> Run:
        tests = {}
        for test, outcome in self._views.get(_view_key(job), {}).items():
            if test not in job.spared and rules.covers(job.patterns, test):
                tests[test] = outcome
        return Run(tests, self._environment)

    def note(self, job: Job, run: Run, *, is_finished: bool) -> None:
        """A test that runs again keeps its earlier outcomes, which may show it to be flaky."""
        self._environment = self._environment or run.environment
        known = self._views.setdefault(_view_key(job), {})
        for test, outcome in run.tests.items():
            known[test] = _repeated(known[test], outcome) if test in known else outcome
        if is_finished:
            self._finished.add(_job_key(job))
        self._write()

    def _write(self) -> None:
        views = {}
        for view, tests in self._views.items():
            views[view] = {test: asdict(outcome) for test, outcome in tests.items()}
        stored = {
            "kind": _KIND,
            "identity": self._identity,
            "hash_seed": self.hash_seed,
            "environment": self._environment,
            "finished": sorted(self._finished),
            "views": views,
        }
        atomic.write({self.path: json.dumps(stored).encode()})

    def _read(self) -> None:
        try:
            stored = json.loads(self.path.read_bytes())
        except ValueError:
            stored = None
        if not isinstance(stored, dict) or stored.get("kind") != _KIND:
            raise OverlayError(f"{self.path} is no logbook of `verify`", "Name another file.")
        if stored["identity"] != self._identity:
            console.note(f"starting afresh: {self.path} is of other files, options or GPUs")
            return
        self.hash_seed, self._environment = stored["hash_seed"], stored["environment"]
        self._finished = set(stored["finished"])
        for view, tests in stored["views"].items():
            self._views[view] = {test: _case(fields) for test, fields in tests.items()}


def _repeated(first: CaseResult, again: CaseResult) -> CaseResult:
    return replace(first, repeats=(*first.repeats, replace(again, repeats=()), *again.repeats))


def _case(fields: dict[str, Any]) -> CaseResult:
    return replace(CaseResult(**fields), repeats=tuple(map(_case, fields["repeats"])))


def _view_key(job: Job) -> str:
    files = [(path, text and hashlib.sha256(text).digest()) for path, text in job.changes.items()]
    return digest_of([job.root is None, sorted(files)])


def _job_key(job: Job) -> str:
    tests = sorted(job.patterns), sorted(job.passes.items()), sorted(job.spared)
    return digest_of([_view_key(job), tests, job.shard])
