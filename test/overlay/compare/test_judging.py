"""Noise, verdicts and halving, on made-up records."""

import itertools
import math
import random
from dataclasses import replace

import pytest

from torch_overlay.compare import bisection, replicas, resumes
from torch_overlay.compare.conclusions import Inquiry
from torch_overlay.jobs.trials import KINDS, Spot, Summary, Trial

NAMES = [f"layer{n}" for n in range(64)]


def trial(seed, noise=0.0, changed=None, size=0.0):
    """Three steps. `layer0` has a gradient that is zero but for the noise, as a key's bias has."""
    chance, tensors = random.Random(seed), {}
    for spot in (Spot(s, k, 0, n) for s in (1, 2, 3) for k in KINDS[1:3] for n in NAMES):
        spread = 1 if noise and spot.parameter == "layer0" else noise
        errors = [chance.gauss(0, spread) + size * (spot == changed) for _ in range(2)]
        tensors[spot] = Summary(hash(tuple(errors)), 1.0, *errors, 2**-23)
    return Trial("a side", steps={0: 3}, tensors=tensors)


FIXES = ("a", "b", "c", "d", "e")
RAN = Trial("a side", steps={0: 3}, tensors={Spot(1, "gradient", 0, "w"): Summary(1, 1, 0, 0, 0)})
FAILED = Trial("a side", failure="exit status 1")


def verdict(job, suspect=None, exercised=FIXES):
    """`job` takes the run's number and its fixes."""
    runs = []

    def launch(label, fixes):
        runs.append(fixes)
        ran = tuple(name for name in fixes if name in exercised)
        return replace(job(len(runs), fixes), label=label, fixes=fixes, exercised=ran)

    def in_order(chosen):
        return tuple(sorted(chosen))

    return Inquiry(FIXES, launch, in_order, lambda failed: suspect).decide(), runs


@pytest.mark.parametrize("noise", [1e-6, 1e-3])
def test_noise_is_no_change_and_hides_no_fault(noise):
    spot = Spot(2, "gradient", 0, "layer7")
    for seed in range(0, 2000, 100):

        def job(number, fixes, seed=seed, size=0):
            return trial(seed + number, noise, spot, size * ("c" in fixes))

        assert verdict(job)[0].effect == "same"
        found, _ = verdict(lambda number, fixes: job(number, fixes, size=100 * noise))
        assert (found.effect, found.culprits) == ("changed", ("c",))
        assert (found.difference.step, found.difference.parameter) == (2, "layer7")


@pytest.mark.parametrize("size", [math.nan, 0.5])
def test_a_fault_that_moves_between_runs_is_not_taken_for_noise(size):
    def job(number, fixes):
        found, spot = trial(number, 1e-6), Spot(3, "gradient", 0, f"layer{number}")
        if fixes:
            found.tensors[spot] = found.tensors[spot]._replace(first=size)
        return found

    found, runs = verdict(job)
    assert found.effect == "inconclusive" and found.difference.step == 3, runs


@pytest.mark.parametrize(
    ("off", "which", "effect"),
    [(1e-5, "uvw", "same"), (3e-4, "w", "same"), (3e-4, "vw", "changed")],
)
def test_weights_in_bfloat16_are_judged_by_their_updates(off, which, effect):
    def job(number, fixes):
        found = trial(number, 1e-6)
        for name in "uvw":
            moved = 1e-3 + off * ("c" in fixes and name in which)
            found.tensors[Spot(1, KINDS[0], 0, name)] = Summary(0, 1, 0, 0, 2**-7)
            found.tensors[Spot(1, "weight", 0, name)] = Summary(hash(moved), 1, moved, moved, 2**-7)
        return found

    assert verdict(job)[0].effect == effect


@pytest.mark.parametrize(
    ("wrong", "gaps", "effect"),
    [
        ({(1, name) for name in "uvwxy"}, {1: 3e-4}, "changed"),  # one rank of two
        ({(rank, name) for rank in (0, 1) for name in "xy"}, {1: 3e-4}, "changed"),  # an optimizer
        ({(rank, name) for rank in (0, 1) for name in "xy"}, {1: 0, 3: 3e-4}, "changed"),
        ({(0, "u")}, {1: 3e-4, 2: 6e-4, 3: 9e-4}, "changed"),
        ({(0, "u")}, {1: 3e-4, 2: 3e-4, 3: 3e-4}, "same"),
    ],
)
def test_wrong_updates_are_not_outvoted(wrong, gaps, effect):
    owners = {(rank, name): "x" if name in "xy" else "u" for rank in (0, 1) for name in "uvwxy"}

    def job(number, fixes):
        found = replace(trial(number, 1e-6), steps={0: 3, 1: 3}, optimizers=owners)
        for place in owners:
            found.tensors[Spot(1, KINDS[0], *place)] = Summary(0, 1, 0, 0, 2**-7)
            for step, gap in gaps.items():
                moved = 1e-3 * step + gap * ("c" in fixes and place in wrong)
                summary = Summary(hash(moved), 1, moved, moved, 2**-7)
                found.tensors[Spot(step, "weight", *place)] = summary
        return found

    assert verdict(job)[0].effect == effect


