"""Runs the user's command on a view with some fixes and the recorder, until it has its steps."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.explain import logs
from torch_overlay.explain.logs import LogEntry
from torch_overlay.jobs import (
    keeper_link,
    ownership,
    protection,
    recorder,
    run_files,
    site_hooks,
    trials,
)
from torch_overlay.jobs.keeper_link import Ask
from torch_overlay.jobs.nodes import Nodes
from torch_overlay.jobs.partings import Lookout, Parting
from torch_overlay.jobs.protection import Protection
from torch_overlay.jobs.recorder import settings
from torch_overlay.jobs.recorder.settings import Orders
from torch_overlay.jobs.trials import Note, Records, Trial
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
_ENDED, _ELSEWHERE = "exit status 0", "it failed on another node"
_LOST_A_RANK = "a rank failed before it took a step"
_RESTARTED = "a rank failed, and torchrun started the job again"
_NO_STEP = "it took no step"
_PARTED = "its ranks were about to enter different collectives"
_RACE = re.compile(rb"torch-overlay: (?:rank (\d+)|the job) is stopped by a (race.*)")


@dataclass(frozen=True)
class UsersJob:
    command: Sequence[str]
    variables: Mapping[str, str]
    steps: int
    step_limit: int  # of a run that waits for an optimizer or a save
    timeout: int  # seconds without a step
    logs: Path | None = None  # a folder in which to keep each run's output
    keep: Path | None = None  # and one for what each run wrote
    # Only `check` has this. It tells which partings of the ranks are not to end the job.
    is_waived: Callable[[Parting], bool] | None = None


@dataclass(frozen=True)
class _RunSetup:
    """What the starts of one run have in common."""

    ask: Ask
    label: str
    title: str
    view: Path
    variables: dict[str, str]
    log: Path
    patience: float


@dataclass
class Launcher:
    job: UsersJob
    torch: Interpreter
    catalog: Catalog
    stock: ChangedTree
    folder: Path
    protection: Protection | None  # none if the job may write in place
    nodes: Nodes
    trials: list[Trial] = field(default_factory=list)
    _longest: float = 0  # seconds, of the runs that did not fail

    def run(self, label: str, names: Sequence[str], goal: str = settings.STEPS) -> Trial:
        """A run whose goal is a save starts the job once more, on the disk as that left it."""
        number = len(self.trials) + 1
        view, orders = self._prepare(names, goal)
        variables = views.environment(view, self.job.variables)
        # A single run need not repeat, and should show ranks that go through a set in other orders.
        if not orders.checks or goal != settings.STEPS:
            variables = {"PYTHONHASHSEED": "0", **variables}
        if self.job.logs and number == 1:
            run_files.set_earlier_logs_aside(self.job.logs, self.nodes)
        log = self.nodes.own(run_files.log(self.job.logs or self.folder, number))
        title, began = f"run {number}, {label}", time.monotonic()
        with keeper_link.opened() as ask:
            if self.protection:
                hidden = run_files.up_to(number, self.job.logs, self.job.keep, self.nodes)
                self.protection.build(ask, hidden)
            self.nodes.exchange("ready")
            log.write_bytes(b"")
            run = _RunSetup(ask, label, title, view, variables, log, self._patience())
            trial = self._start(run, orders)
            if goal == settings.TO_SAVE and trial.saved_after and not trial.failure:
                trial = self._resume(run, orders, trial)
            if self.job.keep:
                ask("copy_writes", self.nodes.own(run_files.writes(self.job.keep, number)))
        if not trial.failure:
            self._longest = max(self._longest, time.monotonic() - began)
        console.note(f"{title}: {trial.result}" + f": {trial.failure}" * bool(trial.failure))
        self.trials.append(trial)
        return trial

    def _resume(self, run: _RunSetup, orders: Orders, first: Trial) -> Trial:
        orders = orders._replace(goal=settings.STEPS, resume_from=first.saved_to)
        second = self._start(replace(run, title=f"{run.title}, resumed"), orders)
        both = trials.continued(first, second)
        if first.has_ended and second.failure == _NO_STEP:  # rightly: the job had finished
            return replace(both, failure="", is_resumed=False)
        return both

    def _patience(self) -> float:
        """Once both sides have run, the same hang may be met many times."""
        if len(self.trials) < 2 or not self._longest:
            return self.job.timeout
        return min(self.job.timeout, max(_LEAST_PATIENCE, 4 * self._longest))

    def _prepare(self, names: Sequence[str], goal: str) -> tuple[Path, Orders]:
        planned = plan.make(self.stock, self.catalog, [self.catalog.get(name) for name in names])
        if names:
            planned.refuse_conflicts(self.torch.version)
        changes = plan.view(self.torch.tree, self.stock, planned)
        view = views.create(self.torch.root, changes, self.folder, Path(recorder.__file__).parent)
        return view, Orders(
            folder="",
            goal=goal,
            steps=self.job.steps,
            step_limit=self.job.step_limit,
            torch=str(self.torch.path.resolve()),
            fixes=list(names),
            owners=ownership.of_lines(planned.steps),
            mounts_outside=settings.mounts() if self.protection else None,
            boot=settings.boot() if self.protection else "",
            has_peers=self.nodes.count > 1,
            resume_from=None,
            checks=self.job.is_waived is not None,
            expected_save=self._first_save() if goal == settings.PAST_SAVE else None,
        )

    def _first_save(self) -> int | None:
        return next((trial.saved_after for trial in self.trials if trial.is_resumed), None)

    def _start(self, run: _RunSetup, orders: Orders) -> Trial:
        console.note(f"{run.title}: starting")
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as made:
            folder, orders = Path(made), orders._replace(folder=made)
            (folder / settings.SETTINGS).write_text(json.dumps(orders._asdict()))
            log_start = run.log.stat().st_size
            lookout = self._lookout(folder)
            variables = run.variables | {settings.FOLDER: made}
            site_hooks.aim(self.folder, run.view, variables)
            try:
                run.ask("start", self.job.command, variables, run.log)
                ending = self._follow(run, orders, lookout)
                if lookout:
                    _note_partings(lookout, orders, self.nodes.index)
                    _note_a_race(run.log, log_start, orders, self.nodes.index)
                return self._conclude(run, orders, ending, log_start)
            finally:
                run.ask("stop")
                for _, start in trials.of_kind(trials.collect(folder, ()), "start"):
                    if start.get("store"):
                        run.ask("remove", start["store"])

    def _lookout(self, folder: Path) -> Lookout | None:
        """The first node follows the ranks of all."""
        if not self.job.is_waived:
            return None
        every = [Path(each) for each in self.nodes.exchange(str(folder))]
        return Lookout([folder] if self.nodes.index else every, self.job.is_waived)

    def _follow(self, run: _RunSetup, orders: Orders, lookout: Lookout | None) -> str:
        """Waits until there is no more to record. Returns how the job ended, if it did."""
        folder = Path(orders.folder)
        heard_at, seen, told = time.monotonic(), (0, 0), 0
        while True:
            status = run.ask("status")
            _refuse_if_asked(folder)
            _refuse_if_unrecorded(run.ask, folder)
            if lookout and lookout.look():
                return _PARTED
            steps, done = trials.names_in(folder, "step"), set(trials.names_in(folder, "done"))
            if (len(steps), len(done)) != seen:
                heard_at, seen = time.monotonic(), (len(steps), len(done))
            if (step := max((numbers[1] for numbers in steps), default=0)) > told:
                told, is_planned = step, orders.goal == settings.STEPS and step <= orders.steps
                console.note(f"{run.title}: step {step}" + f" of {orders.steps}" * is_planned)
            silence = time.monotonic() - heard_at
            if trials.names_in(folder, "restarted"):
                return _RESTARTED
            if done and {(numbers[0],) for numbers in steps} <= done:
                if set(trials.names_in(folder, "start")) <= done:
                    return ""
                if status is not None or silence > _GRACE:
                    return _LOST_A_RANK if status or _has_lost_a_rank(folder) else ""
            elif status is not None:
                return f"exit status {status}"
            elif silence > run.patience:
                return f"no step in {run.patience:.0f} s: it hangs, or needs a longer --timeout"
            elif self.nodes.has_failure():
                return _ELSEWHERE
            time.sleep(0.1)

    def _conclude(self, run: _RunSetup, orders: Orders, ending: str, log_start: int) -> Trial:
        """With the other nodes' records. Until they have theirs, our ranks must stay."""
        records = trials.collect(Path(orders.folder), orders.fixes)
        self._refuse_another_torch(records)
        fixes = tuple(orders.fixes)
        fatal = {name for _, names in trials.of_kind(records, "crashed") for name in names}
        error = _first_error(run.log, log_start, fatal) if ending else None
        failure = _failure(trials.read(records, run.label, fixes), orders, ending, error)
        if failure:
            self.nodes.report_failure()
            if self.protection:
                self.protection.refuse_if_at_fault(run.log)
        own = {"records": records, "failure": failure, "error": error and asdict(error)}
        reports = self.nodes.exchange(own)
        every = {name: each for report in reports for name, each in report["records"].items()}
        trial = trials.read(every, run.label, fixes)
        if failed := [report for report in reports if report["failure"]]:
            cause = min(failed, key=lambda each: (not each["error"], each["failure"] == _ELSEWHERE))
            error = LogEntry.from_json(cause["error"]) if cause["error"] else None
            return replace(trial, failure=cause["failure"], error=error)
        return replace(trial, has_ended=ending == _ENDED)

    def _refuse_another_torch(self, records: Records) -> None:
        for _, record in trials.of_kind(records, "step"):
            if Path(record["torch"]).resolve() != self.torch.path.resolve():
                raise OverlayError(
                    f"the job ran on the torch in {record['torch']}, not on {self.torch.path}",
                    "Pass the interpreter that the job uses, as in --python /path/to/python.",
                )
            return


