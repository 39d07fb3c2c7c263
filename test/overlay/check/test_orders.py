"""What depends on an order: that of a job's models, of a set's items, and of DDP's sums."""

import pytest

from devtools import envs

from ..jobs import sandboxes
from .test_traps import job


@pytest.mark.parametrize("name", ["two_models2", "two_models1", "two_replicated_models"])
def test_each_rank_runs_another_model_of_one_shape(check, name):
    (finding,) = check(*job(name))["findings"]
    assert finding["kind"] == "collectives-differ" and "different models" in finding["message"]


def test_ranks_keep_their_own_order_of_a_set(check):
    script = "import sys, torch; raise SystemExit(7 if sys.flags.hash_randomization else 8)"
    found = check("--", "python", "-c", script, python=envs.ensure("1.12.1"))
    assert "7" in found["runs"][0]["error"]


def test_the_rounding_of_new_buckets_is_no_inexact_resume(check):
    sandboxes.require()
    found = check("--resume", *job("resuming_under_ddp", 4, "healthy"))
    assert found["code"] == 0 and any("DDP rounds" in text for text in found["not_seen"])
    findings = check("--resume", *job("resuming_under_ddp", 4))["findings"]
    assert {(each["kind"], each["step"]) for each in findings} == {("resume-differs", 5)}
    assert "schedule" in findings[0]["advice"]


def test_a_tie_that_a_pipeline_cuts_is_said_to_be_unseen(check):
    found = check("--waive", "replicas-apart", *job("stages"))
    assert found["code"] == 0 and any("another stage" in text for text in found["not_seen"])
