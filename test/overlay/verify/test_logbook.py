"""Which results of an earlier call stand, and which tests must run again."""

from dataclasses import replace

from torch_overlay.verify.logbook import Logbook
from torch_overlay.verify.results import CaseResult, Run
from torch_overlay.verify.suite_runner import Job

PASSED = CaseResult("passed")
JOB = Job("with it", {"torch/a.py": b"new"}, ("t.py",), passes={"t.py::proof": 2})
RUN = Run({"t.py::proof[once]": PASSED, "t.py::proof[twice]": replace(PASSED, repeats=(PASSED,))})


def reopened(path, identity="same"):
    Logbook(path, "same", "1").note(JOB, RUN, is_finished=False)
    return Logbook(path, identity, "2")


def test_a_proof_is_done_only_once_it_has_been_repeated(tmp_path):
    logbook = reopened(tmp_path / "log")
    assert (logbook.recall(JOB), logbook.hash_seed) == (RUN, "1")
    assert not logbook.has_finished(JOB)
    assert logbook.rest_of(JOB).spared == {"t.py::proof[twice]"}


def test_results_hold_only_for_their_view_and_identity(tmp_path):
    other_view = replace(JOB, changes={"torch/a.py": b"newer"})
    assert reopened(tmp_path / "a").recall(other_view).tests == {}
    assert reopened(tmp_path / "b", "another build").recall(JOB).tests == {}


def test_a_job_that_repeats_on_purpose_runs_in_full(tmp_path):
    assert reopened(tmp_path / "log").rest_of(replace(JOB, is_repeated=True)).spared == set()
