"""Runs the suite in the target's interpreter, on patched views, several at a time."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.trees import Changes
from torch_overlay.system import console
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views
from torch_overlay.verify import lending
from torch_overlay.verify.results import CaseResult, Run, tally

EVERYTHING = ("*",)
# Settings of the caller's own test run or launcher, which would change what the suite does.
_FOREIGN = re.compile(r"PYTEST_|EXPECTTEST_|TORCHELASTIC_|PYTHONOPTIMIZE$|PYTHONWARNINGS$")
# The harness ends a hung test; this ends a session that hangs outside any test.
_LONGEST_SILENCE = 900


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    require_devices: bool = False
    quick: bool = False  # only the fixes' own tests
    each: bool = False  # the whole suite for each fix alone, too
    jobs: int | None = None


@dataclass(frozen=True)
class Job:
    label: str
    changes: Changes  # against the install as it is
    patterns: tuple[str, ...]
    stop_at_failure: bool = False


@dataclass
class _Session:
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
        self._loan = lending.lend(catalog, folder)

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        waiting = list(enumerate(jobs))
        running: dict[int, _Session] = {}
        runs: dict[int, Run] = {}
        width = self._settings.jobs or self._default_width()
        try:
            while waiting or running:
                while waiting and len(running) < width:
                    index, job = waiting.pop(0)
                    running[index] = self._start(job)
                time.sleep(0.05)
                for index, session in list(running.items()):
                    _follow(session)
                    if session.process.poll() is not None:
                        runs[index] = self._result(running.pop(index))
                if sys.stderr.isatty():
                    _status_line(list(running.values()))
        finally:
            for session in running.values():
                _stop(session.process)
        return [runs[index] for index in range(len(jobs))]

    def _default_width(self) -> int:
        build = self._target.tree.read("torch/version.py") or b""
        has_gpu_support = re.search(rb"""^(cuda|hip)\b.*= *['"]""", build, re.M)
        if has_gpu_support and self._settings.device != "cpu":
            return 1
        return max(1, min(4, os.cpu_count() or 1))

    def _start(self, job: Job) -> _Session:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        loan, settings = self._loan, self._settings
        request = {"spares": str(loan.spares), "patterns": job.patterns}
        (folder / "request.json").write_text(json.dumps(request))
        files = {pattern.partition("::")[0] for pattern in job.patterns}
        # Naming the files saves importing the others.
        paths = sorted(files) if all((loan.suite / file).is_file() for file in files) else ["."]
        command = [
            *(self._target.python, "-m", "torch_overlay.verify.launcher", folder / "request.json"),
            *("-p", "torch_overlay.testing.plugin", "-p", "no:cacheprovider", "-q", "--tb=line"),
            *("--continue-on-collection-errors", f"--basetemp={folder / 'tmp'}"),
            *(f"--ranks-json={folder / 'result.json'}", f"--ranks-progress={folder / 'progress'}"),
            f"--ranks-device={settings.device}",
            *["--require-devices"] * settings.require_devices,
            *["--exitfirst"] * job.stop_at_failure,
            *paths,
        ]
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=loan.suite,
                env=self._variables(job),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        return _Session(job, folder, process, time.monotonic())

    def _variables(self, job: Job) -> dict[str, str]:
        variables = {k: v for k, v in os.environ.items() if not _FOREIGN.match(k)}
        inherited = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        path = [self._loan.tools, *self._loan.own_tests, *map(os.path.abspath, inherited)]
        variables["PYTHONPATH"] = os.pathsep.join(map(str, path))
        variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        variables["TORCHINDUCTOR_CACHE_DIR"] = str(self._folder / "inductor")
        # Either way, no bytecode is written into the target.
        if any(self._target.path.glob("__pycache__/__init__.*.pyc")):
            variables["PYTHONDONTWRITEBYTECODE"] = "1"
        else:
            variables["PYTHONPYCACHEPREFIX"] = str(self._folder / "bytecode")
        view = views.create(self._target.root, job.changes, self._folder / "views")
        return views.environment(view, variables)

    def _result(self, session: _Session) -> Run:
        code = session.process.returncode
        try:
            data = json.loads((session.folder / "result.json").read_bytes())
        except (FileNotFoundError, ValueError):
            data = None
        if data is None or code not in (0, 1, 5):
            log = (session.folder / "log").read_text(errors="replace").strip().splitlines()
            errors = [line for line in log if re.match(r"ERROR: |E  +\w+Error", line)]
            trouble = re.sub(r"^ERROR: |^E +", "", (errors or log or [f"exit status {code}"])[-1])
            if f"--device {self._settings.device}" in trouble:
                raise OverlayError(trouble)
            _tell(f"{session.job.label}: {trouble}")
            return Run(trouble=trouble)
        tests = {
            test: CaseResult(entry["outcome"], entry["message"], entry["seconds"])
            for test, entry in data["tests"].items()
        }
        _tell(f"{session.job.label}: {tally(tests)}")
        return Run(tests, data["environment"])


@contextmanager
def runner(target: Interpreter, catalog: Catalog, settings: Settings) -> Iterator[Runner]:
    # So that `kill` and `timeout` stop the sessions and remove their files, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="torch-overlay-") as folder:
            yield Runner(target, catalog, settings, Path(folder))
    finally:
        signal.signal(signal.SIGTERM, previous)


def _follow(session: _Session) -> None:
    now = time.monotonic()
    with suppress(FileNotFoundError):
        lines = (session.folder / "progress").read_bytes().splitlines()
        progress = f"{len(lines) - 1}/{lines[0].split()[-1].decode()}" if lines else "starting"
        if progress != session.progress:
            session.progress, session.heard_at = progress, now
    if now - session.heard_at > _LONGEST_SILENCE:
        _stop(session.process)
    elif not sys.stderr.isatty() and (not session.told_at or now - session.told_at > 20):
        session.told_at = now
        _tell(f"{session.job.label}: {session.progress}")


def _status_line(sessions: list[_Session]) -> None:
    text = console.printable(" | ".join(f"{s.job.label} {s.progress}" for s in sessions))
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(f"\r\x1b[K{text[: columns - 1]}", end="", file=sys.stderr, flush=True)


def _tell(text: str) -> None:
    if sys.stderr.isatty():
        _status_line([])
    console.note(text)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()
