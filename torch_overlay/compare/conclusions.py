"""Decides which runs are needed, and what they show.

Note [Repetition]: starts fail by chance, and a search can explain any outcome. So a failure is laid
on a fix only after four runs have failed and three have passed, each as foretold. Two passes do for
the one fix that was suspected before any search. If a fifth of all starts fail, chance does that in
under 0.4% of comparisons. Six runs have room for few suspects: each adds 0.2% to that.

Note [Few outcomes]: a job that picks one of two kernels as it starts often repeats itself to the
bit, so equal runs do not prove that it has no noise. Other values are laid on a fix only after four
runs on each side, the last of them after the search. Even a fair coin does that in under 0.8% of
comparisons, whatever the size of the difference. With seven runs it would be 1.6%.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum

from torch_overlay.compare import bisection, differences
from torch_overlay.compare.differences import Difference, Noise
from torch_overlay.jobs.trials import TOOK_NO_STEP, Trial

_FAILURES, _PASSES, _PASSES_WITH_A_CLUE = 4, 3, 2
_AGAIN = "but that did not happen again: the job does not repeat itself"
_OTHER_VALUES = "the job computes other values on patched torch"
_UNSTEADY = "stock torch does not repeat itself: fix its seeds and the order of its data"


class Effect(str, Enum):
    SAME = "same"
    MENDED = "mended"
    CHANGED = "changed"
    BROKEN = "broken"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Conclusion:
    effect: Effect
    reason: str
    difference: Difference | None = None
    noise: Noise | None = None  # if stock ran more than once
    culprits: tuple[str, ...] = ()
    # For each side, how its resumed run parts from one that never stopped, if it does.
    resumes: dict[str, Difference | None] = field(default_factory=dict)
    unjudged_resumes: dict[str, str] = field(default_factory=dict)  # why, for the other sides

    @property
    def ok(self) -> bool:
        return self.effect in (Effect.SAME, Effect.MENDED)


@dataclass
class Inquiry:
    """The runs that one question takes."""

    names: tuple[str, ...]  # the fixes that only the patched side has, in series order
    launch: Callable[[str, tuple[str, ...]], Trial]  # takes a label and fixes
    with_prerequisites: Callable[[Iterable[str]], tuple[str, ...]]
    suspect: Callable[[Trial], str | None]  # the likeliest fix, given a failed run
    runs: dict[tuple[str, ...], list[Trial]] = field(default_factory=dict)

    def decide(self) -> Conclusion:
        stock = self._run(())
        patched = self._run(self.names, "patched")
        if stock.failure and patched.failure:
            return Conclusion(Effect.INCONCLUSIVE, "the job fails on stock and on patched torch")
        for trial in (stock, patched):
            if trial.result == "no step":
                advice = "it must step a torch.optim.Optimizer before its command returns"
                return Conclusion(
                    Effect.INCONCLUSIVE, f"no step was seen on {trial.label}: {advice}"
                )
        if stock.failure or patched.failure:
            found = self._about_a_failure(stock, patched)
        else:
            found = self._about_values(stock, patched)
        if found.effect is Effect.SAME:
            seen = f"nothing differs in {stock.length} steps"
            return _unless_untrained(found, seen, stock, stock.idle or patched.idle)
        if found.effect is Effect.MENDED:
            seen = f"{found.reason} for {patched.length} steps"
            return _unless_untrained(found, seen, patched, patched.idle)
        return found

    def _run(self, fixes: tuple[str, ...], label: str = "") -> Trial:
        earlier = self.runs.setdefault(fixes, [])
        if not label and earlier:
            label = f"{earlier[0].label} again"
        elif not label:
            label = {0: "stock", 1: f"with {''.join(fixes)}"}.get(len(fixes), "")
        earlier.append(self.launch(label or f"with {len(fixes)} fixes", fixes))
        return earlier[-1]

    def _with(self, chosen: Iterable[str]) -> Trial:
        """Two sides that have run already do not stand in for a run of the search."""
        fixes = self.with_prerequisites(chosen)
        made = len(self.runs.get(fixes, ()))
        return self.runs[fixes][-1] if made > (fixes == self.names) else self._run(fixes)

    def _search(self, patched: Trial, shows: Callable[[Trial], bool]) -> tuple[str, ...]:
        """Among the fixes whose lines ran. If those do not do it, one acts as it is imported."""
        for candidates in dict.fromkeys([patched.exercised, self.names]):
            if found := bisection.responsible(candidates, lambda some: shows(self._with(some))):
                return tuple(found)
        return ()

    def _about_values(self, stock: Trial, patched: Trial) -> Conclusion:
        if not stock.tensors and not patched.tensors:
            reason = "there is nothing to compare: the job's optimizers hold no values"
            return Conclusion(Effect.INCONCLUSIVE, reason)
        if not differences.first(stock, patched):
            reason = "every trained weight, gradient and recorded buffer is equal to the bit"
            return Conclusion(Effect.SAME, reason)
        for side in ((), self.names) * 2:  # see Note [Few outcomes]
            self._run(side)
            found = self._weigh_the_sides()
            if found.effect is not Effect.CHANGED:
                return found
        if culprits := self._culprits_of_a_change(patched):
            again = self._run(self.with_prerequisites(culprits))
            self._run(())
            found = self._weigh_the_sides()
            if found.effect is not Effect.CHANGED:
                return found
            if self._parts_from_stock(again, self._tolerance()):
                return replace(found, culprits=culprits)
        return replace(found, effect=Effect.INCONCLUSIVE, reason=f"{_OTHER_VALUES}, {_AGAIN}")

    def _weigh_the_sides(self) -> Conclusion:
        """By all their runs so far. It names no fix."""
        stocks, patcheds = self.runs[()], self.runs[self.names]
        if any(run.failure for run in (*stocks, *patcheds)):
            return Conclusion(Effect.INCONCLUSIVE, "the job fails in some runs and not in others")
        noise = differences.noise(stocks)
        difference = differences.lasting(stocks, patcheds, noise)
        is_even = len({run.length for run in stocks}) == 1
        if not is_even or (not difference and noise.level > differences.LOUDEST):
            own = _first_from(stocks[0], stocks[1:])
            return Conclusion(Effect.INCONCLUSIVE, _UNSTEADY, own, noise)
        if difference:
            return Conclusion(Effect.CHANGED, _OTHER_VALUES, difference, noise)
        if noise.largest:
            if once := differences.outlier(stocks, patcheds, noise):
                return Conclusion(Effect.INCONCLUSIVE, f"{_OTHER_VALUES}, {_AGAIN}", once, noise)
            reason = "the two differ no more than runs on stock torch do"
            return Conclusion(Effect.SAME, reason, None, noise)
        # Only the patched side has varied, which a fix may have brought about.
        if once := _first_from(stocks[0], patcheds, differences.ROUNDING_ONLY):
            return Conclusion(Effect.INCONCLUSIVE, f"{_OTHER_VALUES}, {_AGAIN}", once, noise)
        reason = "the two differ only in rounding, as runs on patched torch do among themselves"
        return Conclusion(Effect.SAME, reason)

    def _tolerance(self) -> Noise:
        """In the search for a larger difference, a run that rounds otherwise must not mislead."""
        stocks, patcheds = self.runs[()], self.runs[self.names]
        noise = differences.noise(stocks)
        is_larger = differences.lasting(stocks, patcheds, differences.ROUNDING_ONLY)
        return replace(noise, allows_rounding=bool(is_larger))

    def _parts_from_stock(self, run: Trial, beyond: Noise) -> bool:
        stocks, patcheds = self.runs[()], self.runs[self.names]
        return not run.failure and bool(differences.lasting(stocks, [run, *patcheds], beyond))

    def _culprits_of_a_change(self, patched: Trial) -> tuple[str, ...]:
        """Those that give the very values of the patched side, if it has but one set of them."""
        beyond = self._tolerance()

        def equals_patched(run: Trial) -> bool:
            return not differences.first(run, patched, beyond)

        is_steady = not beyond.largest and all(map(equals_patched, self.runs[self.names]))
        if is_steady and (found := self._search(patched, equals_patched)):
            return found
        return self._search(patched, lambda run: self._parts_from_stock(run, beyond))

    def _about_a_failure(self, stock: Trial, patched: Trial) -> Conclusion:
        effect, reason = Effect.BROKEN, "the job runs on stock torch and fails on patched torch"
        if stock.failure:
            effect, reason = Effect.MENDED, "the job fails on stock torch and runs on patched torch"
        culprits = self._culprits_of_a_failure(stock, patched) if self.names else ()
        difference = differences.first(stock, patched, differences.noise(self.runs[()]))
        if not culprits:
            return Conclusion(Effect.INCONCLUSIVE, f"{reason}, {_AGAIN}", difference)
        return Conclusion(effect, reason, difference, culprits=culprits)

    def _culprits_of_a_failure(self, stock: Trial, patched: Trial) -> tuple[str, ...]:
        """See Note [Repetition]."""
        failed, passed = (stock, patched) if stock.failure else (patched, stock)

        def ends_as_patched(run: Trial) -> bool:
            return run.result == patched.result

        def repeats(side: Trial, times: int) -> bool:
            while len(self.runs[side.fixes]) < times:
                if self._run(side.fixes).result != side.result:
                    return False
            return True

        if not repeats(failed, _FAILURES - 1):
            return ()
        suspect = self.suspect(failed)
        if suspect and ends_as_patched(alone := self._with([suspect])):
            needed = [name for name in alone.fixes if name != suspect and name in alone.exercised]
            if not needed or not ends_as_patched(self._with(needed)):
                # The suspect's run counts for the patched side, and one without it for stock.
                others = int(alone.fixes != self.names)
                wanted = _FAILURES if patched.failure else _PASSES_WITH_A_CLUE
                on_stock = (_PASSES_WITH_A_CLUE if patched.failure else _FAILURES) - bool(needed)
                is_sure = repeats(patched, wanted - others) and repeats(stock, on_stock)
                return (suspect,) if is_sure else ()
        for side in (failed, passed):
            if any(run.result != side.result for run in self.runs[side.fixes]):
                return ()
        # A suspect that was cleared has ended as stock does, and so counts for that side.
        cleared = int(bool(suspect) and alone.result == stock.result)
        failures = _FAILURES - cleared * (failed is stock)
        passes = _PASSES - cleared * (passed is stock)
        if not (repeats(failed, failures) and repeats(passed, passes)):
            return ()
        return self._search(patched, ends_as_patched)


def _unless_untrained(
    found: Conclusion, seen: str, trial: Trial, idle: tuple[str, ...]
) -> Conclusion:
    if idle:
        lack = f"an optimizer never trained: {'; '.join(idle)}"
        is_waited_for = not any(each.endswith(TOOK_NO_STEP) for each in idle)
        advice = f"If it trains later, raise {'--step-limit' if is_waited_for else '--steps'}"
    elif lack := _why_no_training(trial):
        advice = "If the job trains later, raise --steps"
    else:
        return found
    return replace(found, effect=Effect.INCONCLUSIVE, reason=f"{seen}, but {lack}. {advice}")


def _why_no_training(trial: Trial) -> str:
    if not trial.has_gradients:
        return "none of them had a gradient that is finite and not zero"
    return "none of them moved a weight" if trial.stands_still else ""


def _first_from(one: Trial, others: list[Trial], beyond: Noise | None = None) -> Difference | None:
    """In the first of the others that has any."""
    found = (differences.first(one, other, beyond) for other in others)
    return next(filter(None, found), None)
