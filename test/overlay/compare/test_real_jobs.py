"""`compare` on real jobs with real ranks."""

import subprocess
from pathlib import Path

import pytest

from ..installs import DDP, REPO, write_fix

FORKED, FRAMEWORKS = (Path(__file__).parent / "jobs" / n for n in ("forked.py", "frameworks.py"))
TORCHRUN = ["torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
TORCHRUN += ["--local-addr=127.0.0.1"]


def test_the_dataclass_example_is_mended(compare, tmp_path):
    options = ("--safe", "--report", tmp_path / "report.md", "--logs", tmp_path / "logs")
    found = compare(*options, "--", *TORCHRUN, REPO / "examples/dataclass_output.py")
    assert (found["verdict"], found["culprits"]) == ("mended", ["fsdp2-dataclass"])
    assert len(found["runs"]) <= 6
    assert "fsdp2-dataclass" in found["exercised"]
    assert not [name for name in found["exercised"] if name.startswith(("ddp-", "fsdp1-", "dcp-"))]
    assert found["apply_command"].endswith(" ".join(found["exercised"]))
    assert found["not_reached"] == ["save", "load", "evaluation"]
    assert found["first_difference"]["step"] == 1 and found["first_difference"]["rank"] in (0, 1)
    stock, patched, *_ = found["runs"]
    assert stock["error"].startswith("RuntimeError: setStorage")
    assert (patched["steps"], patched["ranks"]) == (3, [0, 1])
    assert patched["step_seconds"] > 0 and patched["peak_memory"] > 1 << 20
    assert "run 2, patched: step 3 of 3" in found["progress"]
    output = (tmp_path / "logs/run-2.log").read_text()
    assert "step 2: loss" in output and "step 4" not in output
    report = (tmp_path / "report.md").read_text()
    assert "exercised: " in report and "no save, no load, no evaluation" in report
    assert "responsible: fsdp2-dataclass" in report and r"sizes \[16, 16\]" in report


def test_a_static_graph_is_changed_and_stock_is_the_wrong_side(compare):
    fixes = ("--fix", "ddp-container-outputs", "--fix", "ddp-two-forwards")
    found = compare(*fixes, "--", "python", FORKED, "static_graph")
    assert (found["verdict"], found["culprits"]) == ("changed", ["ddp-container-outputs"])
    where = found["first_difference"]
    assert (where["step"], where["rank"], where["parameter"]) == (1, 0, "first.weight")
    assert found["noise"] == 0, "what the job leaves unseeded was not seeded"
    apart = found["replicas_apart"]
    assert apart["patched"] == [] and len(apart["stock"]) == 4
    assert apart["stock"][0] == {
        "step": 1,
        "parameter": "first.weight",
        "kind": "gradient",
        "ranks": [0, 1],
    }


def bad_patch(folder, release_sources, statement):
    line = "    def _post_forward(self, output):\n"
    write_fix(folder, "bad", release_sources("2.10"), {DDP: (line, f"{line}        {statement}\n")})
    return "--patches", folder, "--fix", "bad"


def test_a_bad_patch_is_named(compare, tmp_path, release_sources):
    bad = bad_patch(tmp_path / "own", release_sources, "raise ValueError('<b>no</b>')")
    report = ("--report", tmp_path / "report.md")
    found = compare(*bad, *report, "--fix", "ddp-two-forwards", "--", "python", FORKED, "ddp")
    assert (found["verdict"], found["culprits"]) == ("broken", ["bad"])
    assert found["runs"][1]["error"] == "ValueError: <b>no</b>" and len(found["runs"]) == 6
    assert "<b>" not in (tmp_path / "report.md").read_text()


def test_a_patch_that_hangs_is_named(compare, tmp_path, release_sources):
    bad = bad_patch(tmp_path / "own", release_sources, "__import__('time').sleep(600)")
    found = compare(*bad, "--timeout", 25, "--", "python", FORKED, "ddp")
    assert (found["verdict"], found["culprits"]) == ("broken", ["bad"])
    assert "no step in 25 s" in found["runs"][1]["error"]


def test_fixes_that_are_applied_come_off_for_the_stock_side(compare, real_install):
    real_install.succeed("apply", "fsdp2-dataclass")
    try:
        command = ["python", FORKED, "dataclass_output"]
        found = compare("--fix", "fsdp2-dataclass", "--", *command, python=real_install.python)
    finally:
        real_install.succeed("revert")
    assert (found["verdict"], found["fixes"][0]["state"]) == ("mended", "applied")


@pytest.mark.parametrize("framework", ["trainer", "accelerate", "lightning"])
def test_a_hugging_face_model_is_the_same(compare, torch_python, framework):
    packages = ["transformers", "lightning" if framework == "lightning" else "accelerate"]
    probe = f"import importlib.util as u; raise SystemExit(not all(map(u.find_spec, {packages})))"
    if subprocess.run([torch_python, "-c", probe]).returncode:
        pytest.skip(f"needs {' and '.join(packages)} for {torch_python}")
    found = compare("--safe", "--steps", 2, "--", *TORCHRUN, FRAMEWORKS, framework)
    assert (found["verdict"], found["culprits"]) == ("same", []), found["reason"]
    assert [(run["steps"], run["ranks"]) for run in found["runs"]] == [(2, [0, 1])] * 2
    assert found["replicas_apart"] == {"stock": [], "patched": []}


def test_replicas_are_known_by_name_under_every_wrapper(compare):
    found = compare("--safe", "--", "python", FORKED, "every_wrapper", 4)
    assert found["verdict"] == "same", found["reason"]
    apart = {(a["parameter"], a["step"], *a["ranks"]) for a in found["replicas_apart"]["stock"]}
    assert {entry for entry in apart if entry[1] <= 2} == {
        ("fsdp2.last.bias", 2, 1, 3),
        ("fsdp1.last.bias", 2, 1, 3),
        ("ddp.last.bias", 2, 0, 3),
        ("plain.last.bias", 2, 0, 3),
    }


def test_a_noisy_job_is_judged_against_its_own_noise(compare):
    found = compare("--fix", "ddp-two-forwards", "--", "python", FORKED, "noisy", 1)
    assert found["verdict"] == "same" and 0 < found["noise"] < 1e-3, found["first_difference"]


def test_a_job_that_does_not_repeat_itself_blames_no_fix(compare):
    found = compare("--fix", "ddp-two-forwards", "--", "python", FORKED, "unsteady", 1)
    assert (found["verdict"], found["culprits"], len(found["runs"])) == ("inconclusive", [], 3)
    assert "does not repeat itself" in found["reason"]
