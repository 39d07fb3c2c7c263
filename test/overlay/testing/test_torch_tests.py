"""PyTorch's base classes on our ranks."""

import pytest

from .project import Project


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_each_base_class(tmp_path, torch_python, device):
    project = Project(tmp_path, torch_python, "torch_style", "own_processes")
    run = project.pytest("--torch-tests", "--device", device)
    outcomes = {
        name.split("::")[-1]: test["outcome"] for name, test in run.results["tests"].items()
    }
    by_name = {"test_fails": "failed", "test_skips": "skipped", "test_xfail": "xfailed"}
    assert outcomes == {name: by_name.get(name[:10], "passed") for name in outcomes}, run.output
    assert len(outcomes) == 25
    assert {f"test_second_{device}", f"test_marked_for_cuda_{device}_float16"} <= set(outcomes)
    assert "only for kinds of device that this run lacks" in run["test_skips_aloud"][1]
    assert "the real assertion" in run["test_fails_on_one_rank"][1]
    report = run.report("TestSpawning.test_fails_on_one_rank")
    assert "[rank 1 of 2 failed first]" in report and "self.assertEqual(self.rank, 0" in report
    assert "assert 1 == 0" in run["test_fails_first"][1]
    assert "small world size" in run["test_skips_by_exit_code"][1]
    assert list(project.temporary.glob("tmp*")) == []


def test_a_skip_code_under_our_mark_is_a_skip(tmp_path, torch_python):
    run = Project(tmp_path, torch_python, "torch_style").pytest("-k", "test_marked")
    assert run["test_marked"] == ("skipped", "Need at least 2 CUDA devices")
