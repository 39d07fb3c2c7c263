"""A verdict rests on what was seen. These jobs run on torch 1.12, which starts soonest."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from devtools import envs

from ..installs import REPO, overlay, write_fix
from ..jobs import sandboxes

JOBS = Path(__file__).parent / "jobs"
SINGLE = JOBS / "single.py"


@pytest.fixture
def factor(tmp_path):
    write_fix(tmp_path / "own", "factor", {}, {"torch/_factor.py": "def factor():\n    return 2\n"})
    return "--patches", tmp_path / "own", "--fix", "factor"


@pytest.fixture
def single(compare, factor):
    def call(job, *options):
        command = ["python", SINGLE, job]
        return compare(*factor, *options, "--", *command, python=envs.ensure("1.12.1"))

    return call


def test_a_generator_that_steps_late_is_waited_for(single):
    found = single("gan")
    assert (found["verdict"], found["culprits"]) == ("changed", ["factor"])
    where = found["first_difference"]
    assert (where["step"], where["parameter"]) == (5, "0.weight (model 2)")


def test_an_optimizer_that_stays_idle_is_named(single):
    found = single("gan", "--step-limit", 4)
    assert (found["verdict"], found["exercised"]) == ("inconclusive", [])
    assert "Adam of 0.bias (model 2) and 3 more" in found["reason"]
    assert found["not_reached"][-1].startswith("optimizer Adam")


@pytest.mark.parametrize("how", ["zeros", "none"])
def test_an_optimizer_that_steps_without_gradients_is_waited_for(compare, factor, how):
    command, python = ["--", "python", SINGLE, "late_loss", how], envs.ensure("1.12.1")
    found = compare(*factor, "--step-limit", 5, *command, python=python)
    assert found["verdict"] == "inconclusive"
    assert "AdamW of 0.bias (model 2) and 3 more, which steps without" in found["reason"]
    if how == "zeros":
        found = compare(*factor, *command, python=python)
        assert (found["verdict"], found["first_difference"]["step"]) == ("changed", 6)


def test_an_optimizer_does_not_vouch_for_another_like_it(single):
    found = single("two_alike", "--step-limit", 5)
    assert found["verdict"] == "inconclusive" and "3 more (number 2)" in found["reason"]


def test_an_optimizer_that_one_rank_trains_is_not_idle(single):
    assert single("one_rank_gets_zeros", "--step-limit", 5)["verdict"] == "same"


def test_a_rank_with_no_part_of_an_idle_optimizer_does_not_vouch_for_it(single):
    found = single("one_rank_holds_nothing", "--step-limit", 5)
    assert found["verdict"] == "inconclusive" and "Adam of" in found["reason"]


def test_the_optimizer_of_a_rank_that_takes_no_step_is_named(single):
    found = single("one_rank_never_steps")
    assert found["verdict"] == "inconclusive" and found["reason"].endswith("raise --steps")
    assert found["not_reached"][3:] == ["optimizer SGD of rank 1, which took no step"]


def test_a_crash_of_a_rank_without_an_optimizer_fails_the_run(compare, factor):
    command = ["python", SINGLE, "one_rank_serves"]
    found = compare(*factor, "--", *command, python=envs.ensure("1.12.1"))
    assert (found["verdict"], found["culprits"]) == ("mended", ["factor"])
    assert found["runs"][0]["error"] == "AssertionError: it cannot serve"


def test_a_run_that_torchrun_restarts_has_failed(compare, factor):
    command = ["python", "-m", "torch.distributed.run", "--max_restarts=3"]
    command += ["--monitor_interval=0.1", "--master_addr=127.0.0.1", "--master_port=0"]
    found = compare(*factor, "--", *command, SINGLE, "restarts", python=envs.ensure("1.12.1"))
    assert (found["verdict"], found["culprits"]) == ("mended", ["factor"])
    assert found["runs"][0]["error"] == "AssertionError: it fails once"


def test_ranks_with_uneven_epochs_get_across_a_save(single):
    sandboxes.require()
    found = single("uneven_epochs", "--resume", "--timeout", 30)
    assert found["verdict"] == "same" and "different numbers of steps" in json.dumps(found)


def test_a_save_on_another_thread_is_not_taken_for_a_broken_resume(single):
    sandboxes.require()
    found = single("saves_on_a_thread", "--resume")
    assert found["verdict"] == "same" and "saves on another thread" in json.dumps(found)


def test_a_crash_between_the_last_steps_of_two_optimizers(single):
    found = single("crash_between_optimizers")
    assert [run["error"] for run in found["runs"]] == ["ValueError: in the last step"] * 2


def test_what_only_looks_like_a_load_or_an_evaluation(single):
    assert single("frozen_teacher")["not_reached"] == ["save", "load", "evaluation"]


def test_a_late_optimizer_of_weights_that_another_trains(single):
    found = single("shared_weights")
    assert (found["verdict"], found["first_difference"]["step"]) == ("changed", 5)
    found = single("shared_weights", "--step-limit", 4)
    assert found["verdict"] == "inconclusive" and "RMSprop of 0.bias and 1 more" in found["reason"]


def test_a_wrapper_whose_optimizer_steps_is_not_idle(single):
    found = single("wrapped_optimizer")
    assert (found["verdict"], found["runs"][0]["steps"]) == ("same", 3)


def test_an_optimizer_in_the_closure_of_another(single):
    found = single("in_a_closure")
    assert (found["verdict"], found["culprits"]) == ("changed", ["factor"])
    assert (found["first_difference"]["step"], found["runs"][0]["steps"]) == (1, 3)


@pytest.mark.parametrize("start", ["export PYTHONPATH=$PWD;", 'env -i PATH="$PATH"'])
def test_a_script_that_replaces_the_variables(compare, factor, tmp_path, start):
    sandboxes.require()
    command, python = ["sh", "-c", f'{start} python "$0" buffers', SINGLE], envs.ensure("1.12.1")
    found = compare(*factor, "--keep", tmp_path / "kept", "--", *command, python=python)
    assert (found["verdict"], found["culprits"]) == ("changed", ["factor"])
    assert not [*tmp_path.rglob("*.pth"), *Path(python).parents[1].glob("lib/*/*/00-torch*")]


def test_a_python_without_the_recorder_is_stopped(factor, tmp_path):
    script = 'PYTHONPATH=$PWD python -c \'import torch, time; time.sleep(20); open("end", "w")\''
    options = ["--python", envs.ensure("1.12.1"), *factor, "--in-place"]
    done = overlay("compare", *options, "--", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 2 and "without the recorder" in done.stderr
    assert "run 2" not in done.stderr and not (tmp_path / "end").exists()


@pytest.mark.parametrize(
    ("how", "verdict", "words"),
    [
        ("killed", "inconclusive", "as it resumes: it was killed"),
        ("always killed", "inconclusive", "as it resumes: it was killed"),
        ("ends", "inconclusive", "the resumed job ended after step 3"),
        ("always ends", "same", "equal to the bit"),
    ],
)
def test_a_short_resume_behind_a_pipe(compare, factor, how, verdict, words):
    sandboxes.require()
    command = ["sh", "-c", 'python "$0" cut_short "$1" 2>&1 | cat', SINGLE, how]
    found = compare(*factor, "--resume", "--", *command, python=envs.ensure("1.12.1"))
    assert found["verdict"] == verdict and words in json.dumps(found)


def test_a_buffer_alone_differs(single):
    found = single("buffers")
    assert (found["verdict"], found["exercised"]) == ("changed", ["factor"])
    where = found["first_difference"]
    assert (where["kind"], where["parameter"]) == ("buffer", "1.running_mean")


def test_a_buffer_of_an_untrained_model_differs(compare, factor):
    command = ["python", SINGLE, "bystanders", "differ"]
    found = compare(*factor, "--", *command, python=envs.ensure("1.12.1"))
    assert (found["verdict"], found["culprits"]) == ("changed", ["factor"])
    assert found["first_difference"]["parameter"] == "running_var (other model: InstanceNorm1d)"


def test_twins_a_timer_and_a_snapshot_change_nothing(compare, factor):
    command = ["python", SINGLE, "bystanders", "agree"]
    found = compare(*factor, "--", *command, python=envs.ensure("1.12.1"))
    assert (found["verdict"], [run["steps"] for run in found["runs"]]) == ("same", [3, 3])


def test_a_crash_behind_a_pipe(compare, factor):
    command = ["sh", "-c", 'python "$0" crash 2>&1 | tee /dev/null', SINGLE]
    found = compare(*factor, "--", *command, python=envs.ensure("1.12.1"))
    assert found["verdict"] == "inconclusive"
    assert [run["error"] for run in found["runs"]] == ["ValueError: in step 2"] * 2


@pytest.mark.parametrize("job", ["new_optimizers", "new_models"])
def test_a_job_that_keeps_making_optimizers_ends(single, job):
    found = single(job)
    assert (found["verdict"], [run["steps"] for run in found["runs"]]) == ("same", [3, 3])


def test_a_demand_for_fixes_mends_nothing(compare, factor):
    found = compare(*factor, "--", "python", SINGLE, "demanding", factor[1])
    assert (found["verdict"], found["not_reached"]) == ("same", [])
    assert found["not_compared"] == ["save", "evaluation"]


def test_a_resume_alone_differs(single, tmp_path):
    sandboxes.require()
    found = single("resuming", "--resume")
    assert (found["verdict"], found["culprits"]) == ("changed", ["factor"])
    assert (found["runs"][0]["resumed_after"], found["first_difference"]["step"]) == (5, 6)
    gaps = found["resumed_against_never_stopped"]
    assert gaps["stock"] is None and gaps["patched"]["step"] == 6
    assert not (tmp_path / "latest.pt").exists()


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("forgetful", "began afresh"),
        ("reseeded", "began afresh"),
        ("new_optimizers", "saved no checkpoint"),
    ],
)
def test_no_resume_is_no_evidence(single, job, words):
    sandboxes.require()
    found = single(job, "--resume", "--step-limit", 8)
    assert found["verdict"] == "inconclusive" and words in found["reason"]


def test_a_resume_with_nothing_to_match_is_not_called_exact(single):
    sandboxes.require()
    found = single("chained", "--resume")
    assert (found["verdict"], found["resumed_against_never_stopped"]) == ("same", None)
    for side in ("stock", "patched"):
        assert "saves only at its last step, 4" in found["resumes_not_judged"][side]


def across_a_save(compare, factor, *job):
    sandboxes.require()
    return compare(*factor, "--resume", "--", "python", SINGLE, *job, python=envs.ensure("1.12.1"))


def test_a_finished_job_that_takes_no_more_steps_has_not_failed(compare, factor):
    found = across_a_save(compare, factor, "seven_steps", 7)
    assert found["verdict"] == "inconclusive" and "only at its last step, 7" in found["reason"]
    assert [run["result"] for run in found["runs"]] == ["ran", "ran"]


def test_optimizers_that_are_unpickled(compare, factor):
    found = across_a_save(compare, factor, "pickled")
    assert (found["verdict"], found["runs"][0]["steps"]) == ("same", 5), found["reason"]
    assert found["resumed_against_never_stopped"] == {"stock": None, "patched": None}


def test_a_save_through_a_file_object_near_the_end(compare, factor):
    found = across_a_save(compare, factor, "seven_steps", 5)
    assert (found["verdict"], found["runs"][0]["steps"]) == ("same", 7)
    assert found["resumed_against_never_stopped"] == {"stock": None, "patched": None}


@pytest.mark.parametrize("how", ["zeros", "a batch"])
def test_a_logged_error_and_a_step_before_the_load_spoil_no_resume(compare, factor, how):
    found = across_a_save(compare, factor, "warming_up", how)
    assert (found["verdict"], found["runs"][0]["steps"]) == ("same", 7), found["reason"]
    assert found["resumed_against_never_stopped"] == {"stock": None, "patched": None}


@pytest.mark.parametrize("how", ["uncaught", "logged"])
def test_a_crash_after_the_save_behind_a_pipe(compare, factor, how):
    sandboxes.require()
    command = ["sh", "-c", 'python "$0" crash_after_the_save "$1" 2>&1 | cat', SINGLE, how]
    found = compare(*factor, "--resume", "--", *command, python=envs.ensure("1.12.1"))
    assert [run["error"] for run in found["runs"]] == ["ValueError: after the save"] * 2


def test_steps_that_wind_a_schedule_forward_do_not_count(single):
    found = single("wound_forward", "--timeout", 60)
    assert found["verdict"] == "same", found["reason"]
    assert [(run["steps"], run["ranks"]) for run in found["runs"]] == [(3, [0, 1])] * 2


def test_steps_that_a_fused_optimizer_skips_do_not_count(compare, factor):
    found = compare(*factor, "--", "python", SINGLE, "overflowing")
    assert (found["verdict"], found["runs"][0]["steps"]) == ("same", 3), found["reason"]


@pytest.mark.parametrize("period", [1, 7])
def test_ranks_that_run_ahead_of_the_first_save_with_trained_weights(compare, factor, period):
    found = across_a_save(compare, factor, "slow_saver", period)
    assert (found["verdict"], found["runs"][0]["resumed_after"]) == ("same", 4), found["reason"]
    assert found["resumed_against_never_stopped"] == {"stock": None, "patched": None}


def test_a_whole_graph_that_sets_a_mode(compare, factor):
    found = compare(*factor, "--", "python", SINGLE, "compiled_whole")
    assert found["verdict"] == "same", found["runs"][0]["error"]


def test_a_mended_job_that_never_reads_its_save(compare, factor):
    found = across_a_save(compare, factor, "needy_and", "reseeded")
    assert (found["verdict"], found["culprits"]) == ("inconclusive", ["factor"])
    assert "runs on patched torch, but the job began afresh" in found["reason"]
    assert found["not_compared"] == ["save", "load"]


def test_a_save_in_bfloat16_counts_as_loaded(single):
    sandboxes.require()
    found = single("rounded_save", "--resume")
    assert found["verdict"] == "same" and found["resumed_against_never_stopped"]["stock"]


def test_an_earlier_patch_of_ours_breaks_the_resume_of_trainer(compare, last_release):
    sandboxes.require()
    names = ["dcp-frozen-optimizer-state", "fsdp2-dataclass"]
    options = ["--patches", last_release / "patches", *(f"--fix={name}" for name in names)]
    command = ["python", JOBS / "frameworks.py", "trainer_fsdp2"]
    found = compare(*options, "--resume", "--device", "sim", "--", *command)
    assert (found["verdict"], found["culprits"]) == ("broken", names[:1]), found["progress"]
    assert found["runs"][1]["error"].startswith("as it resumes: TypeError")


STORE = """
import fsspec, sys
from fsspec.implementations.memory import MemoryFileSystem

