"""A slice of the generated jobs, and evidence that the generator can find a regression."""

import json
import subprocess

import pytest

from devtools.jobs import programs, specs

from .installs import REPO


def generate(python, *args):
    command = [REPO / "scripts/generate-jobs", "--python", python, "--json", *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


def test_jobs_are_seeded_and_are_python():
    jobs = [specs.draw(seed) for seed in range(300)]
    assert jobs == [specs.draw(seed) for seed in range(300)] and len(set(jobs)) > 290
    for job in jobs:
        assert specs.valid(job) == job
        compile(programs.source(job), "job.py", "exec")


def test_no_fix_breaks_a_job(torch_python):
    code, report = generate(torch_python, "--jobs", "100")
    assert (code, report["findings"]) == (0, [])
    counts = report["counts"]
    assert 50 < counts["stock: right"] < counts["safe: right"] < counts["all: right"]


@pytest.mark.slow
def test_no_fix_breaks_a_job_on_the_simulated_accelerator(torch_python):
    code, report = generate(torch_python, "--jobs", "30", "--seed", "150", "--device", "sim")
    assert (code, report["findings"], report["device"]) == (0, [], "sim")
    assert report["counts"]["stock: right"] > 10


@pytest.mark.slow
def test_it_finds_the_faults_of_the_first_release(torch_python, first_release, tmp_path):
    options = ("--patches-at", "3ff5683", "--jobs", "170", "--shrink", "1")
    code, report = generate(torch_python, *options)
    found = {each["kind"]: each for each in report["findings"]}
    assert code == 1 and found.keys() >= {"value", "identity", "memory", "collectives", "silent"}
    assert "blocks=1" in found["memory"]["job"], "it was not shrunk"

    (tmp_path / "job.py").write_text(found["memory"]["script"])
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [torch_python, *launch, tmp_path / "job.py"], capture_output=True, env=variables
    )
    assert done.returncode == 0 and done.stdout.count(b"'unsharded'") == 4, done.stderr
