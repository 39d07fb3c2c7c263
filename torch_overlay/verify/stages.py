"""`verify --budget` and `--logbook`: a few fixes at a time, with a report after each stage.

The last stage is the ordinary `verify`, which finds in the logbook what the others have run.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch_overlay.patchset.fixes import Fix
from torch_overlay.verify import identities, suite_runner
from torch_overlay.verify.logbook import Logbook
from torch_overlay.verify.prove import Proof
from torch_overlay.verify.results import NOT_REACHED, CaseResult, Finding, Report, Run, Verdict
from torch_overlay.verify.suite_runner import Job, Runner, Session

# The five backports that most users come for, and the fixes whose faults need an accelerator.
FIRST_FIXES = (
    "fsdp2-dataclass",
    "ddp-dataclass",
    "no-shard-writeback",
    "sharded-state-dict-hook",
    "uneven-all-gather-extensions",
    "fsdp1-no-shard-offload",
    "fsdp1-writeback-streams",
    "fsdp2-offload-hooks",
)
DEVICE_TESTS = ("test_accelerator_paths.py", "test_cpu_offload.py")
_FIXES_FOR_EACH_RUN = 3  # in a stage, for each of the runs that go side by side


class Files(NamedTuple):
    """What the command writes."""

    logbook: Path | None  # by default, one in the cache
    reports: Sequence[Path]


class OutOfTime(Exception):
    pass


class LoggedRunner(Runner):
    """Runs only what its logbook lacks, and only until the deadline."""

    def __init__(self, proof: Proof, folder: Path, files: Files, deadline: float) -> None:
        super().__init__(proof.subject.torch, proof.subject.catalog, proof.settings, folder)
        path = files.logbook or identities.usual_logbook(proof, self.gpus)
        identity = identities.of(proof, self._loan.suite, self.gpus, [path, *files.reports])
        self.logbook = Logbook(path, identity, self._hash_seed)
        self._hash_seed, self._deadline = self.logbook.hash_seed, deadline
        self._whole_jobs: dict[Path, Job] = {}

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        left = {n: job for n, job in enumerate(jobs) if not self.logbook.has_finished(job)}
        fresh = dict(zip(left, super().run(list(left.values())), strict=True))
        unlogged = {n: run for n, run in fresh.items() if not _is_logged(jobs[n], run)}
        return [unlogged.get(n) or self.logbook.recall(job) for n, job in enumerate(jobs)]

    def _start(self, job: Job) -> Session:
        session = super()._start(self.logbook.rest_of(job))
        self._whole_jobs[session.folder] = job
        return session

    def _wait(self, sessions: Sequence[Session]) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
        super()._wait(sessions)

    def _result(self, session: Session) -> Run:
        job, run = self._whole_jobs[session.folder], super()._result(session)
        if _is_logged(job, run):
            self.logbook.note(job, run, is_finished=True)
        return run

    def _abandon(self, sessions: Sequence[Session]) -> None:
        # First, since a test that is interrupted would seem to have passed or failed.
        ended = [_ended_tests(session) for session in sessions]
        super()._abandon(sessions)
        for session, passes in zip(sessions, ended, strict=True):
            if not session.job.is_repeated:
                for number, names in enumerate(passes):
                    self._note_pass(session, number, names)

    def _note_pass(self, session: Session, number: int, names: set[str]) -> None:
        with suppress(FileNotFoundError, json.JSONDecodeError):  # it was killed too soon
            result = json.loads((session.folder / f"result-{number}.json").read_bytes())
            tests = {t: suite_runner.case_of(result, t) for t in result["tests"] if t in names}
            self.logbook.note(session.job, Run(tests, result["environment"]), is_finished=False)


def run(proof: Proof, files: Files, deadline: float, publish: Callable[[Report], None]) -> Report:
    """`publish` gets each partial report, the first before any test has run."""
    with (
        suite_runner.scratch() as folder,
        closing(LoggedRunner(proof, folder, files, deadline)) as runner,
    ):
        proof.announce(runner)
        parts: list[Report] = []
        try:
            publish(_so_far(proof, parts))
            for fixes, more in _stages(proof, runner.width):
                parts.append(proof.part(runner, fixes, more))
                publish(_so_far(proof, parts))
            report = proof.whole(runner)
        except OutOfTime:
            return _so_far(proof, parts)
        runner.logbook.path.unlink(missing_ok=True)  # so that the next proof is a fresh one
        return report


def _stages(proof: Proof, width: int) -> list[tuple[list[Fix], tuple[str, ...]]]:
    """Each is some fixes, and tests to run beside their own."""
    first = [fix for fix in proof.chosen if fix.name in FIRST_FIXES]
    rest = [fix for fix in proof.chosen if fix not in first]
    more: tuple[str, ...] = () if proof.settings.quick else DEVICE_TESTS
    stages = [(first, more)]
    size = _FIXES_FOR_EACH_RUN * width
    for start in range(0, len(rest), size):
        stages.append((rest[start : start + size], ()))
    return stages


def _so_far(proof: Proof, parts: Sequence[Report]) -> Report:
    judged: dict[str, Finding] = {}
    before: dict[str, CaseResult] = {}
    after: dict[str, CaseResult] = {}
    environment: dict[str, Any] = {}
    lacking_devices: list[str] = []
    need_opt_in: dict[str, str] = {}
    for part in parts:
        judged |= {finding.status.fix.name: finding for finding in part.findings}
        before |= part.before.tests
        after |= part.after.tests
        environment = environment or part.before.environment
        lacking_devices += part.lacking_devices
        need_opt_in |= part.need_opt_in
    statuses = proof.schedule.found | {s.fix.name: s for s in proof.subject.statuses}
    findings = []
    for fix in proof.chosen:
        unreached = Finding(statuses[fix.name], Verdict.UNTESTED, NOT_REACHED)
        findings.append(judged.get(fix.name, unreached))
    return Report(
        proof.subject.torch.version,
        tuple(findings),
        Run(before, environment),
        Run(after, environment),
        whole_suite=False,
        lacking_devices=tuple(dict.fromkeys(lacking_devices)),
        layer=proof.schedule.subject.layer,
        need_opt_in=need_opt_in,
        unfinished=(
            f"{len(judged)} of {len(findings)} fixes are judged, by their own tests only. "
            "Run the same command again to continue"
        ),
    )


def _is_logged(job: Job, run: Run) -> bool:
    return not run.trouble and not job.is_repeated


def _ended_tests(session: Session) -> list[set[str]]:
    """For each pass that has begun."""
    progress = session.folder / "progress"
    lines = progress.read_text(encoding="utf-8").splitlines() if progress.exists() else []
    passes: list[set[str]] = []
    for line in lines:
        word, _, test = line.partition(" ")
        if word == "collected":
            passes.append(set())
        else:
            passes[-1].add(test)
    return passes
