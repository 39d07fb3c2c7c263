"""Which tests a change adds or alters."""

import pytest

from torch_overlay.branches.pick import altered

SOURCE = """
WIDTH = 4

class Model(nn.Module):
    def forward(self, x):
        return x + 1

class Shared:
    def test_mixed_in(self):
        assert WIDTH

class TestA(FSDPTest):
    def _check(self):
        Model()(2)

    def test_a(self):
        self.run_subtests({}, self._check)

    def test_a_more(self):
        assert 3
"""


@pytest.mark.parametrize(
    ("old", "new", "chosen"),
    [
        ("assert 3", "assert 3  # a comment", []),
        ("assert 3", "assert 33", [("TestA*", "test_a_more")]),
        ("(2)", "(22)", [("TestA*", "test_a")]),
        ("x + 1", "x + 11", [("TestA*", "test_a")]),
        ("= 4", "= 44", [("*", "test_mixed_in")]),
        ("WIDTH = 4", "WIDTH = 4\ndef test_new(): ...", [("", "test_new")]),
        ("    def test_a(", "    @skip\n    def test_a(", [("TestA*", "test_a")]),
    ],
)
def test_selection(old, new, chosen):
    found = altered.selection(SOURCE.encode(), SOURCE.replace(old, new).encode())
    assert list(found.chosen) == chosen


def test_a_parameter_is_told_from_a_longer_name():
    found = altered.selection(SOURCE.encode(), SOURCE.replace("(2)", "(22)").encode())
    assert found.has("t.py::TestACPU::test_a_size_3_cpu")
    assert not found.has("t.py::TestA::test_a_more_cpu")