def _has_lost_a_rank(folder: Path) -> bool:
    """One that is not done, such as a rank that only serves a model. A pipe hides the status."""
    records = trials.collect(folder, ())
    for (rank,), start in trials.of_kind(records, "start"):
        if f"done-{rank}" not in records and f"crashed-{start['pid']}" in records:
            return True
    return False


def _refuse_if_asked(folder: Path) -> None:
    with suppress(FileNotFoundError):
        text = (folder / settings.REFUSAL).read_text(errors="replace")
        if text.endswith("\n"):
            kind, _, subject = text.strip().partition(" ")
            raise protection.refusal(kind, subject)


def _refuse_if_unrecorded(ask: Ask, folder: Path) -> None:
    if command := ask("unrecorded", f"/{folder.name}/{settings.SETTINGS}"):
        raise OverlayError(
            f"a Python of the job runs without the recorder, so nothing would end it: {command}",
            "The job was stopped. Have its scripts keep the environment and add to PYTHONPATH, as "
            "in PYTHONPATH=$PYTHONPATH:$PWD, and start Python without -I, -E or -S.",
        )


def _note_partings(lookout: Lookout, orders: Orders, node: int) -> None:
    for number, calls in enumerate(filter(None, [lookout.look(), *lookout.waived])):
        step = min(each.step for each in calls)
        note = Note("parting", calls[0].rank, step, {"calls": list(map(asdict, calls))})
        orders.write(f"note-{node}-0-{number}", note._asdict())


