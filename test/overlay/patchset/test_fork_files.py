"""A commit's test joins a file of the fork, and changes nothing that was there."""

import difflib

import pytest

from torch_overlay.patchset import catalog, fork_checks
from torch_overlay.patchset.fork_files import with_tests_of

ADDED = b"""import os
from torch import nn


@decorated
class TestNew:
    pass


if __name__ == "__main__":
    run_tests()
"""
THEIRS = b"""import torch.nn as nn


class TestOld:
    pass


if __name__ == "__main__":
    go()
"""


def removed(old, new):
    return [x for x in difflib.ndiff(*(t.decode().split("\n") for t in (old, new))) if x[0] == "-"]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_it_goes_above_the_main_block_with_the_imports_that_are_missing(ending):
    theirs = THEIRS.replace(b"\n", ending)
    joined = with_tests_of(ADDED, theirs)
    expected = THEIRS.replace(b"as nn\n", b"as nn\nimport os\n").replace(
        b"if __name__", b"@decorated\nclass TestNew:\n    pass\n\n\nif __name__"
    )
    assert joined == expected.replace(b"\n", ending)
    assert with_tests_of(ADDED, joined) == joined


def test_a_file_without_a_main_block_or_a_last_line_end():
    joined = with_tests_of(ADDED, b"X = 1")
    assert (
        joined
        == b"import os\nfrom torch import nn\nX = 1\n\n\n@decorated\nclass TestNew:\n    pass\n"
    )


@pytest.mark.parametrize(
    "theirs", [b"from flax import nn\n", b"class TestNew: ...\n", b"os = 1\n", b"def (\n"]
)
def test_a_name_with_another_meaning_is_left_alone(theirs):
    assert with_tests_of(ADDED, theirs) is None


def test_the_backports_use_upstreams_files():
    fixes = [fix for fix in catalog.load().fixes if fix.upstream and fix.upstream.test]
    assert len(fixes) == 4
    for fix in fixes:
        carried = fork_checks.carried(fix, 0, lambda path: THEIRS)
        assert list(carried) == [fix.upstream.test]
        assert not removed(THEIRS, carried[fix.upstream.test])
        compile(carried[fix.upstream.test], fix.name, "exec")
        taken = fork_checks.carried(fix, 0, {fix.upstream.test: b"nn = 1\n"}.get)
        assert fix.upstream.test not in taken and len(taken) == 1
