"""`edit` and `save`, with real git on real releases."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from devtools.matrix import plain_tools, source_check
from torch_overlay.patchset import catalog, versions
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State

from ..installs import DDP, FIRST, fingerprint
from ..repos import Repo, overlay

STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
OLD_STATE = "torch/distributed/_composable/fsdp/_fsdp_state.py"
# fsdp2-dataclass changes the lines below this one, and the line above it.
BESIDE = "        if not torch.is_grad_enabled():\n            return output\n"
MINE = "        if output is None:\n            return output\n"
SOME = ("2.5.1", "2.8.0", "2.10.0", "2.14.1")
FEATURE = "".join(
    f"[[feature]]\npath = '{path}'\ncontains = 'def _register_pre_backward_hook'\n"
    for path in (STATE, OLD_STATE)
)


@dataclass
class Author:
    """Someone with a folder of fixes."""

    folder: Path
    count: int = 0

    def describe(self, name, more=FEATURE, requires=()):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        text = f"summary = 'Réglage {name}'\nrequires = {list(requires)}\n{more}"
        (self.folder / name / "fix.toml").write_text(text)

    def edit(self, release, *names):
        self.count += 1
        tree = Bench(self.folder.with_name(f"work trée {self.count}"))
        options = ("--out", tree.root, "--patches", self.folder, "--json")
        done = overlay("edit", release, *names, *options)
        tree.outcomes = {fix["name"]: fix["outcome"] for fix in done.json["fixes"]}
        return tree

    def write(self, name, old, new, path=STATE, release="2.10"):
        tree = self.edit(release, name)
        tree.change(path, old, new)
        tree.save()
        return tree

    def patched(self, release, *names, path=None):
        """The file on that release, with those fixes or all."""
        loaded = catalog.load([self.folder])
        planned = plan.make(
            source_check.stock(release), loaded, list(map(loaded.get, names)) or None
        )
        assert [s.detail for s in planned.statuses if s.state is State.CONFLICT] == []
        return planned.changes[path or (STATE if STATE in planned.changes else OLD_STATE)].decode()

    def stored(self, name):
        return "".join(path.read_text() for path in sorted((self.folder / name).glob("*.patch")))

    def files(self, name):
        return sorted((p.name for p in (self.folder / name).glob("*.patch")), key=versions.numbers)

    def problems_without_us(self, name):
        loaded, tried, problems = catalog.load([self.folder]), set(), []
        for release in versions.RELEASES:
            problems += plain_tools.problems_on(release, loaded, [loaded.get(name)], tried)
        return problems


class Bench(Repo):
    def write(self, path, text):
        (self.root / path).unlink(missing_ok=True)  # it may be a hard link
        super().write(path, text)

    def change(self, path, old, new):
        assert self.read(path).count(old) == 1
        self.write(path, self.read(path).replace(old, new))

    def save(self, *args, expect=0):
        return overlay("save", self.root, *args, expect=expect)


@pytest.fixture
def author(tmp_path):
    (tmp_path / "my pätches").mkdir()
    yield Author(tmp_path / "my pätches")
    for tree in tmp_path.glob("work trée *"):
        shutil.rmtree(tree)


@pytest.fixture(scope="session")
def saved_once(tmp_path_factory):
    author = Author(tmp_path_factory.mktemp("saved") / "my pätches")
    author.describe("mine")
    return author.folder, author.write("mine", BESIDE, BESIDE + MINE).root


@pytest.fixture
def mine(author, saved_once):
    """A two-line fix, next to a built-in one, and the work tree from which it was saved."""
    folder, root = saved_once
    shutil.copytree(folder, author.folder, dirs_exist_ok=True)
    tree = Bench(author.folder.with_name("work trée 0"))
    shutil.copytree(root, tree.root, ignore=shutil.ignore_patterns("torch", "objects"))
    for never_written_in_place in ("torch", ".git/objects"):
        source, copy = root / never_written_in_place, tree.root / never_written_in_place
        subprocess.run(["cp", "-al", source, copy], check=True)
    tree.git("config", "overlay.patches", author.folder)
    tree.git("config", "core.trustctime", "false")  # each new link changes that time
    return tree


def test_the_shipped_series_round_trips(author):
    tree = author.edit("2.10")
    assert "[FSDP2]" in tree.git("log", "--format=%s")
    assert {line.split()[0] for line in tree.save("--dry-run").out.splitlines()} == {"unchanged"}


def test_a_fix_typed_once_goes_to_every_release_beside_ours(author, mine):
    for release in SOME:
        assert author.patched(release, "mine").count(BESIDE + MINE) == 1
        assert author.patched(release).count(BESIDE + MINE) == 1
        assert author.patched(release) != author.patched(release, "mine")
    names = author.files("mine")
    assert names[0] == "2.3.patch" and len(names) < len(SOME) * 2
    assert not author.problems_without_us("mine")
    assert not mine.git("status", "--porcelain")
    assert "unchanged" in mine.save().out


def test_one_edit_on_an_old_release_changes_it_on_all(author, mine):
    author.write("mine", "if output is None", "if output is ...", OLD_STATE, "2.5")
    assert all("if output is ...:" in author.patched(release) for release in SOME)
    assert "is None:" not in author.stored("mine")


def test_a_change_can_be_kept_to_some_releases(author, mine):
    mine.change(STATE, "if output is None", "if output is ...")
    mine.save("--releases", ">=2.8,<2.14")
    assert ["is ...:" in author.patched(release) for release in SOME] == [False, True, True, False]


def test_a_conflict_stops_and_its_resolution_is_carried_on(author, mine):
    old = author.edit("2.5", "mine")
    old.change(OLD_STATE, "if output is None", "if output is NotImplemented")
    old.save("--releases", "<2.6")
    before = author.stored("mine")
    mine.change(STATE, "if output is None", "if output is ...")
    stopped = mine.save(expect=1)
    assert "conflicts with mine on torch 2.5.1" in stopped.err
    assert author.stored("mine") == before
    (file,) = mine.root.glob(f"conflicts/*/{OLD_STATE}")
    assert str(file) in stopped.err and "markers" in mine.save(expect=1).err
    above, rest = file.read_text().split("<<<<<<< ")
    below = rest[rest.index(">>>>>>> ") :].partition("\n")[2]
    file.write_text(above + "        if output in (..., NotImplemented):\n" + below)
    mine.save()
    assert all("in (..., NotImplemented):" in author.patched(r) for r in ("2.4.0", "2.5.1"))
    assert "if output is ...:" in author.patched("2.14.1")


def test_fixes_built_on_a_changed_one_follow(author, mine):
    author.describe("later", requires=["mine"])
    author.write("later", MINE, MINE + "        output = list(output)\n")
    mine.change(STATE, "if output is None", "if output is ...")
    assert [f["name"] for f in mine.save("--json").json["fixes"] if f["changed"]] == [
        "mine",
        "later",
    ]
    for release in SOME:
        assert "is ...:\n            return output\n        output = list(" in author.patched(
            release
        )


def test_an_older_work_tree_does_not_undo_a_newer_change(author, mine):
    other = author.edit("2.8", "mine")
    mine.change(STATE, "if output is None", "if output is ...")
    mine.save()
    other.change(STATE, BESIDE, "        other = 1\n" + BESIDE)
    other.save()
    for release in SOME:
        assert "other = 1\n" + BESIDE + "        if output is ...:" in author.patched(release)


def test_edit_keeps_the_change_after_a_new_requires(author, mine):
    author.describe("mine", requires=["fsdp2-containers"])
    tree = author.edit("2.5", "mine")
    assert MINE in tree.read(OLD_STATE) and "+        if output is None" in tree.git("show")
    tree.save()
    assert all(MINE in author.patched(release, "mine") for release in SOME)


def test_edit_keeps_the_change_after_a_requires_is_dropped(author, mine):
    author.describe("later", requires=["mine"])
    author.write("later", "if output is None", "if not output")
    author.describe("later")
    tree = author.edit("2.10", "later")
    assert "conflict markers" in tree.outcomes["later"] and "if not output" in tree.read(STATE)


def test_edit_follows_a_moved_file_for_a_fix_in_the_first_format(author, mine):
    series = author.folder.with_name("series")
    mine.git("format-patch", "-q", "-1", "-o", series)
    for name in author.files("mine"):
        (author.folder / "mine" / name).unlink()
    next(series.iterdir()).rename(author.folder / "mine" / "2.10.0.patch")
    author.describe("mine")
    tree = author.edit("2.5", "mine")
    assert tree.outcomes["mine"] == "merged from 2.10.0" and MINE in tree.read(OLD_STATE)
    tree.save()
    assert all(MINE in author.patched(release) for release in SOME)
    assert "2.10.0.patch" not in author.files("mine") and not author.problems_without_us("mine")


def test_a_patch_for_a_file_that_no_release_has_is_not_dropped(author, own):
    tree = Author(own[1]).edit("2.10", "third")
    assert "conflict markers" in tree.outcomes["third"]
    assert "+setting_number_50 = tuned_value(50)" in tree.read("torch/knobs.py")


def test_changing_another_fixs_line_names_that_fix(author, mine):
    author.describe("rival")
    tree = author.edit("2.10", "mine", "rival")
    tree.change(STATE, "if output is None", "if not output")
    assert "that mine wrote" in tree.save("--into", "rival", expect=1).err
    tree.save()  # the line is mine's, so the edit is too
    assert "if not output" in author.patched("2.5.1", "mine")


def test_saving_names_a_fix_of_ours_that_changes_the_same_lines(author):
    author.describe("rival")
    tree = author.edit("2.10", "rival")
    tree.change(STATE, "flat_outputs, _ = tree_flatten(output)", "flat_outputs = [output]")
    done = tree.save("--releases", "2.10")
    assert "changes the same lines as fsdp2-" in done.out + done.err


def test_a_series_with_a_module_and_an_import(author, mine, repo):
    module = "torch/distributed/fsdp/_fully_shard/_mine.py"
    mine.write(module, "def is_absent(output: object) -> bool:\n    return output is None\n")
    mine.change(STATE, "if output is None", "if is_absent(output)")
    mine.change(
        STATE,
        "\nfrom ._fsdp_param_group ",
        "\nfrom ._mine import is_absent\nfrom ._fsdp_param_group ",
    )
    mine.git("add", "--all")
    mine.git("commit", "-m", "Name the test\n\nOverlay-Fix: mine")
    mine.save()
    assert author.stored("mine").count("\nSubject: ") == 2 * len(author.files("mine"))
    assert not author.problems_without_us("mine")
    assert "from ._mine import is_absent\n" in author.patched("2.5.1")
    moved = "torch/distributed/_composable/fsdp/_mine.py"
    assert author.patched("2.5.1", path=moved) == mine.read(module)

    own = ("--patches", author.folder)
    repo.overlay("export", *own, "mine", "--out", repo.root.with_name("out"))
    done = repo.overlay("backport", *own, "--fix", "mine", "--onto", "release/2.10", "--json")
    assert done.states == {"mine": "applied"}
    assert repo.fixes_between("release/2.10", done.branch["topic"]) == ["mine", "mine"]
    repo.git("am", *sorted(repo.root.with_name("out").glob("*.patch")))
    assert repo.tree("HEAD") == repo.tree(done.branch["topic"])
    repo.git("reset", "--hard", "HEAD~1")
    assert repo.overlay("status", *own, "mine", "--json").states == {"mine": "needed"}
    repo.overlay("apply", *own, "mine", "--commit")
    assert repo.tree("HEAD") == repo.tree(done.branch["topic"])


def test_git_am_gives_back_the_commit_that_was_saved(author):
    author.describe("plain", f"[[feature]]\npath = '{DDP}'\ncontains = 'def _cast_buffers'\n")
    tree = author.edit("2.10", "plain")
    tree.change(DDP, "def _cast_buffers(", "FIRST = 1\ndef _cast_buffers(")
    tree.save("--releases", "2.10")
    (path,) = (author.folder / "plain").glob("*.patch")
    commit = tree.git("log", "-1", "--format=%T %an %ae %B")
    tree.git("reset", "--hard", "release")
    tree.git("am", path)
    assert tree.git("log", "-1", "--format=%T %an %ae %B") == commit


@pytest.mark.parametrize("name", ["Zoë Müller", "Doe, J. (vendor)"])
def test_a_users_fix_keeps_its_author(author, name):
    who, date = f"{name} <them@example.invalid>", "Tue, 4 Mar 2025 10:00:00 +0100"
    author.describe("mine")
    tree = author.edit("2.10", "mine")
    tree.change(STATE, BESIDE, BESIDE + MINE)
    tree.git("commit", "--all", "--amend", "--no-edit", f"--author={who}", f"--date={date}")
    tree.git("format-patch", "-q", "-1", "-o", author.folder / "mine")
    other = author.write("mine", "if output is None", "if output is ...", release="2.8")
    other.git("reset", "--hard", "release")
    (file,) = plain_tools.files_for(catalog.load([author.folder]).get("mine"), "2.8.0")
    other.git("am", file)
    assert "if output is ...:" in other.read(STATE)
    assert other.git("log", "-1", "--format=%an <%ae> %aD").strip() == f"{who} {date}"


def test_a_dependant_that_has_no_patch_yet_is_left_alone(author, mine):
    author.describe("later", requires=["mine"])
    mine.change(STATE, "if output is None", "if output is ...")
    _, later = mine.save("--json").json["fixes"]
    assert (later["name"], later["changed"], later["files"]) == ("later", False, [])


def test_a_file_that_git_would_not_take_is_noticed(author, mine):
    path = author.folder / "mine" / author.files("mine")[-1]
    # `apply` passes over a comment in the context that the tree lacks, and git does not.
    path.write_text(path.read_text().replace("is_grad_enabled():\n", "is_grad_enabled():  # new\n"))
    assert any("`git apply` of mine/" in each for each in author.problems_without_us("mine"))


def test_a_file_edited_by_hand_is_noticed_and_tidied(author, mine):
    def problems():
        loaded = catalog.load([author.folder])
        return list(source_check.problems_in_files(loaded, [loaded.get("mine")]))

    assert not problems()
    path = author.folder / "mine" / author.files("mine")[-1]
    written = path.read_bytes()
    path.write_bytes(written.replace(b"@@ -", b"@@ -1"))
    assert "is not what `save` writes" in problems()[0]
    mine.save()
    assert path.read_bytes() == written


def test_an_installed_package_is_never_written_to(author, from_a_wheel, tmp_path):
    def installed(*args):
        command = [sys.executable, from_a_wheel / "bin/torch-overlay", *args]
        variables = {**os.environ, "PYTHONPATH": str(from_a_wheel), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    before, tree = fingerprint(from_a_wheel), Bench(author.folder.with_name("work trée 1"))
    assert installed("edit", "1.13", "ddp-dataclass", "--out", tree.root).returncode == 0
    tree.change(DDP, "may never have been set", "may be unset")
    refused = installed("save", tree.root)
    assert refused.returncode == 2 and "--patches DIR" in refused.stderr
    saved = installed("save", tree.root, "--patches", author.folder, "--json")
    assert Path(json.loads(saved.stdout)["fixes"][0]["files"][0]).is_relative_to(author.folder)
    assert "may be unset" in author.patched("1.12.1", path=DDP)
    assert fingerprint(from_a_wheel) == before


def test_porting_stops_at_conflict_markers_and_leaves_other_releases(patches):
    author = Author(patches)
    tree = author.edit("2.0", "first")
    assert f"conflict markers committed in {DDP}" in tree.outcomes["first"]
    assert "conflict markers" in tree.save(expect=2).err
    tree.git("checkout", "release", "--", DDP)
    tree.change(DDP, "import copy\n", "import copy\nPORTED = 1\n")
    tree.save()
    assert "PORTED" in author.patched("2.0.1", "first", path=DDP)
    assert FIRST[1] in author.patched("2.10.0", "first", path=DDP)
    shutil.rmtree(tree.root)


@pytest.mark.parametrize(
    "path, text, cause",
    [
        ("setup.py", "outside = 1\n", "outside the torch package"),
        ("torch/new.py", "def broken(:\n", "not valid Python"),
        ("torch/new.bin", "\0", "binary"),
    ],
)
def test_what_no_patch_can_hold_is_refused(author, path, text, cause):
    author.describe("mine")
    tree = author.edit("2.10", "mine")
    tree.write(path, text)
    assert cause in tree.save(expect=2).err
    tree.git("add", "--all")
    tree.git("commit", "--amend", "--no-edit")
    assert cause in tree.save(expect=2).err
    assert not author.stored("mine")


def test_bad_input(tmp_path):
    (tmp_path / "precious").touch()
    for args, cause in [
        (("edit", "2.10", "--out", tmp_path), "not an empty folder"),
        (("edit", "latest", "--out", tmp_path / "new"), "not a torch release"),
        (("save", tmp_path), "not a work tree of ours"),
    ]:
        assert cause in overlay(*args, expect=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]


def test_lines_that_were_only_moved_are_saved(author, mine):
    author.write("mine", BESIDE + MINE, MINE + BESIDE)
    for release in ("2.8.0", "2.10.0"):
        assert MINE + BESIDE in author.patched(release, "mine")
