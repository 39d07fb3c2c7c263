"""Runs the user's command on a view with some fixes and the recorder, until it has its steps."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch_overlay.compare import keeper, recorder, trials
from torch_overlay.compare.trials import Trial
from torch_overlay.errors import OverlayError
from torch_overlay.explain import logs
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning import plan
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.system import console, handover
from torch_overlay.system.cache import cache_dir
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views

_GRACE = 5  # seconds for a rank that takes no steps, once the others have waited for it
_LEAST_PATIENCE = 30  # seconds
_ECHO = re.compile(r"Connection (closed|reset) by peer|ChildFailedError|ProcessRaisedException")


@dataclass(frozen=True)
class UsersJob:
    command: Sequence[str]
    variables: Mapping[str, str]
    steps: int
    timeout: int  # seconds without a step
    logs: Path | None = None  # a folder in which to keep each run's output


@dataclass
class Launcher:
    job: UsersJob
    torch: Interpreter
    catalog: Catalog
    stock: ChangedTree
    folder: Path
    trials: list[Trial] = field(default_factory=list)
    _longest: float = 0  # seconds, of the runs that did not fail

    def run(self, label: str, names: Sequence[str], *, is_search: bool = False) -> Trial:
        """A search may meet the same hang many times, and so gives up sooner."""
        number = len(self.trials) + 1
        title = f"run {number}, {label}"
        log = (self.job.logs or self.folder) / f"run-{number}.log"
        patience: float = self.job.timeout
        if is_search and self._longest:
            patience = min(patience, max(_LEAST_PATIENCE, 4 * self._longest))
        console.note(f"{title}: starting")
        start = time.monotonic()
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as made:
            records = Path(made)
            with self._started(names, records, log) as process:
                ending = self._follow(process, records, title, patience)
            self._refuse_another_torch(records)
            trial = trials.read(records, label, tuple(names))
        if ending and min(trial.steps.values(), default=0) < self.job.steps:
            trial = _with_failure(trial, ending, log)
        else:
            self._longest = max(self._longest, time.monotonic() - start)
        console.note(f"{title}: {trial.result}" + f": {trial.failure}" * bool(trial.failure))
        self.trials.append(trial)
        return trial

    @contextmanager
    def _started(
        self, names: Sequence[str], records: Path, log: Path
    ) -> Iterator["subprocess.Popen[bytes]"]:
        planned = plan.make(self.stock, self.catalog, [self.catalog.get(name) for name in names])
        planned.refuse_conflicts(self.torch.version)
        changes = plan.view(self.torch.tree, self.stock, planned)
        view = views.create(self.torch.root, changes, self.folder, Path(recorder.__file__).parent)
        variables = {"PYTHONHASHSEED": "0", **views.environment(view, self.job.variables)}
        variables |= {recorder.FOLDER: str(records), recorder.STEPS: str(self.job.steps)}
        try:
            # On leaving, standard input is closed and the keeper is waited for.
            with (
                log.open("wb") as output,
                subprocess.Popen(
                    [sys.executable, "-I", "-S", keeper.__file__, *self.job.command],
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                ) as process,
            ):
                yield process
        finally:
            for _, start in trials.contents(records, "start"):
                if start.get("store"):
                    Path(start["store"]).unlink(missing_ok=True)

    def _follow(
        self, process: "subprocess.Popen[bytes]", records: Path, title: str, patience: float
    ) -> str:
        """Waits until there is no more to record. Returns how the job failed, if it did."""
        heard_at, seen, told = time.monotonic(), (0, 0), 0
        while process.poll() is None:
            time.sleep(0.1)
            steps, done = trials.numbers_in(records, "step"), trials.numbers_in(records, "done")
            if (len(steps), len(done)) != seen:
                heard_at, seen = time.monotonic(), (len(steps), len(done))
            if (step := max((numbers[1] for numbers in steps), default=0)) > told:
                console.note(f"{title}: step {(told := step)} of {self.job.steps}")
            silence = time.monotonic() - heard_at
            if done and {(numbers[0],) for numbers in steps} <= set(done):
                if set(trials.numbers_in(records, "start")) <= set(done) or silence > _GRACE:
                    return ""
            elif silence > patience:
                return f"no step in {patience:.0f} s: it hangs, or needs a longer --timeout"
        return f"exit status {process.returncode}" if process.returncode else ""

    def _refuse_another_torch(self, records: Path) -> None:
        for _, record in trials.contents(records, "step"):
            if Path(record["torch"]).resolve() != self.torch.path.resolve():
                raise OverlayError(
                    f"the job ran on the torch in {record['torch']}, not on {self.torch.path}",
                    "Pass the interpreter that the job uses, as in --python /path/to/python.",
                )
            return


def _with_failure(trial: Trial, ending: str, log: Path) -> Trial:
    if ending.startswith("exit"):
        with log.open("rb") as file:
            errors = (e for e in logs.entries(file) if not e.is_warning)
            ours = (e for e in errors if not _ECHO.search(e.message))
            if error := next((e for e in ours if e.frames or "OSError: " in e.message), None):
                return replace(trial, failure=error.headline, error=error)
    return replace(trial, failure=ending)


@contextmanager
def scratch() -> Iterator[Path]:
    """In the cache if possible: on a cluster, the other nodes see the home folder too."""
    parent = None
    with suppress(OSError, OverlayError):
        cache_dir().mkdir(parents=True, exist_ok=True)
        if os.access(cache_dir(), os.W_OK) and os.pathsep not in str(cache_dir()):
            parent = cache_dir()
    with (
        handover.ending_in_order(),
        tempfile.TemporaryDirectory(prefix="compare-", dir=parent) as folder,
    ):
        yield Path(folder)
