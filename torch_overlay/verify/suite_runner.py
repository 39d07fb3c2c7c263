"""Runs the suite in the target's interpreter, on patched views, several at a time."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.trees import Changes
from torch_overlay.system import atomic, console, handover
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.verify import loans, templates, torch_suite
from torch_overlay.verify.results import CaseResult, Run, tally
from torch_overlay.verify.templates import Fork, Templates

EVERYTHING = ("*",)
# The harness ends a hung test; this ends a session that hangs outside any test.
_LONGEST_SILENCE = 900
_RUNS_FOR_A_GPU = 8
_MANY_FILES = 4  # of tests, from which on it pays to split a job
_NAME_THE_GPUS = """
import json, torch
print(json.dumps([torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())]))
"""


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    require_devices: bool = False
    quick: bool = False  # only the fixes' own tests
    each: bool = False  # the whole suite for each fix alone, too
    jobs: int | None = None
    timeout: float | None = None  # seconds for a test whose mark sets none
    allow_mismatch: bool = False  # a checkout may be laid over a neighbouring release
    torch_tests: tuple[Path, ...] | None = None  # PyTorch's own, too; if empty, the usual ones


@dataclass(frozen=True)
class Job:
    label: str
    changes: Changes  # against the install as it is
    patterns: tuple[str, ...]
    stop_at_failure: bool = False
    passes: Mapping[str, int] = field(default_factory=dict)  # how often, for some of the patterns
    spared: frozenset[str] = frozenset()  # tests that need not run, though a pattern has them
    seconded: frozenset[str] = frozenset()  # tests that need no repeat if they pass
    shard: tuple[int, int] = (0, 1)  # which part of how many
    root: Path | None = None  # of PyTorch's own tests, in place of our suite
    is_repeated: bool = False  # on purpose, so that an earlier result will not do

    @property
    def is_whole_suite(self) -> bool:
        return EVERYTHING[0] in self.patterns


@dataclass
class Session:
    job: Job
    folder: Path
    process: Fork
    heard_at: float
    progress: str = "starting"
    told_at: float = 0


class Runner:
    def __init__(
        self, target: Interpreter, catalog: Catalog, settings: Settings, folder: Path
    ) -> None:
        self._target, self._settings, self._folder = target, settings, folder
        self._loan = loans.lend(catalog, folder)
        self.width = settings.jobs or default_width(os.cpu_count() or 1, len(self.gpus))
        # One for all the views, so that the order of a set cannot pass for a patch's effect.
        self._hash_seed = str(random.randrange(1, 2**32))
        self._expected: Sequence[Changes] = ()
        self._templates: Templates | None = None

    def expect(self, views: Sequence[Changes]) -> None:
        """Name the views of later jobs, so that all share their imports. Stock torch goes first."""
        self._expected = views

    def close(self) -> None:
        if self._templates:
            self._templates.close()
            self._templates = None

    def lend_torch_tests(self, files: Mapping[str, bytes]) -> Path:
        """A root for jobs, without PyTorch's conftest files, which are for its own runner."""
        root = Path(tempfile.mkdtemp(dir=self._folder))
        atomic.write({root / path: text for path, text in {**files, "pytest.ini": b""}.items()})
        return root

    def run_in_shards(self, job: Job) -> Run:
        """For a job that has the machine to itself."""
        is_large = job.is_whole_suite or len(_files(job.patterns)) >= _MANY_FILES
        if not is_large or self.width == 1:
            shards = [job]
        else:
            shards = [
                replace(job, label=f"{job.label}, part {index + 1}", shard=(index, self.width))
                for index in range(self.width)
            ]
        runs = self.run(shards)
        tests: dict[str, CaseResult] = {}
        for run in runs:
            if run.trouble:
                return run
            tests |= run.tests
        return Run(dict(sorted(tests.items())), runs[0].environment)

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        self._prepare_for([job.changes for job in jobs])
        waiting = list(enumerate(jobs))
        running: dict[int, Session] = {}
        runs: dict[int, Run] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self.width:
                    index, job = waiting.pop(0)
                    running[index] = self._start(job)
                self._wait(list(running.values()))
                for index, session in list(running.items()):
                    _follow(session, self._settings)
                    if session.process.has_ended:
                        runs[index] = self._result(running.pop(index))
                if sys.stderr.isatty():
                    _status_line(list(running.values()))
        finally:
            self._abandon(list(running.values()))
        return [runs[index] for index in range(len(jobs))]

    def _prepare_for(self, views: Sequence[Changes]) -> None:
        if not views or (self._templates and all(map(self._templates.serves, views))):
            return
        self.close()
        self._templates = Templates(
            self._target, self._loan, self._variables(), self._folder, [*self._expected, *views]
        )

    def _wait(self, sessions: Sequence[Session]) -> None:
        templates.wait([session.process for session in sessions], 0.2)

    def _abandon(self, sessions: Sequence[Session]) -> None:
        templates.stop(*(session.process for session in sessions))

    @cached_property
    def gpus(self) -> list[str]:
        """The names of those that the tests may use."""
        build = self._target.tree.read("torch/version.py") or b""
        has_gpu_support = re.search(rb"""^(cuda|hip)\b.*= *['"]""", build, re.M)
        if not has_gpu_support or self._settings.device in ("cpu", "sim"):
            return []
        ask = [str(self._target.python), "-B", "-c", _NAME_THE_GPUS]
        try:
            done = subprocess.run(ask, cwd=self._folder, capture_output=True, timeout=300)
            return list(json.loads(done.stdout.splitlines()[-1]))
        except (subprocess.TimeoutExpired, IndexError, TypeError, ValueError):
            return ["unknown"]  # The first run will say what is wrong.

    def _start(self, job: Job) -> Session:
        assert self._templates
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        process = self._templates.fork(job.changes, folder, self._request(job, folder))
        return Session(job, folder, process, time.monotonic())

    def _request(self, job: Job, folder: Path) -> dict[str, object]:
        """What the launcher reads."""
        root = job.root or self._loan.suite
        passes = [job.patterns]
        for done in range(1, max(job.passes.values(), default=1)):
            passes.append(tuple(pattern for pattern, count in job.passes.items() if count > done))
        return {
            "cwd": str(root),
            "options": self._pytest_options(job, folder),
            "passes": [(patterns, _paths(root, patterns)) for patterns in passes],
            "spared": sorted(job.spared),
            "seconded": sorted(job.seconded),
            "shard": job.shard,
        }

    def _pytest_options(self, job: Job, folder: Path) -> list[str]:
        settings = self._settings
        options = [
            *("-p", "torch_overlay.testing.plugin", "-p", "no:cacheprovider", "-q", "--tb=line"),
            *("--no-summary", "--continue-on-collection-errors", f"--basetemp={folder / 'tmp'}"),
            *(f"--ranks-progress={folder / 'progress'}", f"--ranks-device={settings.device}"),
            f"--ranks-pool={self._folder}",
            "--torch-tests" if job.root else f"--torch-tests-in={torch_suite.FOLDER}",
        ]
        if settings.require_devices:
            options.append("--require-devices")
        if settings.timeout:
            options.append(f"--ranks-timeout={settings.timeout}")
        if job.stop_at_failure:
            options.append("--exitfirst")
        return options

    def _variables(self) -> dict[str, str]:
        variables = loans.variables(self._loan, os.environ)
        variables.setdefault("PYTHONHASHSEED", self._hash_seed)
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(self._folder / "inductor")
        # Either way, no bytecode is written into the target.
        if any(self._target.path.glob("__pycache__/__init__.*.pyc")):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            variables["PYTHONPYCACHEPREFIX"] = str(self._folder / "bytecode")
        return variables

    def _result(self, session: Session) -> Run:
        results = sorted(session.folder.glob("result-*.json"))
        is_written = results and all(path.stat().st_size for path in results)
        if session.process.status != 0 or not is_written:
            trouble = _trouble(session.process)
            if f"--device {self._settings.device}" in trouble:
                raise OverlayError(trouble)
            _tell(f"{session.job.label}: {trouble}")
            return Run(trouble=trouble)
        first, *repeats = (json.loads(path.read_bytes()) for path in results)
        tests = {
            test: replace(case_of(first, test), repeats=_repeats(repeats, test))
            for test in first["tests"]
        }
        _tell(f"{session.job.label}: {tally(tests)}")
        return Run(tests, first["environment"])


