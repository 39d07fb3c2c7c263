"""Noise, verdicts and halving, on made-up records."""

import math
import random

import pytest

from torch_overlay.compare import deciding, halving, replicas
from torch_overlay.compare.trials import KINDS, Spot, Summary, Trial

NAMES = [f"layer{n}" for n in range(200)]


def trial(seed, noise=0.0, changed=None, size=0.0):
    """Three steps. `layer0` has a gradient that is zero but for the noise, as a key's bias has."""
    chance, tensors = random.Random(seed), {}
    for spot in (Spot(s, k, 0, n) for s in (1, 2, 3) for k in KINDS[1:] for n in NAMES):
        spread = 1 if noise and spot.parameter == "layer0" else noise
        errors = [chance.gauss(0, spread) + size * (spot == changed) for _ in range(2)]
        tensors[spot] = Summary(hash(tuple(errors)), 1.0, *errors, 2**-23)
    return Trial("a side", steps={0: 3}, tensors=tensors)


def verdict(stock, patched, again):
    return deciding.judge(stock, patched, lambda: again)


@pytest.mark.parametrize("noise", [1e-6, 1e-3])
def test_noise_is_no_change_and_hides_no_fault(noise):
    spot = Spot(2, "gradient", 0, "layer7")
    for seed in range(0, 60, 3):
        stock, again = trial(seed, noise), trial(seed + 1, noise)
        assert verdict(stock, trial(seed + 2, noise), again).effect == "same"
        found = verdict(stock, trial(seed + 2, noise, spot, 100 * noise), again)
        assert found.effect == "changed"
        assert (found.difference.step, found.difference.parameter) == (2, "layer7")


@pytest.mark.parametrize("size", [1e-9, math.nan])
def test_without_noise_any_bit_counts(size):
    patched = trial(0, changed=Spot(3, "weight", 0, "layer1"), size=size)
    assert verdict(trial(0), patched, trial(0)).effect == "changed"


def test_stock_that_does_not_repeat_itself_decides_nothing():
    failed = Trial("a side", failure="exit status 1")
    assert verdict(trial(0, 0.3), trial(1, 0.3), trial(2, 0.3)).effect == "inconclusive"
    assert verdict(failed, trial(0), trial(0)).effect == "inconclusive"
    assert verdict(trial(0), failed, failed).effect == "inconclusive"
    assert verdict(failed, trial(0), failed).effect == "mended"
    assert verdict(trial(0), failed, trial(0)).effect == "broken"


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
        found = halving.responsible(names, lambda c, g=guilty, r=runs: r.add(c) or g <= c)
        assert found == [name for name in names if name in guilty] and len(runs) <= 8 * count


def test_halving_gives_up_on_an_effect_that_does_not_come_again():
    runs = []
    assert halving.responsible(NAMES[:64], lambda chosen: runs.append(chosen)) == []
    assert len(runs) <= 8
