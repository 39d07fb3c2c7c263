"""Sessions share their imports of torch, and yet each runs the code of its own view alone."""

import pytest

from torch_overlay.patchset import catalog
from torch_overlay.targets import interpreter
from torch_overlay.verify import suite_runner
from torch_overlay.verify.suite_runner import Job, Settings

# In the order in which a session imports them. Only the test imports the last.
EARLY, LATE, LAST = "torch/hub.py", "torch/distributed/fsdp/wrap.py", "torch/utils/mkldnn.py"
TEST = b"""
import importlib, os, subprocess, sys
import pytest
import torch

FILES = ("torch.hub", "torch.distributed.fsdp.wrap", "torch.utils.mkldnn")
ASK = "import sitecustomize as s; print(*sorted(s.read_view(s.VIEW)[1]))"

def test_marks():
    pytest.skip(" ".join(getattr(importlib.import_module(name), "MARK", "-") for name in FILES))

def test_importer():
    pytest.skip(str(torch._VF.IMPORTER))

def test_new_interpreter():
    pytest.skip(subprocess.check_output([sys.executable, "-c", ASK], text=True).strip())

def test_draw():
    pytest.skip(str(torch.rand(2)))
"""


@pytest.fixture(scope="module")
def torch(torch_python):
    return interpreter.find(str(torch_python))


def with_lines(torch, lines):
    return {path: torch.tree.read(path) + f"\n{line}\n".encode() for path, line in lines.items()}


def run(torch, views):
    with suite_runner.runner(torch, catalog.load(), Settings(device="cpu")) as runner:
        root = runner.lend_torch_tests({"test_it.py": TEST})
        return runner.run([Job("a view", view, ("test_it.py",), root=root) for view in views])


def said(runs, test):
    return [each.tests[f"test_it.py::test_{test}"].message for each in runs]


def test_each_session_has_its_own_view(torch):
    shared = {"torch/_VF.py": "import os\nsys.modules[__name__].IMPORTER = os.getpid()"}
    marks = [{LATE: "a"}, {LATE: "b"}, {}, {EARLY: "c", LATE: "a"}, {LATE: "a", LAST: "d"}]
    views = [
        with_lines(torch, shared | {path: f"MARK = {mark!r}" for path, mark in each.items()})
        for each in marks
    ]
    runs = run(torch, views)
    assert said(runs, "marks") == ["- a -", "- b -", "- - -", "c a -", "- a d"]
    assert said(runs, "new_interpreter") == [" ".join(sorted(view)) for view in views]
    assert len(set(said(runs, "importer"))) == 1
    assert len(set(said(runs, "draw"))) == len(views)


def test_a_view_that_does_not_import_stops_no_other(torch):
    broken = with_lines(torch, {LATE: "raise ValueError('broken')"})
    first, stock, again = run(torch, [broken, {}, broken])
    assert first.trouble == again.trouble == "ValueError: broken"
    assert (stock.trouble, said([stock], "marks")) == ("", ["- - -"])