def _trouble(process: Fork) -> str:
    """The line that best says why a session did not run to its end."""
    log = process.output().strip().splitlines()
    if not log:
        return "it crashed" if process.status is None else f"exit status {process.status}"
    errors = [line for line in log if re.match(r"ERROR: |E  +\w+Error", line)]
    return re.sub(r"^ERROR: |^E +", "", (errors or log)[-1])


def default_width(cores: int, gpus: int) -> int:
    """How many runs at a time. They lease places on GPUs from one pool, as memory allows."""
    if not gpus:
        return min(4, cores)
    return max(1, min(_RUNS_FOR_A_GPU * gpus, cores // 2))


def _files(patterns: Sequence[str]) -> list[str]:
    return sorted({pattern.partition("::")[0] for pattern in patterns})


def _paths(root: Path, patterns: Sequence[str]) -> list[str]:
    """Naming the files saves importing the others."""
    files = _files(patterns)
    return files if all((root / file).is_file() for file in files) else ["."]


def case_of(result: dict[str, Any], test: str) -> CaseResult:
    entry = result["tests"][test]
    return CaseResult(
        entry["outcome"], entry["message"], entry["seconds"], (), entry.get("backend", "")
    )


def _repeats(results: list[dict[str, Any]], test: str) -> tuple[CaseResult, ...]:
    return tuple(case_of(result, test) for result in results if test in result["tests"])


@contextmanager
def scratch() -> Iterator[Path]:
    """A runner's folder, which goes however the command ends."""
    with (
        handover.ending_in_order(),
        tempfile.TemporaryDirectory(prefix="torch-overlay-") as folder,
    ):
        yield Path(folder)


@contextmanager
def runner(target: Interpreter, catalog: Catalog, settings: Settings) -> Iterator[Runner]:
    with scratch() as folder, closing(Runner(target, catalog, settings, folder)) as made:
        yield made


def _follow(session: Session, settings: Settings) -> None:
    session.process.listen()
    now = time.monotonic()
    with suppress(FileNotFoundError):
        text = (session.folder / "progress").read_bytes()
        counts = [int(count) for count in re.findall(rb"^collected (\d+)\n", text, re.M)]
        done = len(text.splitlines()) - len(counts)
        progress = f"{done}/{sum(counts)}" if counts else "starting"
        if progress != session.progress:
            session.progress, session.heard_at = progress, now
    if now - session.heard_at > _LONGEST_SILENCE + 4 * (settings.timeout or 0):
        templates.stop(session.process)
    elif not sys.stderr.isatty() and (not session.told_at or now - session.told_at > 20):
        session.told_at = now
        _tell(f"{session.job.label}: {session.progress}")


def _status_line(sessions: list[Session]) -> None:
    text = console.printable(" | ".join(f"{s.job.label} {s.progress}" for s in sessions))
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(f"\r\x1b[K{text[: columns - 1]}", end="", file=sys.stderr, flush=True)


def _tell(text: str) -> None:
    if sys.stderr.isatty():
        _status_line([])
    console.note(text)
