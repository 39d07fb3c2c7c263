"""Decides which runs are needed, and what they show.

Note [Repetition]: starts fail by chance, and a search can explain any outcome. So a failure is laid
on a fix only after four runs have failed and three have passed, each as foretold. Two passes do for
the one fix that was suspected before any search. If a fifth of all starts fail, chance does that in
under 0.4% of comparisons. Six runs have room for few suspects: each adds 0.2% to that.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum

from torch_overlay.compare import bisection, differences
from torch_overlay.compare.differences import Difference, Noise
from torch_overlay.jobs.trials import Trial

_FAILURES, _PASSES, _PASSES_WITH_A_CLUE = 4, 3, 2
_AGAIN = "but that did not happen again: the job does not repeat itself"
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
            return self._about_a_failure(stock, patched)
        found = self._about_values(stock, patched)
        if found.effect is Effect.SAME and (idle := stock.idle or patched.idle):
            reason = (
                f"nothing differs in {stock.length} steps, but an optimizer never stepped: "
                f"{'; '.join(idle)}. If it steps later, raise --step-limit"
            )
            return replace(found, effect=Effect.INCONCLUSIVE, reason=reason)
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
            reason = "every trained weight, its gradient and every buffer is equal to the bit"
            return Conclusion(Effect.SAME, reason)
        stocks, patcheds = [stock, self._run(())], [patched]
        noise = differences.noise(stocks)
        if noise.largest and differences.lasting(stocks, patcheds, noise):
            stocks.append(self._run(()))  # two runs tell little about the noise
            patcheds.append(self._run(self.names))
            noise = differences.noise(stocks)
        if any(run.failure for run in (*stocks, *patcheds)):
            return Conclusion(Effect.INCONCLUSIVE, "the job fails in some runs and not in others")
        difference = differences.lasting(stocks, patcheds, noise)
        is_even = len({run.length for run in stocks}) == 1
        if not is_even or (not difference and noise.level > differences.LOUDEST):
            own = differences.first(stock, stocks[1])
            return Conclusion(Effect.INCONCLUSIVE, _UNSTEADY, own, noise)
        if not difference:
            reason = "the two differ no more than runs on stock torch do"
            return Conclusion(Effect.SAME, reason, None, noise)

        def equals_patched(run: Trial) -> bool:
            return not differences.first(run, patched, noise)

        def parts_from_stock(run: Trial) -> bool:  # for a fix that makes the job noisy
            return not run.failure and bool(differences.lasting(stocks, [run, *patcheds], noise))

        culprits = self._search(patched, parts_from_stock if noise.largest else equals_patched)
        if not culprits and (found := self._search(patched, parts_from_stock)):
            repeats = [self._run(self.with_prerequisites(found)), self._run(())]
            culprits = found if list(map(parts_from_stock, repeats)) == [True, False] else ()
        reason = "the job computes other values on patched torch"
        if not culprits:
            return Conclusion(Effect.INCONCLUSIVE, f"{reason}, {_AGAIN}", difference, noise)
        return Conclusion(Effect.CHANGED, reason, difference, noise, culprits)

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
