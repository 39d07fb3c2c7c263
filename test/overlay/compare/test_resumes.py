"""What is said of a resume under each verdict, on made-up records."""

import itertools
from dataclasses import replace

import pytest

from torch_overlay.compare import resumes
from torch_overlay.compare.conclusions import Inquiry
from torch_overlay.jobs.trials import Spot, Summary, Trial

FAILED = Trial("a side", failure="exit status 1")


def weight(value):
    return Summary(hash(value), value, 0, 0, 2**-23)


def never_stopped(length=5, saved_after=2, scale=1):
    """Its one weight is 1 at first, and grows by 1 in each step."""
    tensors = {Spot(1, "initial weight", 0, "w"): weight(1)}
    tensors[Spot(1, "gradient", 0, "w")] = weight(1)
    for step in range(1, length + 1):
        tensors[Spot(step, "weight", 0, "w")] = weight((1 + step) * scale)
    return Trial("a side", steps={0: length}, tensors=tensors, saved_after=saved_after)


def resumed(loaded=3, last=6, length=5):
    run = never_stopped(length)
    run.tensors[Spot(3, "initial weight", 0, "w")] = weight(loaded)
    run.tensors[Spot(5, "weight", 0, "w")] = weight(last)
    return replace(run, is_resumed=True, saved_weights={(0, "w"): weight(3)})


SAVED_UNTRAINED = replace(never_stopped(saved_after=None), reached=frozenset({"save"}))


def decide(stock, patched, *wholes):
    upcoming = itertools.cycle(wholes)

    def across_the_save(label, fixes):
        return replace(patched if fixes else stock, fixes=fixes)

    launchers = across_the_save, lambda label, fixes: next(upcoming)
    return resumes.decide(*(Inquiry(("a",), each, tuple, lambda run: None) for each in launchers))


def test_the_resume_of_a_mended_job_is_judged():
    exact = decide(FAILED, resumed(), never_stopped())
    assert (exact.effect, exact.resumes) == ("mended", {"patched": None})
    inexact = decide(FAILED, resumed(last=7), never_stopped())
    assert (inexact.effect, inexact.resumes["patched"].step) == ("mended", 5)


@pytest.mark.parametrize(
    ("patched", "whole", "words"),
    [
        (resumed(loaded=1), never_stopped(), "began afresh"),
        (never_stopped(saved_after=None), never_stopped(), "saved no checkpoint"),
        (SAVED_UNTRAINED, never_stopped(), "only before any weight had moved"),
        (resumed(length=3), never_stopped(), "ended after step 3"),
        (resumed(), FAILED, "goes on after its save, it fails"),
    ],
)
def test_a_job_is_not_mended_without_its_resume(patched, whole, words):
    found = decide(FAILED, patched, whole)
    assert (found.effect, found.resumes) == ("inconclusive", {}) and words in found.reason


@pytest.mark.parametrize(("noise", "gaps"), [(1e-3, {"patched": None}), (0.3, {})])
def test_a_mended_job_with_noise(noise, gaps):
    wholes = never_stopped(scale=1 + noise), never_stopped(scale=1 - noise)
    found = decide(FAILED, resumed(), *wholes)
    assert (found.effect, found.resumes) == ("mended", gaps)


@pytest.mark.parametrize(
    ("effect", "stock"), [("same", resumed()), ("changed", resumed(last=7)), ("mended", FAILED)]
)
@pytest.mark.parametrize(
    ("whole", "words"),
    [
        (never_stopped(length=2), "only at its last step, 2"),
        (never_stopped(saved_after=4), "the same step in every run"),
    ],
)
def test_no_shared_step_is_no_exact_resume(effect, stock, whole, words):
    found = decide(stock, resumed(), whole)
    assert (found.effect, found.resumes) == (effect, {})
    assert words in found.unjudged_resumes["patched"]


def test_a_fix_that_skips_the_load_leaves_the_stock_side_judged():
    found = decide(resumed(), resumed(loaded=1), never_stopped())
    assert (found.effect, found.resumes) == ("changed", {"stock": None})
    assert "began afresh" in found.unjudged_resumes["patched"]
