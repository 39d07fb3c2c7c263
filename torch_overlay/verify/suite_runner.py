"""Runs the suite in the target's interpreter, on patched views, several at a time."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.trees import Changes
from torch_overlay.system import atomic, console, handover
from torch_overlay.targets.install.transaction import digest
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views
from torch_overlay.verify import loans, torch_suite
from torch_overlay.verify.results import CaseResult, Run, tally

EVERYTHING = ("*",)
# The harness ends a hung test; this ends a session that hangs outside any test.
_LONGEST_SILENCE = 900
_RUNS_FOR_A_GPU = 8
_MANY = 20  # patterns of tests, from which on a second start of torch pays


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
    process: subprocess.Popen[bytes]
    heard_at: float
    progress: str = "starting"
    told_at: float = 0


class Runner:
    def __init__(
        self, target: Interpreter, catalog: Catalog, settings: Settings, folder: Path
    ) -> None:
        self._target, self._settings, self._folder = target, settings, folder
        self._loan = loans.lend(catalog, folder)
        gpus = 0 if settings.jobs else self._count_gpus()
        self.width = settings.jobs or default_width(os.cpu_count() or 1, gpus)
        # One for all the views, so that the order of a set cannot pass for a patch's effect.
        self._hash_seed = str(random.randrange(1, 2**32))

    def lend_torch_tests(self, files: Mapping[str, bytes]) -> Path:
        """A root for jobs, without PyTorch's conftest files, which are for its own runner."""
        root = Path(tempfile.mkdtemp(dir=self._folder))
        atomic.write({root / path: text for path, text in {**files, "pytest.ini": b""}.items()})
        return root

    def run_in_shards(self, job: Job) -> Run:
        """For a job that has the machine to itself."""
        count = self.width if job.is_whole_suite or len(job.patterns) > _MANY else 1
        labels = [f"{job.label}, part {n + 1}" for n in range(count)] if count > 1 else [job.label]
        runs = self.run([replace(job, label=x, shard=(n, count)) for n, x in enumerate(labels)])
        tests = dict(sorted((t for run in runs for t in run.tests.items()), key=lambda t: t[0]))
        return next((run for run in runs if run.trouble), Run(tests, runs[0].environment))

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        waiting = list(enumerate(jobs))
        running: dict[int, Session] = {}
        runs: dict[int, Run] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self.width:
                    index, job = waiting.pop(0)
                    running[index] = self._start(job)
                self._wait()
                for index, session in list(running.items()):
                    _follow(session, self._settings)
                    if session.process.poll() is not None:
                        runs[index] = self._result(running.pop(index))
                if sys.stderr.isatty():
                    _status_line(list(running.values()))
        finally:
            self._abandon(list(running.values()))
        return [runs[index] for index in range(len(jobs))]

    def _wait(self) -> None:
        time.sleep(0.05)

    def _abandon(self, sessions: Sequence[Session]) -> None:
        _stop(*(session.process for session in sessions))

    def _count_gpus(self) -> int:
        build = self._target.tree.read("torch/version.py") or b""
        has_gpu_support = re.search(rb"""^(cuda|hip)\b.*= *['"]""", build, re.M)
        if not has_gpu_support or self._settings.device in ("cpu", "sim"):
            return 0
        ask = [
            str(self._target.python),
            "-B",
            "-c",
            "import torch; print(torch.cuda.device_count())",
        ]
        try:
            done = subprocess.run(ask, cwd=self._folder, capture_output=True, timeout=300)
            return int(done.stdout.split()[-1])
        except (subprocess.TimeoutExpired, IndexError, ValueError):
            return 1  # The first run will say what is wrong.

    def _start(self, job: Job) -> Session:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        settings = self._settings
        (folder / "request.json").write_text(json.dumps(self._request(job, folder)))
        command = [
            *(self._target.python, "-m", "torch_overlay.verify.launcher", folder / "request.json"),
            *("-p", "torch_overlay.testing.plugin", "-p", "no:cacheprovider", "-q", "--tb=line"),
            *("--no-summary", "--continue-on-collection-errors", f"--basetemp={folder / 'tmp'}"),
            *(f"--ranks-progress={folder / 'progress'}", f"--ranks-device={settings.device}"),
            *["--require-devices"] * settings.require_devices,
            *[f"--ranks-timeout={settings.timeout}"] * bool(settings.timeout),
            f"--ranks-pool={self._folder}",
            "--torch-tests" if job.root else f"--torch-tests-in={torch_suite.FOLDER}",
            *["--exitfirst"] * job.stop_at_failure,
        ]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=job.root or self._loan.suite,
                env=self._variables(job),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        return Session(job, folder, process, time.monotonic())

    def _request(self, job: Job, folder: Path) -> dict[str, object]:
        """What the launcher reads."""
        repeats = range(1, max(job.passes.values(), default=1))
        passes = [job.patterns, *([p for p, n in job.passes.items() if n > k] for k in repeats)]
        return {
            "folder": str(folder),
            "spares": str(self._loan.spares),
            "passes": [
                (patterns, _paths(job.root or self._loan.suite, patterns)) for patterns in passes
            ],
            "spared": sorted(job.spared),
            "seconded": sorted(job.seconded),
            "shard": job.shard,
            "package": str(self._target.path.resolve()),
            "digests": {path: digest(content) for path, content in job.changes.items()},
        }

    def _variables(self, job: Job) -> dict[str, str]:
        variables = loans.variables(self._loan, os.environ)
        variables.setdefault("PYTHONHASHSEED", self._hash_seed)
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(self._folder / "inductor")
        # Either way, no bytecode is written into the target.
        if any(self._target.path.glob("__pycache__/__init__.*.pyc")):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            variables["PYTHONPYCACHEPREFIX"] = str(self._folder / "bytecode")
        view = views.create(self._target.root, job.changes, self._folder / "views")
        return views.environment(view, variables)

    def _result(self, session: Session) -> Run:
        _cut_lifeline(session.process)
        code = session.process.returncode
        results = sorted(session.folder.glob("result-*.json"))
        if code or not results or not all(path.stat().st_size for path in results):
            log = (session.folder / "log").read_text(errors="replace").strip().splitlines()
            errors = [line for line in log if re.match(r"ERROR: |E  +\w+Error", line)]
            trouble = re.sub(r"^ERROR: |^E +", "", (errors or log or [f"exit status {code}"])[-1])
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


