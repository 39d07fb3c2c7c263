"""`verify --torch-tests`."""

import json

from torch_overlay.targets.target import Layer
from torch_overlay.verify import torch_suite

from ..installs import DDP, FIRST
from .test_prove import add

THEIRS = """
import torch.nn.parallel.distributed as ddp
from helping import CASE


class TestTheirs(CASE):
    world_size = 2

    def test_fine(self):
        self.assertLess(self.rank, 2)

    def test_always_fails(self):
        self.fail()

    def test_minds_the_fix(self):
        self.assertFalse(hasattr(ddp, "FIRST_LOCAL_FIX"))
"""


def test_a_fix_that_breaks_one_of_their_tests_fails(real_install, release_sources, tmp_path):
    add(tmp_path / "fixes", release_sources("2.10"), "mine", {DDP: FIRST}, ["test_fault"])
    (tmp_path / "test_theirs.py").write_text(THEIRS)
    (tmp_path / "helping.py").write_text(
        "from torch.testing._internal.common_fsdp import FSDPTest as CASE\n"
    )
    options = ("--quick", "--json", "--patches", tmp_path / "fixes", "--torch-tests")
    done = real_install.overlay("verify", "mine", *options, tmp_path / "test_theirs.py")
    report = json.loads(done.stdout)
    (fix,), theirs = report["fixes"], report["torch_tests"]
    assert (done.returncode, fix["verdict"]) == (1, "failed") and "minds_the_fix" in fix["reason"]
    assert (theirs["before"]["passed"], theirs["after"]["passed"]) == (2, 1)
    assert list(theirs["worse"]) == ["test_theirs.py::TestTheirs::test_minds_the_fix"]


def test_a_path_without_tests_is_refused(real_install, tmp_path):
    done = real_install.overlay("verify", "ddp-dataclass", "--torch-tests", tmp_path / "absent.py")
    assert done.returncode == 2 and "is no test file" in done.stderr


def test_a_checkout_brings_its_tests_of_the_changed_files():
    files = {
        "test/distributed/test_c10d_gloo.py": b"import test_c10d_common\nimport os\n",
        "test/distributed/test_c10d_common.py": b"from beside import name\n",
        "test/distributed/beside.py": b"",
        "test/distributed/fsdp/test_fsdp_core.py": b"",
    }
    tests, lent = torch_suite.usual(Layer({}, [], [], list(files), files.get), [DDP])
    assert tests == [torch_suite.SHIPPED, *list(files)[:2]]
    assert lent.keys() == {*tests, "test/distributed/beside.py"}
