"""`run --device sim` and `compare --device sim`, on scripts that were written for CUDA."""

import json
import re
from pathlib import Path

import pytest

from ..installs import DDP, FIRST, REPO, overlay, write_fix
from ..jobs.sandboxes import leave_to_write

JOBS = Path(__file__).with_name("cuda_jobs")
EXAMPLE = REPO / "examples/cuda_prefetch.py"
GUIDE = REPO / "docs/guide/cuda-script-on-a-laptop.md"
TORCHRUN = ["torchrun", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
TORCHRUN += ["--local-addr=127.0.0.1"]


@pytest.fixture
def simulated(torch_python, tmp_path):
    """Neither the job's interpreter nor its PYTHONPATH has this package."""

    def call(command, *args, **variables):
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""}
        options = ("--python", torch_python, "--device", "sim")
        return overlay(command, *options, *args, env=variables, cwd=REPO, timeout=900)

    return call


@pytest.fixture
def mended(tmp_path):
    """The example, with the lines that the guide adds to it."""
    lines = re.search(r"```diff\n(.*?)```", GUIDE.read_text(), re.S)[1].splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if line[0] != "+")
    after = "".join(line[1:] for line in lines)
    assert before in EXAMPLE.read_text()
    script = tmp_path / "mended.py"
    script.write_text(EXAMPLE.read_text().replace(before, after))
    return script


def line_of(text, path):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def test_what_a_script_sees(simulated, tmp_path):
    script = tmp_path / "test_script.py"
    script.write_text((JOBS / "one_process.py").read_text())
    done = simulated("run", "--devices", 3, "--stock", "--", "python", "-m", "pytest", script)
    count = script.read_text().count("\ndef test_")
    assert done.returncode == 0 and f" {count} passed" in done.stdout, done.stdout + done.stderr
    assert "simulated" in done.stderr and "with no fix" in done.stderr


def test_a_race_ends_the_job_and_names_both_sides(simulated):
    done = simulated("run", "--", *TORCHRUN, EXAMPLE)
    assert done.returncode == 1 and "step 1" not in done.stdout
    report = done.stderr.partition("is stopped by a race on the simulated device")[2]
    assert re.search(r"a read by aten::addmm on stream 0 \(the default stream\) of cuda:", report)
    assert re.search(r"a write by aten::copy_ on stream [1-9]\d* of cuda:", report)
    for text in ("batch.cuda(", "model(batch)"):
        assert f"cuda_prefetch.py:{line_of(text, EXAMPLE)}" in report


def test_the_guide_mends_it(simulated, mended):
    done = simulated("run", "--", *TORCHRUN, mended)
    assert done.returncode == 0, done.stderr
    steps = re.findall(r"step \d on .*\n", done.stdout)
    assert len(steps) == 4 and "".join(steps) in GUIDE.read_text()


def test_the_wait_alone_leaves_another_race(simulated, mended):
    mended.write_text(re.sub(r".*record_stream.*\n", "", mended.read_text()))
    done = simulated("run", "--stock", "--", *TORCHRUN, mended)
    assert done.returncode == 1 and "Call record_stream" in done.stderr


def test_a_race_cannot_be_caught(simulated):
    done = simulated("run", "--stock", "--", "python", JOBS / "swallowed_race.py")
    assert (done.returncode, done.stdout) == (1, "started\n")
    assert "the job is stopped by a race" in done.stderr


def test_spawned_ranks(simulated, tmp_path):
    done = simulated("run", "--devices", 2, "--", "python", JOBS / "spawned.py", tmp_path / "store")
    assert done.returncode == 0 and "nccl nccl cuda:0 cuda:1\n" in done.stdout, done.stderr


def test_compare(simulated, mended, tmp_path):
    report = tmp_path / "report.md"
    done = simulated(
        "compare", *leave_to_write(), "--json", "--report", report, "--", *TORCHRUN, mended
    )
    found = json.loads(done.stdout)
    assert (found["verdict"], found["simulated"]) == ("same", True), done.stdout
    assert [(run["steps"], run["ranks"]) for run in found["runs"][:2]] == [(3, [0, 1])] * 2
    assert "simulated" in report.read_text()


def test_without_a_compiler_nothing_runs(simulated, tmp_path):
    variables = {"CXX": "no-such-compiler", "TORCH_OVERLAY_CACHE": str(tmp_path)}
    done = simulated("run", "--stock", "--", "echo", "ran", **variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--device sim: the simulated device needs a C++ compiler" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--devices", 2], "Add --device sim"),
        (["--device", "sim", "--devices", 128], "at most 127"),
        (["--stock", "--all"], "--stock runs the installed torch with no fix"),
    ],
)
def test_options_that_make_no_sense(install, options, message):
    assert message in install.refuse("run", *options, "--", "true", code=2)


def test_stock_leaves_out_what_is_applied(install, tmp_path, release_sources):
    write_fix(tmp_path / "own", "first", release_sources("2.10"), {DDP: FIRST})
    install.succeed("apply", "--patches", tmp_path / "own", "first")
    show = ("sh", "-c", f'cat "${{PYTHONPATH%%:*}}/files/{DDP}"')
    done = install.succeed("run", "--patches", tmp_path / "own", "--stock", "--", *show)
    assert done.stdout == (release_sources("2.10") / DDP).read_text()
    assert done.stdout != (install.site / DDP).read_text()
