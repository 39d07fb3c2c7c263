"""The faults of the catalog that docs/check.md says `check` finds. Their fixes end the findings."""

from pathlib import Path

import pytest

from devtools import envs

from ..jobs import sandboxes

CATALOG = Path(__file__).with_name("jobs") / "catalog.py"
SIM = ("--device", "sim")
ON_THE_CPU = {
    "fsdp1-hybrid-one-rank": "replicas-apart",
    "fsdp2-stale-shards": "ties-broken",
    "fsdp2-hsdp-partial-reduce": "not-updated",
}

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("release", "job", "ranks", "options", "kinds"),
    [
        ("2.10.0", "on_the_cpu", 2, (), ON_THE_CPU),
        ("2.10.0", "hybrid_buffers", 4, SIM, {"fsdp1-hybrid-buffers": "replicas-apart"}),
        ("2.14.1", "recomputed", 2, (), {"fsdp2-recompute-reshard": "not-updated"}),
    ],
)
def test_the_finding_names_the_fix(check, release, job, ranks, options, kinds):
    command, python = (*options, "--", "python", CATALOG, job, ranks), envs.ensure(release)
    found = check(*command, python=python)["findings"]
    assert {each["fix"]: each["kind"] for each in found} == kinds
    assert check(*(f"--fix={name}" for name in kinds), *command, python=python)["code"] == 0


@pytest.mark.parametrize(
    ("job", "options", "kind", "fix"),
    [
        ("full_optimizer_state", ("--resume",), "resume-differs", "fsdp1-optim-state-on-cpu"),
        ("offload_hooks", SIM, "race", "fsdp2-offload-hooks"),
    ],
)
def test_the_fix_ends_the_finding(check, job, options, kind, fix):
    sandboxes.require()
    command = (*options, "--", "python", CATALOG, job, 2)
    found = check(*command)["findings"]
    assert {each["kind"] for each in found} == {kind}
    assert "at_start" not in found[0]["message"], "it names a line of the recorder"
    assert check("--fix", fix, *command)["code"] == 0