def default_width(cores: int, gpus: int) -> int:
    """How many runs at a time. They lease places on GPUs from one pool, as memory allows."""
    if not gpus:
        return min(4, cores)
    return max(1, min(_RUNS_FOR_A_GPU * gpus, cores // 2))


def _paths(root: Path, patterns: Sequence[str]) -> list[str]:
    """Naming the files saves importing the others."""
    files = sorted({pattern.partition("::")[0] for pattern in patterns})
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
    with scratch() as folder:
        yield Runner(target, catalog, settings, folder)


def _follow(session: Session, settings: Settings) -> None:
    now = time.monotonic()
    with suppress(FileNotFoundError):
        text = (session.folder / "progress").read_bytes()
        counts = [int(count) for count in re.findall(rb"^collected (\d+)\n", text, re.M)]
        done = len(text.splitlines()) - len(counts)
        progress = f"{done}/{sum(counts)}" if counts else "starting"
        if progress != session.progress:
            session.progress, session.heard_at = progress, now
    if now - session.heard_at > _LONGEST_SILENCE + 4 * (settings.timeout or 0):
        _stop(session.process)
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


def _stop(*processes: subprocess.Popen[bytes]) -> None:
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)
    deadline = time.monotonic() + 5
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
        _cut_lifeline(process)
        process.kill()
        process.wait()


def _cut_lifeline(process: subprocess.Popen[bytes]) -> None:
    """The session's standard input is a pipe, and it dies with its children when that closes."""
    assert process.stdin
    process.stdin.close()