class Bucket(MemoryFileSystem):
    protocol = "bucket"
    _strip_protocol = staticmethod(lambda path: path.removeprefix("bucket://"))

fsspec.register_implementation("bucket", Bucket)
fsspec.filesystem("memory").pipe("/old", b"read")
fsspec.filesystem("file").pipe("local", b"")
with fsspec.open("bucket:///old") as file:
    print(file.read(), flush=True)
try:
    exec(sys.argv[1])
finally:
    print("went on", flush=True)
"""


@pytest.mark.parametrize(
    "change", ["fsspec.open('bucket:///old', 'wb').open()", "Bucket().rm('x')"]
)
def test_an_object_store_is_read_and_not_changed(torch_python, factor, tmp_path, change):
    sandboxes.require()
    options = ["--python", torch_python, *factor, "--logs", tmp_path]
    command = ["sh", "-c", 'PYTHONPATH=$PWD python -c "$@"', "-", STORE, change]
    done = overlay("compare", *options, "--", *command, cwd=tmp_path)
    assert done.returncode == 2 and "bucket://" in done.stderr and "--in-place" in done.stderr
    assert (tmp_path / "run-1.log").read_text() == "b'read'\n"


def test_nodes_stay_in_step_when_one_crashes(factor, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [sys.executable, "-m", "torch_overlay", "compare", "--python", envs.ensure("1.12.1")]
    command += [*factor, *sandboxes.leave_to_write(), "--json", "--nodes=2"]
    command += ["--report", tmp_path / "report.md", "--logs", tmp_path / "logs"]
    command += ["--", "python", SINGLE, "one_node_crashes", port]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(REPO)}
    variables["TORCH_OVERLAY_CACHE"] = str(tmp_path / "cache")
    nodes = [
        subprocess.Popen(command, env=variables | {"RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    for found in [json.loads(node.communicate(timeout=900)[0]) for node in nodes]:
        assert (found["verdict"], found["culprits"]) == ("mended", ["factor"])
        assert found["runs"][0]["error"] == "ValueError: on the second node"
    assert sorted(path.name for path in tmp_path.glob("*.md")) == ["report.md", "report.node1.md"]
    assert (tmp_path / "logs/run-1.node1.log").exists()
    assert list((tmp_path / "cache").iterdir()) == []


def test_each_of_torchruns_nodes_judges_all_ranks(factor):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch_overlay", "compare", "--python", envs.ensure("1.12.1")]
    command += [*factor, *sandboxes.leave_to_write(), "--json", "--", "torchrun", "--nnodes=2"]
    command += ["--monitor_interval=0.1", "--master_addr=127.0.0.1", f"--master_port={port}"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(REPO)}
    nodes = [
        subprocess.Popen(
            [*command, f"--node_rank={node}", SINGLE, "all_nodes_crash"],
            env=variables,
            stdout=subprocess.PIPE,
        )
        for node in range(2)
    ]
    for found in [json.loads(node.communicate(timeout=900)[0]) for node in nodes]:
        assert (found["verdict"], found["culprits"]) == ("mended", ["factor"])
        assert {tuple(run["ranks"]) for run in found["runs"]} == {(0, 1)}


@pytest.mark.parametrize(("job", "verdict"), [("needy", "mended"), ("allergic", "broken")])
def test_a_failure_without_an_error_takes_six_runs(single, job, verdict):
    found = single(job)
    assert (found["verdict"], found["culprits"], len(found["runs"])) == (verdict, ["factor"], 6)