def test_one_noisy_tensor_excuses_no_other():
    def job(number, fixes):
        tensors = trial(0).tensors
        for spot, summary in tensors.items():
            off = number if spot.parameter == "layer0" else ("b" in fixes) / 3
            tensors[spot] = summary._replace(checksum=hash(off), first=off, second=off)
        return replace(RAN, tensors=tensors)

    found, _ = verdict(job)
    assert (found.effect, found.culprits, found.noise.loud) == ("changed", ("b",), ["layer0"])


@pytest.mark.parametrize("size", [1e-9, math.nan])
def test_without_noise_any_bit_counts(size):
    spot = Spot(3, "weight", 0, "layer1")
    found, _ = verdict(lambda _, fixes: trial(0, changed=spot, size=size if "e" in fixes else 0))
    assert (found.effect, found.culprits) == ("changed", ("e",))


def test_a_difference_that_comes_once_blames_no_fix():
    spot = Spot(3, "weight", 0, "layer1")
    found, _ = verdict(lambda number, _: trial(0, changed=spot, size=number == 2))
    assert (found.effect, found.culprits) == ("inconclusive", ())


def off_by(size):
    summary = Summary(hash(size), 1 + size, 0, 0, 2**-23)
    return replace(RAN, tensors=dict.fromkeys(RAN.tensors, summary))


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
@pytest.mark.parametrize(("size", "exercised"), [(1e-7, FIXES), (1e-7, ("a",)), (0.01, FIXES)])
def test_a_choice_of_two_kernels_is_seldom_laid_on_a_fix(share, size, exercised):
    chance, usual, other = random.Random(0), off_by(0), off_by(size)

    def job(*_):
        return other if chance.random() < share else usual

    effects = [verdict(job, exercised=exercised)[0].effect for _ in range(4000)]
    assert effects.count("changed") < 0.01 * len(effects)
    assert size > 1e-7 or effects.count("same") > 0.95 * len(effects)


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
def test_a_choice_of_two_kernels_does_not_mislead_the_search(share):
    chance = random.Random(0)

    def job(_, fixes):
        return off_by(0.1 * ("c" in fixes) + 1e-7 * (chance.random() < share))

    assert {verdict(job)[0].culprits for _ in range(200)} == {("c",)}


def test_a_clear_difference_takes_eight_runs_beside_the_search():
    found, runs = verdict(lambda _, fixes: off_by("d" in fixes), exercised=("d",))
    assert (found.effect, found.culprits) == ("changed", ("d",))
    assert runs == [(), FIXES] * 3 + [("d",), ("d",), ()]


def test_a_fix_that_makes_the_job_noisy_is_named():
    found, _ = verdict(lambda number, fixes: off_by(number * ("b" in fixes)))
    assert (found.effect, found.culprits) == ("changed", ("b",))


@pytest.mark.parametrize(
    ("kind", "norm"), [("weight", 1), *(("gradient", norm) for norm in (0, math.inf, math.nan))]
)
def test_runs_without_a_gradient_are_not_the_same(kind, norm):
    tensors = {Spot(1, kind, 0, "w"): Summary(1, norm, 0, 0, 0)}
    found, _ = verdict(lambda *_: replace(RAN, tensors=tensors))
    assert found.effect == "inconclusive" and "none of them had a gradient" in found.reason


@pytest.mark.parametrize(("last", "effect"), [(1, "inconclusive"), (2, "same")])
def test_runs_are_the_same_only_once_a_weight_has_moved(last, effect):
    tensors = dict(RAN.tensors)
    for step, kind, value in [(1, "initial weight", 1), (1, "weight", 1), (3, "weight", last)]:
        tensors[Spot(step, kind, 0, "w")] = Summary(value, value, 0, 0, 0)
    found, _ = verdict(lambda *_: replace(RAN, tensors=tensors))
    assert found.effect == effect and ("moved a weight" in found.reason) == (last == 1)


@pytest.mark.parametrize(
    ("patched", "words"),
    [
        (off_by(math.nan), "none of them had a gradient"),
        (replace(RAN, idle=("Adam of w",)), "never trained: Adam of w"),
    ],
)
def test_a_job_that_runs_and_does_not_train_is_not_mended(patched, words):
    found, _ = verdict(lambda _, fixes: patched if "d" in fixes else FAILED)
    assert (found.effect, found.culprits) == ("inconclusive", ("d",)) and words in found.reason


