"""Puts a launcher behind the questions that `compare` asks."""

from collections.abc import Iterable, Sequence

from torch_overlay.compare import resumes
from torch_overlay.compare.conclusions import Conclusion, Inquiry
from torch_overlay.explain import matcher
from torch_overlay.jobs.job_runs import Launcher
from torch_overlay.jobs.recorder import settings
from torch_overlay.jobs.trials import Trial
from torch_overlay.patchset.fixes import Fix


def decide(launcher: Launcher, names: Sequence[str], *, across_a_save: bool) -> Conclusion:
    """`names` are the fixes that the patched side has and the stock side lacks, in series order."""
    if not across_a_save:
        return _inquiry(launcher, names, settings.STEPS).decide()
    never_stopped = _inquiry(launcher, names, settings.PAST_SAVE, ", never stopped")
    return resumes.decide(_inquiry(launcher, names, settings.TO_SAVE), never_stopped)


def _inquiry(launcher: Launcher, names: Sequence[str], goal: str, remark: str = "") -> Inquiry:
    catalog = launcher.catalog

    def launch(label: str, fixes: tuple[str, ...]) -> Trial:
        return launcher.run(label.replace(remark, "") + remark, fixes, goal)

    def with_prerequisites(chosen: Iterable[str]) -> tuple[str, ...]:
        needed = catalog.with_prerequisites(map(catalog.get, chosen))
        return tuple(fix.name for fix in needed if fix.name in names)

    def suspect(failed: Trial) -> str | None:
        ran = {name for trial in launcher.trials for name in trial.exercised}
        fixes = [catalog.get(name) for name in names if name in ran]
        found = matcher.explain(filter(None, [failed.error]), fixes, {}, launcher.stock)
        pointed_to = found.at_fault if failed.fixes else found.suspects
        likeliest = pointed_to[0].fix.name if pointed_to else _guess(fixes, failed)
        # Each node reads the job's scripts from its own disk, and all must make the same runs.
        return launcher.nodes.exchange(likeliest)[0]

    return Inquiry(tuple(names), launch, with_prerequisites, suspect)


def _guess(exercised: Sequence[Fix], failed: Trial) -> str | None:
    """For a failure that points to no fix, such as a hang."""
    if not exercised:
        return None
    if failed.fixes:  # a user's own fix has been through the fewest jobs
        return max(reversed(exercised), key=lambda fix: bool(fix.own)).name
    return max(exercised, key=_commonness).name


def _commonness(fix: Fix) -> int:
    """Of the crashes that it mends."""
    return max((crash.weight + 1 for crash in fix.crashes), default=0)
