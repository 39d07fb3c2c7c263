"""The faults that docs/reference/check.md says `check` finds. Their fixes end the findings."""

import re
from pathlib import Path

import pytest

from devtools import envs
from torch_overlay.patchset import catalog

from ..jobs import sandboxes

CATALOG = Path(__file__).with_name("jobs") / "catalog.py"
WRAPPERS = CATALOG.with_name("wrappers.py")
PARALLELISM = CATALOG.with_name("parallelism.py")
PAGE = Path(__file__).parents[3] / "docs" / "reference" / "check.md"
SIM = ("--device", "sim")
ON_THE_CPU = {
    "fsdp1-hybrid-one-rank": "replicas-apart",
    "fsdp2-stale-shards": "ties-broken",
    "fsdp2-hsdp-partial-reduce": "not-updated",
}

# For each fix, the kind of its findings and the name in the first.
ON_ALL_RANKS_ALIKE = {
    "container-traversal": ("rank-state-lost", "write1.0"),
    "fsdp2-containers": ("rank-state-lost", "write2.0"),
    "container-copies": ("rank-state-lost", "post_init.0"),
    "fsdp2-container-copies": ("rank-state-lost", "attribute.0"),
    "dcp-writer-thread-errors": ("rank-state-lost", "full_disk"),
    "fsdp2-divide-factor": ("not-updated", "divided.0.bias"),
    "no-shard-grad-strides": ("not-updated", "channels_last.0.weight"),
    "no-shard-writeback-shapes": ("not-updated", "transposed.0.weight"),
    "no-shard-grad-mask": ("not-updated", "assigned.0.bias"),
    "dcp-initial-optimizer-state": ("not-updated", "counted.0.weight"),
    "fsdp1-idle-unit": ("not-updated", "vision.weight"),
    "ddp-static-graph-unused-output": ("replicas-apart", "text.weight"),
}
ON_2_6 = dict.fromkeys(["fsdp2-gloo-division", "fsdp2-idle-unit-reduce"], "not-updated")
# For each fix, the module of all its findings.
IN_PARALLEL_MODELS = {
    "sequence-parallel-frozen-params": "frozen.0",
    "tp-frozen-params": "frozen.1",
    "dtensor-scale-partial": "clipped.0",
    "pipeline-shared-weight": "looped.0.layer",
    "pipeline-several-outputs": "gated.0",
    "pipeline-joined-groups": "embedded.0",
}


def fixes_in(table):
    first_cells = [row.split("|")[1] for row in table.splitlines()]
    return re.findall(r"`(.+?)`", "".join(first_cells))


def test_the_manual_lists_each_silent_fix_once():
    section = PAGE.read_text().partition("## The catalog's silent faults")[2].partition("\n#")[0]
    found, missed = (fixes_in(part) for part in section.split("\n\n") if part.startswith("|"))
    silent = [fix.name for fix in catalog.load().fixes if fix.silent]
    assert sorted(found + missed) == sorted(silent)
    assert f"{len(found)} of the {len(silent)} " in section


def test_what_a_wrapper_or_a_save_loses(check):
    findings = check("--", "python", WRAPPERS, "on_the_cpu", 2)["findings"]
    first = {each["fix"]: each for each in reversed(findings)}
    assert first.keys() == ON_ALL_RANKS_ALIKE.keys()
    for fix, (kind, name) in ON_ALL_RANKS_ALIKE.items():
        assert first[fix]["kind"] == kind
        assert (first[fix]["parameter"] or first[fix]["module"]).startswith(name)
    assert "0.12 times the right size" in first["fsdp2-divide-factor"]["message"]
    assert f"the caller at {WRAPPERS}:" in first["fsdp2-containers"]["message"]
    filled = [each["message"] for each in findings if each["module"] == "filled.0"]
    assert sorted(re.findall(r"argument (\d)", " ".join(filled))) == ["1", "2", "3"]
    assert not any("scratch" in (each["module"] or "") for each in findings)


def test_jobs_that_follow_the_advice_have_no_finding(check):
    assert check("--", "python", WRAPPERS, "on_the_cpu", 2, "healthy")["code"] == 0


def test_the_fixes_end_what_a_wrapper_or_a_save_loses(check):
    fixes = [f"--fix={name}" for name in ON_ALL_RANKS_ALIKE]
    assert check(*fixes, "--", "python", WRAPPERS, "on_the_cpu", 2)["code"] == 0


def test_wrong_gradients_in_parallel_models(check):
    findings = check("--", "python", PARALLELISM, "side_by_side", 2, "hooked")["findings"]
    assert {each["kind"] for each in findings} == {"not-updated"}
    expected = {*IN_PARALLEL_MODELS.items(), (None, "reversed.0.layer")}
    assert {(each["fix"], each["module"]) for each in findings} == expected


def test_the_advice_or_the_fixes_end_them_in_parallel_models(check):
    command = ("--", "python", PARALLELISM, "side_by_side", 2)
    assert check(*command, "healthy")["code"] == 0
    assert check(*(f"--fix={name}" for name in IN_PARALLEL_MODELS), *command)["code"] == 0


def test_a_gradient_outlives_a_reset(check):
    command, python = ("--", "python", PARALLELISM, "recovered", 2), envs.ensure("2.14.1")
    findings = check(*command, python=python)["findings"]
    found = {(each["kind"], each["fix"], each["module"]) for each in findings}
    assert found == {("not-updated", "fsdp2-reset-gradients", "recovered.1")}
    assert check("--fix=fsdp2-reset-gradients", *command, python=python)["code"] == 0


@pytest.mark.parametrize(
    ("release", "script", "job", "ranks", "options", "kinds"),
    [
        ("2.10.0", CATALOG, "on_the_cpu", 2, (), ON_THE_CPU),
        ("2.10.0", CATALOG, "hybrid_buffers", 4, SIM, {"fsdp1-hybrid-buffers": "replicas-apart"}),
        ("2.14.1", CATALOG, "recomputed", 2, (), {"fsdp2-recompute-reshard": "not-updated"}),
        ("2.10.0", WRAPPERS, "moved", 2, SIM, {"ddp-containers": "rank-state-lost"}),
        ("2.6.0", WRAPPERS, "on_an_old_release", 2, (), ON_2_6),
    ],
)
def test_the_finding_names_the_fix(check, release, script, job, ranks, options, kinds):
    command, python = (*options, "--", "python", script, job, ranks), envs.ensure(release)
    found = check(*command, python=python)["findings"]
    assert {each["fix"]: each["kind"] for each in found} == kinds
    assert check(*(f"--fix={name}" for name in kinds), *command, python=python)["code"] == 0


@pytest.mark.parametrize(
    ("script", "job", "options", "kind", "fix"),
    [
        (
            CATALOG,
            "full_optimizer_state",
            ("--resume",),
            "resume-differs",
            "fsdp1-optim-state-on-cpu",
        ),
        (CATALOG, "offload_hooks", SIM, "race", "fsdp2-offload-hooks"),
        (WRAPPERS, "replaced_gradients", SIM, "race", "fsdp1-writeback-streams"),
        (WRAPPERS, "offloaded", SIM, "race", "fsdp1-no-shard-offload"),
    ],
)
def test_the_fix_ends_the_finding(check, script, job, options, kind, fix):
    sandboxes.require()
    command = (*options, "--", "python", script, job, 2)
    found = check(*command)["findings"]
    assert {each["kind"] for each in found} == {kind}
    assert "at_start" not in found[0]["message"], "it names a line of the recorder"
    assert check("--fix", fix, *command)["code"] == 0