def test_runs_without_a_value_are_not_the_same():
    found, _ = verdict(lambda *_: replace(RAN, tensors={}))
    assert found.effect == "inconclusive" and "nothing to compare" in found.reason


def test_stock_that_does_not_repeat_itself_decides_nothing():
    assert verdict(lambda number, _: trial(number, 0.3))[0].effect == "inconclusive"


@pytest.mark.parametrize("suspect", [None, "a", "d"])
@pytest.mark.parametrize(
    ("effect", "without", "having"), [("mended", FAILED, RAN), ("broken", RAN, FAILED)]
)
def test_a_failure_that_repeats_is_laid_on_its_fix(effect, without, having, suspect):
    found, runs = verdict(lambda _, fixes: having if "d" in fixes else without, suspect)
    assert (found.effect, found.culprits) == (effect, ("d",))
    assert suspect != "d" or len(runs) == 6


@pytest.mark.parametrize(("without", "having"), [(FAILED, RAN), (RAN, FAILED)])
def test_a_wrong_suspect_costs_no_run(without, having):
    def job(_, fixes):
        return having if "d" in fixes else without

    assert len(verdict(job, "a")[1]) <= len(verdict(job)[1])


def test_the_search_keeps_to_the_fixes_that_ran():
    found, runs = verdict(lambda _, fixes: FAILED if "d" in fixes else RAN, exercised=("b", "d"))
    assert found.culprits == ("d",)
    assert {name for fixes in runs if fixes != FIXES for name in fixes} == {"b", "d"}


@pytest.mark.parametrize("suspect", [None, "a"])
def test_starts_that_fail_by_chance_are_seldom_laid_on_a_fix(suspect):
    chance = random.Random(0)
    effects = [
        verdict(lambda *_: FAILED if chance.random() < 0.2 else RAN, suspect)[0].effect
        for _ in range(5000)
    ]
    assert effects.count("mended") + effects.count("broken") < 0.004 * len(effects)
    assert effects.count("same") > 0.6 * len(effects)


@pytest.mark.parametrize("turns", [(FAILED, RAN), (RAN, FAILED)])
def test_every_second_start_fails(turns):
    outcomes = itertools.cycle(turns)
    found, _ = verdict(lambda *_: next(outcomes), "a")
    assert (found.effect, found.culprits) == ("inconclusive", ())


def test_unwrapped_parameters_that_start_apart_are_no_replicas():
    def two_ranks(start):
        values = {"initial weight": start, "gradient": (1, 2), "weight": (1, 2)}
        tensors = {
            Spot(1, kind, rank, "w"): Summary(pair[rank], pair[rank], 0, 0, 0)
            for kind, pair in values.items()
            for rank in (0, 1)
        }
        groups = {(rank, "w"): "unwrapped" for rank in (0, 1)}
        return Trial("a side", steps={0: 1, 1: 1}, tensors=tensors, replicas=groups)

    assert replicas.apart(two_ranks((1, 1))) == [replicas.Apart(1, "w", "gradient", (0, 1))]
    assert replicas.apart(two_ranks((1, 2))) == []


@pytest.mark.parametrize("count", [1, 2, 3])
def test_halving_finds_all_that_are_needed_in_few_runs(count):
    names = NAMES[:64]
    for seed in range(50):
        guilty, runs = set(random.Random(seed).sample(names, count)), set()
        found = bisection.responsible(names, lambda c, g=guilty, r=runs: r.add(c) or g <= c)
        assert found == [name for name in names if name in guilty] and len(runs) <= 8 * count


def test_halving_gives_up_on_an_effect_that_does_not_come_again():
    runs = []
    assert bisection.responsible(NAMES[:64], lambda chosen: runs.append(chosen)) == []
    assert len(runs) <= 8


def test_a_save_that_is_not_always_there_is_not_blamed_on_seeds():
    numbers = itertools.count(1)

    def launch(label, fixes):
        number = next(numbers)
        run = replace(trial(number, noise=1), fixes=fixes, is_resumed=True, saved_after=1)
        for step, value in [(1, 0), (2, number % 2)]:  # every second run begins afresh
            run.tensors[Spot(step, KINDS[0], 0, "layer1")] = Summary(value, 1.0, 0, 0, 2**-23)
        return run

    found = resumes.decide(*(Inquiry(FIXES, launch, tuple, lambda run: None) for _ in range(2)))
    assert found.effect == "inconclusive" and "began afresh" in found.reason
