"""`check --resume` on jobs that save at their end, or shortly before it."""

from pathlib import Path

import pytest

from devtools import envs

from ..jobs import sandboxes

SINGLE = Path(__file__).parents[1] / "compare/jobs/single.py"


@pytest.fixture
def across_a_save(check):
    sandboxes.require()
    python = envs.ensure("1.12.1")
    return lambda *job: check("--resume", "--", "python", SINGLE, *job, python=python)


@pytest.mark.parametrize("job", [("chained",), ("seven_steps", 7)], ids=lambda job: job[0])
def test_a_save_at_the_last_step_leaves_the_check_incomplete(across_a_save, job):
    found = across_a_save(*job)
    assert found["code"] == 2 and "saves only at its last step" in found["incomplete"]


def test_a_save_through_a_file_object_near_the_end(across_a_save):
    found = across_a_save("seven_steps", 5)
    assert (found["code"], found["runs"][0]["resumed_after"]) == (0, 5)
