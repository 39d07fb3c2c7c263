"""Decides which runs are needed, and what they show."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache

from torch_overlay.compare import differences, halving
from torch_overlay.compare.differences import Difference, Noise
from torch_overlay.compare.launching import Launcher
from torch_overlay.compare.trials import Trial
from torch_overlay.explain import matching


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
    noise: Noise | None = None  # if stock ran twice
    culprits: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.effect in (Effect.SAME, Effect.MENDED)


def decide(launcher: Launcher, names: Sequence[str]) -> Conclusion:
    """`names` are the fixes that the patched side has and the stock side lacks, in series order."""
    stock, patched = launcher.run("stock", ()), launcher.run("patched", names)
    # After the patched run, so that what one run leaves for the next is not laid on a fix.
    again = cache(lambda: launcher.run("stock again", ()))
    if is_partial := _has_ranks_elsewhere(stock, patched):
        again()
    found = judge(stock, patched, again)
    if found.effect in (Effect.SAME, Effect.INCONCLUSIVE):
        return found
    if names and is_partial:
        advice = "; other nodes take part, so narrow it down with --fix or --exclude"
        if len(names) > 1:
            return replace(found, reason=found.reason + advice)
        return replace(found, culprits=tuple(names))
    if culprits := _culprits(launcher, names, found, stock, patched):
        return replace(found, culprits=culprits)
    reason = f"{found.reason}, but that did not happen again: the job does not repeat itself"
    return replace(found, effect=Effect.INCONCLUSIVE, reason=reason)


def judge(stock: Trial, patched: Trial, again: Callable[[], Trial]) -> Conclusion:
    if stock.failure and patched.failure:
        return Conclusion(Effect.INCONCLUSIVE, "the job fails on stock and on patched torch")
    for trial in (stock, patched):
        if not trial.failure and not trial.length:
            advice = "it must step a torch.optim.Optimizer, in a Python that gets PYTHONPATH"
            return Conclusion(Effect.INCONCLUSIVE, f"no step was seen on {trial.label}: {advice}")
    if not differences.first(stock, patched):
        return Conclusion(Effect.SAME, "every gradient and weight is equal to the bit")
    noise = differences.noise(stock, again())
    is_steady = stock.result == again().result and (stock.failure or stock.length == again().length)
    if not is_steady or (noise.level > differences.LOUDEST and not stock.failure):
        advice = "fix its seeds and the order of its data, and have each run start afresh"
        reason = f"stock torch does not repeat itself: {advice}"
        return Conclusion(Effect.INCONCLUSIVE, reason, differences.first(stock, again()), noise)
    difference = differences.first(stock, patched, noise)
    if stock.failure:
        effect, reason = Effect.MENDED, "the job fails on stock torch and runs on patched torch"
    elif patched.failure:
        effect, reason = Effect.BROKEN, "the job runs on stock torch and fails on patched torch"
    elif difference:
        effect, reason = Effect.CHANGED, "the job computes other values on patched torch"
    else:
        effect, reason = Effect.SAME, "the two differ no more than two runs on stock torch do"
    return Conclusion(effect, reason, difference, noise)


def _has_ranks_elsewhere(*both: Trial) -> bool:
    """Then each node runs its own `compare`, and all must make the same runs, whatever they see."""
    is_a_task = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    return is_a_task or len({r for t in both for r in t.steps}) < max(t.world for t in both) > 1


def _culprits(
    launcher: Launcher, names: Sequence[str], found: Conclusion, stock: Trial, patched: Trial
) -> tuple[str, ...]:
    @cache
    def run(chosen: tuple[str, ...]) -> Trial:
        label = f"with {chosen[0]}" if len(chosen) == 1 else f"with {len(chosen)} fixes"
        return launcher.run(label, chosen, is_search=True)

    def complete(chosen: Iterable[str]) -> tuple[str, ...]:
        needed = launcher.catalog.with_prerequisites(map(launcher.catalog.get, chosen))
        return tuple(fix.name for fix in needed if fix.name in names)

    def trial(chosen: frozenset[str]) -> Trial:
        return run(complete(chosen))

    def ends_as_patched(chosen: frozenset[str]) -> bool:
        return trial(chosen).result == patched.result

    def equals_patched(chosen: frozenset[str]) -> bool:
        return not differences.first(trial(chosen), patched, found.noise)

    def parts_from_stock(chosen: frozenset[str]) -> bool:  # for a fix that makes the job noisy
        return bool(differences.first(trial(chosen), stock, found.noise))

    if found.effect is Effect.CHANGED:
        culprits = halving.responsible(names, equals_patched)
        return tuple(culprits or halving.responsible(names, parts_from_stock))
    # The fix that the error points to is tried first, which often spares the search.
    errors = filter(None, [stock.error])
    suspects = matching.explain(errors, [*map(launcher.catalog.get, names)], {}).suspects
    culprits = halving.responsible(complete(s.fix.name for s in suspects[:1]), ends_as_patched)
    return tuple(culprits or halving.responsible(names, ends_as_patched))
