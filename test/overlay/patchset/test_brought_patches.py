"""Patches as people bring them, made by the real git and diff."""

import shutil
import subprocess

import pytest

from torch_overlay.patchset import catalog

from ..installs import DDP, FIRST, SECOND, UTILS, fingerprint, write_fix
from ..repos import BRANCH, KNOBS, Repo, line

EMPTY = "torch/_local/__init__.py"


@pytest.fixture
def work(install, surroundings, tmp_path):
    """Two commits on top of the install's file. The second adds an empty module."""
    made = Repo(tmp_path / "b")
    made.write(DDP, (install.site / DDP).read_text())
    shutil.copytree(made.root, tmp_path / "a")
    made.git("init", "-q")
    made.commit({})
    made.commit({DDP: made.read(DDP).replace(*FIRST)})
    made.commit({DDP: made.read(DDP).replace(*SECOND), EMPTY: ""})
    return made


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/fix.toml").write_text("summary = 'Mine'")
    return tmp_path / "mine"


def assert_goes_on_and_off(install, work, folder, *, adds):
    stock = fingerprint(install.site)
    install.succeed("apply", "mine", "--patches", folder)
    assert (install.site / DDP).read_text() == work.read(DDP)
    assert (install.site / EMPTY).exists() == adds
    assert install.states("mine", "--patches", folder) == {"mine": "applied"}
    install.succeed("revert")
    assert fingerprint(install.site) == stock


def test_a_series(install, work, folder):
    work.git("format-patch", "-2", "--cover-letter", "-o", folder)
    (folder / "._0001-x.patch").write_bytes(b"\0\5\26\7 Mac OS X")
    assert_goes_on_and_off(install, work, folder, adds=True)


@pytest.mark.parametrize(
    "name, command",
    [
        ("174692.patch", "format-patch -2 --stdout"),
        ("174692.diff", "diff HEAD~2"),
        ("mine.patch", "diff --no-prefix HEAD~2"),
        ("mine.patch", "log -2 -p --reverse"),
    ],
)
def test_one_file_from_git(install, work, folder, name, command):
    (folder / name).write_text(work.git(*command.split()) + "\n")
    assert_goes_on_and_off(install, work, folder, adds=True)


@pytest.mark.parametrize("old, new", [(f"a/{DDP}", f"b/{DDP}"), (f"{DDP}.orig", DDP)])
def test_a_plain_diff(install, work, folder, tmp_path, old, new):
    shutil.copy(install.site / DDP, work.root / f"{DDP}.orig")
    here = work.root if new == DDP else tmp_path
    done = subprocess.run(["diff", "-u", old, new], cwd=here, capture_output=True)
    (folder / "mine.patch").write_bytes(done.stdout)
    assert_goes_on_and_off(install, work, folder, adds=False)


@pytest.mark.parametrize("command", [["apply"], ["apply", "--dry-run"], ["run", "--", "true"]])
@pytest.mark.parametrize(
    "edit", [{UTILS: ("import dataclasses\n", "import dataclasses (\n")}, {EMPTY: "return\n"}]
)
def test_invalid_python_is_refused(install, tmp_path, command, edit):
    write_fix(tmp_path / "own", "typo", install.site, edit)
    message = install.refuse(command[0], "--patches", tmp_path / "own", *command[1:], code=1)
    assert "typo" in message and f"{next(iter(edit))} as invalid Python: line" in message


@pytest.mark.parametrize(
    "command", [["apply", "typo"], ["backport", "--fix=typo", "--onto", BRANCH]]
)
def test_invalid_python_is_not_committed(repo, tmp_path, command):
    write_fix(tmp_path / "own", "typo", repo.root, {KNOBS: (line(5), "def (\n")})
    before = repo.whole_state()
    done = repo.overlay(*command, "--patches", tmp_path / "own", expect=1)
    assert "invalid Python" in done.out + done.err
    assert repo.whole_state() == before


def test_a_control_character_in_a_summary_stays_text_in_a_commit(repo, tmp_path):
    write_fix(tmp_path / "own", "red", repo.root, {KNOBS: (line(5), line(5, "other"))})
    patch = tmp_path / "own/red/2.10.0.patch"
    patch.write_text("diff --git" + patch.read_text().partition("diff --git")[2])
    (tmp_path / "own/red/fix.toml").write_text(r'summary = "# red \u001b[31m"')
    repo.overlay("apply", "--commit", "red", "--patches", tmp_path / "own")
    assert repo.git("log", "-1", "--format=%s") == rf"[{BRANCH}] # red \x1b[31m"


@pytest.mark.parametrize(
    "toml, cause",
    [
        ("x = " + "[" * 5000 + "]" * 5000, "nests too deeply"),
        ("x = " + "{a=" * 5000 + "1" + "}" * 5000, "nests too deeply"),
        ("[[proof]]\ntests = []\nsymptom = 'a{99999999999}'", "not a regular expression"),
    ],
    ids=["lists", "tables", "repeat"],
)
def test_a_description_past_a_limit(install, folder, toml, cause):
    (folder / "fix.toml").write_text(f"summary = ''\n{toml}")
    assert cause in install.refuse("status", "--patches", folder, code=2)


@pytest.mark.parametrize("length", [catalog.LONGEST_CHAIN, 1500])
def test_the_longest_chain(install, tmp_path, length):
    for n in range(length):
        requires = f"requires = ['link{n + 1}']" * (n + 1 < length)
        write_fix(tmp_path / "own", f"link{n}", {}, {f"torch/_{n}.py": f"A = {n}\n"}, requires)
    arguments = ("apply", "link0", "--patches", tmp_path / "own")
    if length > catalog.LONGEST_CHAIN:
        assert "limit of 100" in install.refuse(*arguments, code=2)
    else:
        assert install.succeed(*arguments).stdout.count(" applied") == length
