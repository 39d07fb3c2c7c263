"""`check` on real ranks: each faulty job has its finding, and its healthy twin has none."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from devtools.jobs import pins

from ..installs import REPO, overlay
from ..jobs import sandboxes

JOBS = Path(__file__).with_name("jobs")
TRAPS = JOBS / "traps.py"


def job(name, ranks=2, *more):
    return "--", "python", TRAPS, name, ranks, *more


def line_with(text):
    lines = TRAPS.read_text().splitlines()
    return f"{TRAPS}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.fixture(scope="module")
def side_by_side(check):
    return check("--waive", "replicas-apart:rates.1", *job("side_by_side", 4))


def linear(prefix):
    return [f"{prefix}.weight", f"{prefix}.bias"]


def both_layers(name):
    return [*linear(f"{name}.0"), *linear(f"{name}.1")]


EVERY_RANK = [0, 1, 2, 3]
OBJECTS = [f"objects.{name}" for name in ("torch", "numpy", "legacy", "queue")]
# The kind, the parameters, their ranks, and words of the message or the advice.
EXPECTED = [
    ("replicas-apart", both_layers("seeds"), [0, 2], "Seed all replicas alike"),
    ("replicas-apart", both_layers("bypassed"), EVERY_RANK, "Call the wrapper"),
    ("replicas-apart", linear("static.0"), EVERY_RANK, "different gradients"),
    ("replicas-apart", linear("rates.0"), EVERY_RANK, "same learning rate"),
    ("replicas-apart", [f"statistics.1.running_{n}" for n in ("mean", "var")], EVERY_RANK, "Sync"),
    ("ties-broken", [f"{n}_ties.1.weight" for n in ("meta", "emptied", "unit")], EVERY_RANK, "Tie"),
    ("ties-broken", ["replaced_ties.0.weight", "restored_ties.1.weight"], EVERY_RANK, "Tie"),
    ("shards-alike", ["drawn.0.weight"], EVERY_RANK, "another seed"),
    ("not-updated", both_layers("early2"), EVERY_RANK, "Build the opt"),
    ("not-updated", ["early1.0.weight"], [0, 1], "Build the optimizer"),  # as FSDP1 cuts them
    ("not-updated", ["early1.0.bias"], [1], "Build the optimizer"),
    ("not-updated", ["early1.1.weight"], [2, 3], "Build the optimizer"),
    ("not-updated", ["early1.1.bias"], [3], "Build the optimizer"),
    ("not-updated", both_layers("held"), EVERY_RANK, "Turn gradient sync on"),
    ("not-updated", ["listed.scales.0", *linear("late.0")], EVERY_RANK, "no optimizer"),
    ("replicas-apart", linear("outside.0"), EVERY_RANK, "under no wrapper"),
    ("rank-state-lost", ["rng", *OBJECTS], EVERY_RANK, "Put the rank in the key"),
    ("keys-not-loaded", ["progress.best"], EVERY_RANK, "placeholder"),
]


def test_each_trap_is_found_and_nothing_else(side_by_side):
    found = {each["parameter"].split(" (")[0]: each for each in side_by_side["findings"]}
    assert sorted(found) == sorted(name for _, names, _, _ in EXPECTED for name in names)
    for kind, names, ranks, words in EXPECTED:
        for each in map(found.get, names):
            assert (each["kind"], each["ranks"]) == (kind, ranks), each
            assert words in each["message"] + each["advice"] and 1 <= each["step"] <= 2
    assert (found["bypassed.0.bias"]["step"], found["rates.0.bias"]["step"]) == (1, 2)
    assert found["static.0.bias"]["fix"] == "ddp-container-outputs"
    assert found["bypassed.0.bias"]["fix"] is None
    assert [each["parameter"] for each in side_by_side["waived"]] == linear("rates.1")


def test_what_never_gets_a_gradient_is_said_to_be_unseen(side_by_side):
    (text,) = (each for each in side_by_side["not_seen"] if each.startswith("a gradient for "))
    assert re.findall(r"cut_off[.\w]+", text) == sorted(linear("cut_off.0"))


def test_the_healthy_twins_have_no_finding(check):
    found = check(*job("side_by_side", 4, "healthy"))
    assert (found["findings"], found["code"]) == ([], 0)
    assert found["not_reached"] == ["evaluation"]
    assert [text.split(",")[0] for text in found["not_seen"]] == [
        "anything after step 3",
        "a resume",
        "races between streams",
    ]
    assert [(run["steps"], run["ranks"]) for run in found["runs"]] == [(3, EVERY_RANK)]
    assert sandboxes.why_none() or not (found["folder"] / "saved").exists()


@pytest.mark.parametrize("name", ["skipped_unit", "skipped_unit1"])
def test_a_rank_skips_a_unit(check, name):
    (finding,) = check(*job(name))["findings"]
    assert (finding["kind"], finding["step"], finding["ranks"]) == ("collectives-differ", 2, [0, 1])
    line = line_with("# the line of the units")
    calls = [(each["call"], each["unit"], each["line"]) for each in finding["calls"]]
    assert calls == [("all_gather", "vision", line), ("all_gather", "text", line)]


def test_ranks_use_different_experts_of_one_size(torch_python, tmp_path):
    options = ["--python", torch_python, *sandboxes.leave_to_write(), "--report", "report.md"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(tmp_path)}
    done = overlay("check", *options, *job("experts"), env=variables, cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.startswith("collectives-differ: "), done.stderr
    for rank in (0, 1):
        own = f"with the gradients of experts.{rank}.weight, experts.{rank}.bias"
        assert f"rank {rank}: reduce_scatter of 432 bytes for the root unit, {own}" in done.stdout
    assert f"torch-overlay apply --python {torch_python} fsdp2-unused-params\n" in done.stdout
    assert "## collectives-differ" in (tmp_path / "report.md").read_text()


def test_ranks_that_route_alike_have_no_finding(check):
    assert check(*job("routings", 2, "healthy"))["code"] == 0


def test_a_hang_under_ddp_ends_without_a_timeout(check):
    found = check(*job("skipped_backward"))
    (finding,) = found["findings"]
    assert (finding["step"], finding["calls"][0]["line"]) == (3, line_with("  loss.backward()"))
    assert "about to enter different collectives" in found["runs"][0]["error"]


def test_a_waived_parting_lets_the_job_go_on(check):
    found = check("--waive", "collectives-differ:experts", *job("experts"))
    assert (found["code"], found["runs"][0]["steps"], len(found["waived"])) == (0, 3, 1)


def test_uneven_inputs_under_join_are_said_to_be_unseen(check):
    found = check(*job("joined"))
    assert found["code"] == 0 and any("under Join" in text for text in found["not_seen"])


def test_a_compiled_job_keeps_its_whole_graph(check):
    found = check(*job("compiled"))
    assert (found["findings"], found["code"]) == ([], 0)
    (text,) = (each for each in found["not_seen"] if "synced before its use" in each)
    assert re.findall(r"(\w+)\.1\.running_", text) == ["root", "root"]


def test_a_resume_without_the_random_state(check):
    sandboxes.require()
    findings = check("--resume", *job("resuming"))["findings"]
    assert {(each["kind"], each["step"]) for each in findings} == {("resume-differs", 3)}
    assert all("random state" in each["advice"] for each in findings)


def test_an_exact_resume(check):
    sandboxes.require()
    found = check("--resume", *job("resuming", 2, "healthy"))
    assert (found["code"], found["runs"][0]["resumed_after"]) == (0, 2)


def test_a_race(check):
    (finding,) = check("--device", "sim", *job("racing"))["findings"]
    assert (finding["kind"], finding["step"]) == ("race", 2)
    assert line_with("model(x).sum().backward()") in finding["message"]
    assert line_with("batch().cuda() * 2") in finding["message"]


def test_a_stream_that_is_waited_for(check):
    found = check("--device", "sim", *job("racing", 2, "healthy"))
    assert found["code"] == 0 and found["simulated"]


def test_the_generators_healthy_jobs(check):
    """Some keep a statistic of each rank's own data in a buffer, and mean to."""
    seeds = [seed for seed, (stock, *_) in pins.read().items() if stock == "right"]
    command = ["python", JOBS / "generated.py", "in_turn", 2]
    found = check("--steps", 1000, "--waive", "replicas-apart:*.scale", "--", *command, *seeds)
    assert found["findings"] == [] and "it ended after" in found["incomplete"]
    assert found["runs"][0]["steps"] >= 2 * len(seeds)


def test_the_first_node_sees_the_others_part(torch_python, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "import torch, torch.distributed as d; d.init_process_group('gloo'); "
    script += "d.barrier() if d.get_rank() else d.broadcast(torch.ones(2), 1)"
    command = [sys.executable, "-m", "torch_overlay", "check", "--python", torch_python]
    command += [*sandboxes.leave_to_write(), "--nodes=2", "--", "python", "-c", script]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(REPO)}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    variables["TORCH_OVERLAY_CACHE"] = str(tmp_path / "cache")
    nodes = [
        subprocess.Popen(command, env=variables | {"RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    for node in nodes:
        output = node.communicate(timeout=200)[0]
        assert node.returncode == 1, output
        assert "rank 0: broadcast of 8 bytes" in output and "rank 1: barrier" in output
