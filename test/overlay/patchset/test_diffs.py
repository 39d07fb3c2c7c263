import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from torch_overlay.patchset import diffs, patch_parser
from torch_overlay.patchset.mailbox import format_patch
from torch_overlay.patchset.patch_parser import DamagedDiff
from torch_overlay.planning import file_patcher
from torch_overlay.planning.file_patcher import Misfit


def parse(text):
    (commit,) = patch_parser.parse(text)
    return commit.diffs


def apply(diff, content):
    return file_patcher.apply(diff, content).content


PATH = "torch/é module.py"
OLD = b"".join(b"line %d\n" % n for n in range(30))
NEW = OLD.replace(b"line 5\n", b"five\n").replace(b"line 20\n", b"line 20\nmore\n")
PATCH = format_patch("Subject", {PATH: OLD}, {PATH: NEW})
(DIFF,) = parse(PATCH)

# Few distinct lines, so that hunks often fit in several places; some look like patch syntax.
LINES = st.sampled_from([b"a\n", b"b\n", b"\n", b"-- \n", b"--- x\n", b"@@ y\n", b"\x0c\n"])
FILES = st.builds(
    lambda lines, end: b"".join(lines) + end,
    st.lists(LINES, min_size=1, max_size=30),
    st.sampled_from([b"", b"no newline"]),
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(old=FILES | st.none(), new=FILES | st.none())
def test_a_written_patch_goes_on_and_comes_off(old, new):
    assume(old != new)
    (diff,) = parse(format_patch("Subject", {PATH: old}, {PATH: new}))
    assert apply(diff, old) == new
    assert apply(diff.reversed, new) == old


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(old=FILES, new=FILES)
def test_git_agrees_in_both_directions(tmp_path_factory, old, new):
    assume(old != new)
    repo = tmp_path_factory.mktemp("repo")
    (repo / "torch").mkdir()
    (repo / PATH).write_bytes(old)

    def git(*args, stdin=b""):
        return subprocess.run(
            ["git", *args], cwd=repo, input=stdin, capture_output=True, check=True
        )

    git("init")
    git("add", ".")
    git("apply", stdin=format_patch("Subject", {PATH: old}, {PATH: new}))
    assert (repo / PATH).read_bytes() == new
    (diff,) = parse(git("diff", "-U100").stdout)
    assert apply(diff, old) == new


def test_hunks_fit_at_any_offset():
    assert apply(DIFF, b"x\n" * 500 + OLD) == b"x\n" * 500 + NEW


def test_there_is_no_fuzz():
    with pytest.raises(Misfit, match="hunk 2 does not match near line 19"):
        apply(DIFF, OLD.replace(b"line 23\n", b"line 23b\n"))


def test_a_hunk_that_fits_twice_is_refused():
    with pytest.raises(Misfit, match="hunk 1 fits in 2 places"):
        apply(DIFF, OLD + OLD)


def test_a_hunk_starts_at_the_start_of_a_line():
    with pytest.raises(Misfit):
        apply(DIFF, OLD.replace(b"line 2\n", b"a line 2\n"))


def test_crlf_and_a_bom_are_kept():
    def windows(text):
        return b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")

    assert apply(DIFF, windows(OLD)) == windows(NEW)


def test_a_patch_cut_off_at_any_line_is_damaged():
    lines = diffs.split_lines(PATCH)
    for length in range(len(lines)):
        with pytest.raises(DamagedDiff):
            parse(b"".join(lines[:length]))


@pytest.mark.parametrize(
    "path", ["setup.py", "torch/../sitecustomize.py", "/torch/a.py", "torchvision/a.py", "torch"]
)
def test_paths_outside_torch_are_refused(path):
    with pytest.raises(DamagedDiff, match="outside the torch package"):
        parse(format_patch("Subject", {path: None}, {path: b"x\n"}))


def test_symbolic_links_are_refused():
    patch = format_patch("Subject", {PATH: None}, {PATH: b"elsewhere"})
    with pytest.raises(DamagedDiff, match="text diff"):
        parse(patch.replace(b"100644", b"120000"))