def _note_a_race(log: Path, start: int, orders: Orders, node: int) -> None:
    """The simulated device reports one as it ends the rank, with its later lines indented."""
    with log.open("rb") as file:
        file.seek(start)
        found = next(filter(None, map(_RACE.search, file)), None)
        if not found:
            return
        lines = [found[2], *takewhile(lambda line: line.startswith(b"  "), file)]
    rank, report = int(found[1] or 0), b" ".join(map(bytes.strip, lines)).decode(errors="replace")
    steps = [each[1] for each in trials.names_in(Path(orders.folder), "step") if each[0] == rank]
    note = Note("race", rank, max(steps, default=0), {"report": report})
    orders.write(f"note-{node}-0", note._asdict())


def _failure(trial: Trial, orders: Orders, ending: str, error: LogEntry | None) -> str:
    """Why a run does not count. A pipe or a script may hide a crash from the exit status."""
    if not ending:
        return ""
    has_steps = trial.length >= orders.steps and orders.goal == settings.STEPS
    if has_steps and trial.is_done and not trial.idle and ending.startswith("exit"):
        return ""
    if ending != _ENDED:
        is_a_crash = ending.startswith("exit") or ending in (_LOST_A_RANK, _RESTARTED)
        return error.headline if error and is_a_crash else ending
    shortfall = _shortfall(trial, orders)
    if not error:
        return shortfall
    if shortfall == _NO_STEP and not trial.has_crashed:  # the job may have had none left
        return shortfall
    # A job that got as far as it should may have caught the error, and only logged it.
    is_fatal = trial.has_crashed or shortfall or not trial.length
    return error.headline if is_fatal else ""


def _shortfall(trial: Trial, orders: Orders) -> str:
    """What a run lacks whose command returned 0."""
    if orders.is_resumed and not trial.length:
        return _NO_STEP
    # A job may save shortly before its last step.
    may_be_short = orders.is_resumed or (trial.saved_after and orders.goal != settings.STEPS)
    if not may_be_short and 0 < trial.length < orders.steps:
        return f"it ended after {trial.length} of {orders.steps} steps: if rightly, lower --steps"
    return f"it was killed after {trial.length} step(s)" if trial.is_cut_off else ""


def _first_error(log: Path, start: int, fatal: set[str]) -> LogEntry | None:
    """If possible, of one of the `fatal` types: the job may have got over an earlier one."""
    first = None
    with log.open("rb") as file:
        file.seek(start)
        for entry in logs.entries(file):
            is_crash = entry.frames or "OSError: " in entry.message
            if not is_crash or entry.is_warning or _ECHO.search(entry.message):
                continue
            if not fatal or entry.message.partition(":")[0].rpartition(".")[2] in fatal:
                return entry
            first = first or entry
    return first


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
        yield Path(folder).resolve()
