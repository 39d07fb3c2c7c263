"""What would go wrong on real GPUs, as far as a described machine and real processes show it."""

import os
from dataclasses import replace

import pytest

from torch_overlay.testing.devices import fork_safety
from torch_overlay.testing.devices.environment import Environment
from torch_overlay.verify import reports, suite_runner
from torch_overlay.verify.results import CaseResult, Report, Run

from ..installs import write_fix
from .project import Project
from .test_devices import DESKTOP, DGX, INSTINCT

RANKS = """
import os
import pytest
import torch
import torch.distributed as dist
from torch_overlay.testing import releases, twins
from torch_overlay.testing.devices import shared_gpu
from torch_overlay.testing.standins import gloo_probe

torch.set_float32_matmul_precision("high")

@pytest.mark.ranks(1)
def test_tf32(world):
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32
    assert "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE" not in os.environ

@pytest.mark.ranks(2)
def test_communicator(world):
    assert dist.group.WORLD._get_backend(world.device)._get_sequence_number_for_group() == 1

@pytest.mark.ranks(2)
def test_gather_in_a_group_with_two_backends(world):
    group = dist.new_group(backend="cpu:gloo,sim:simccl")
    waits = torch.sim.host_synchronizations()
    assert list(map(len, twins.gather_uneven(torch.ones(world.rank), group))) == [0, 1]
    assert torch.sim.host_synchronizations() == waits
    assert releases.collective_device() == world.device

@pytest.mark.ranks(2)
def test_the_gather_for_a_shared_gpu(world, monkeypatch):
    monkeypatch.setattr(shared_gpu, "_libraries", libraries := [])
    shared_gpu.gather_eagerly("PrivateUse1")
    whole = torch.arange(15.0, device=world.device).view(5, 3)
    for dim in (0, 1):
        shard = torch.distributed.tensor.distribute_tensor(whole, world.mesh, [releases.Shard(dim)])
        assert libraries and torch.equal(shard.full_tensor(), whole)

def test_gloo_is_asked(monkeypatch):
    assert gloo_probe.gaps() == set()
    real = dist.reduce_scatter_tensor  # As in a snapshot from before gloo could average.
    monkeypatch.setattr(dist, "reduce_scatter_tensor", lambda out, x, op: real(out, x))
    assert gloo_probe.gaps.__wrapped__() == {"gloo-average"}
"""


def test_what_a_rank_is_given(tmp_path, torch_python):
    project = Project(tmp_path, torch_python)
    project.write("test_ranks.py", RANKS)
    run = project.pytest("--device", "sim", TORCH_ALLOW_TF32_CUBLAS_OVERRIDE="1")
    assert run.code == 0 and "5 passed" in run.output, run.output


def test_a_file_that_starts_the_driver_is_named(tmp_path, torch_python):
    project, driver = Project(tmp_path, torch_python), tmp_path / "driver"
    imports = "from torch_overlay.testing.devices import fork_safety\n"
    project.write("conftest.py", f"{imports}fork_safety.DRIVER_FILES = [{str(driver)!r}]\n")
    project.write("test_a.py", f"{imports}def test_it():\n    print(fork_safety.explanation())\n")
    project.write("test_b.py", f"handle = open({str(driver)!r}, 'w')\n")
    project.write("test_c.py", "")
    run = project.finish(project.start("-m", "pytest", "-p", "torch_overlay.testing.plugin", "-s"))
    assert "has used the GPU while importing test_b.py" in run.output


def test_devices_are_counted_in_another_process(monkeypatch):
    count = fork_safety.counting_apart(os.getpid)
    first = count()
    assert first != os.getpid() and count() == first
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-41b3359c")
    assert count() not in (first, os.getpid())


def described(machine):
    return Environment("2.10.0", "", machine.build, machine, ()).as_json()


@pytest.mark.parametrize(
    ("machine", "backend"),
    [(DGX, "nccl"), (DESKTOP, "gloo"), (INSTINCT, "rccl"), (replace(DGX, nccl=False), "gloo")],
)
def test_the_header_names_the_backend_of_two_ranks(machine, backend):
    assert described(machine)["backend"] == backend


def test_a_report_counts_tests_by_their_backend():
    used = ["nccl", "gloo", "gloo", "", "gloo", "nccl"]
    after = Run({str(n): CaseResult("passed", backend=name) for n, name in enumerate(used)})
    report = Report("2.10.0", (), Run(environment=described(DESKTOP)), after, whole_suite=True)
    assert reports.facts(report)["devices"].endswith("over gloo (3 tests) and nccl (2 tests)")
    assert reports.json_extras(report)["environment"]["backends"] == {"gloo": 3, "nccl": 2}


@pytest.mark.parametrize(
    ("cores", "gpus", "width"),
    [(2, 0, 2), (64, 0, 4), (16, 1, 8), (64, 1, 8), (64, 8, 32), (1, 1, 1)],
)
def test_verify_runs_wide_enough_to_use_every_gpu(cores, gpus, width):
    assert suite_runner.default_width(cores, gpus) == width


def test_verify_takes_a_timeout(real_install, release_sources, tmp_path):

    toml = "[[proof]]\ntests = ['test_it.py::test_it']\nsymptom = 'symptom'\n"
    write_fix(tmp_path, "slow", release_sources("2.10"), {"torch/_a.py": "A = 1\n"}, toml)
    (tmp_path / "slow/test_it.py").write_text(
        "def test_it(pytestconfig):\n"
        "    assert pytestconfig.getoption('ranks_pool')\n"
        "    assert pytestconfig.getoption('ranks_timeout') == 500\n"
    )
    done = real_install.overlay("verify", "slow", "--patches", tmp_path, "--quick", "--timeout=500")
    assert done.returncode == 0 and "not-needed" in done.stdout, done.stdout
