"""`pick`, with real git."""

from pathlib import Path

import pytest

from ..repos import BRANCH, KNOBS, STOCK, TOPIC, Repo, install_of, overlay, tuned

AUTHOR = "Zoë Upstream <zoe@example.invalid>"
MESSAGE = """[Knobs] Tune a knöb

# It was slow.

Pull Request resolved: https://github.com/pytorch/pytorch/pull/123"""
TEST = "test/distributed/test_knobs.py"
OTHER, OTHERS_TOPIC = "release/2.8", "backport/release/2.8"


def upstream(repo, files, message=MESSAGE):
    """Commit to main, which starts at the 2.10 branch."""
    repo.git("switch", "-q", *(["main"] if repo.git("branch", "-l", "main") else ["-c", "main"]))
    for path, text in files.items():
        repo.write(path, text)
    repo.git("add", "--all")
    options = ("--author", AUTHOR, "--date", "2025-01-02T03:04:05+01:00", "--cleanup=whitespace")
    repo.git("commit", "-q", "-m", message, *options)
    commit = repo.git("rev-parse", "HEAD")
    repo.git("switch", "-q", BRANCH)
    return commit


@pytest.fixture
def change(repo):
    return upstream(repo, {KNOBS: tuned(STOCK, 10), TEST: "def test_it(): ...\n"})


def as_foreign_patch(repo, revisions, path):
    """Afterwards the repository has neither the commits nor their new files."""
    path.write_text(repo.git("format-patch", "--stdout", revisions) + "\n")
    repo.git("branch", "-D", "main")
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("prune")
    return path


def states(done):
    return [[change["state"] for change in each["changes"]] for each in done.json["branches"]]


@pytest.mark.parametrize("form", ["commit", "patch", "crlf patch"])
def test_it_keeps_the_author_the_message_and_the_tests(repo, change, tmp_path, form):
    word = change if form == "commit" else as_foreign_patch(repo, "main^!", tmp_path / "ä b.patch")
    if form == "crlf patch":
        word.write_bytes(b"\xef\xbb\xbf" + word.read_bytes().replace(b"\n", b"\r\n"))
    before = repo.users_state()
    assert states(repo.overlay("pick", "--json", "--onto", BRANCH, OTHER, word)) == [["picked"]] * 2
    for topic in (TOPIC, OTHERS_TOPIC):
        said = repo.git("log", "-1", "--format=%an <%ae>%n%aI%n%cn%n%B", topic).split("\n", 3)
        assert said[:3] == [AUTHOR, "2025-01-02T03:04:05+01:00", "Release Engineer"]
        assert said[3] == f"{MESSAGE}\n\n(cherry picked from commit {change})"
        assert (repo.show(topic), repo.show(topic, TEST)) == (
            tuned(STOCK, 10),
            "def test_it(): ...\n",
        )
    assert repo.users_state() == before and repo.work_trees() == 1

    before = repo.whole_state()
    assert states(repo.overlay("pick", word, "--json", "--onto", BRANCH)) == [["present"]]
    assert repo.whole_state() == before


@pytest.mark.parametrize("form", ["range", "patch"])
def test_several_commits_follow_a_file_that_moved_and_drifted(repo, tmp_path, form):
    upstream(repo, {KNOBS: tuned(STOCK, 10)}, "First")
    upstream(repo, {KNOBS: tuned(tuned(STOCK, 10), 11)}, "Second")
    moved = "torch/elsewhere/_knobs.py"
    repo.git("switch", "-q", OTHER)
    repo.commit({moved: tuned(STOCK, 13, "forked"), KNOBS: "from .elsewhere._knobs import *\n"})
    word = f"{BRANCH}..main"
    word = word if form == "range" else as_foreign_patch(repo, word, tmp_path / "pr.patch")
    done = repo.overlay("pick", "--onto", OTHER, word)
    assert f"{KNOBS} is {moved}" in done.out
    assert repo.git("log", "--format=%s", f"{OTHER}..{OTHERS_TOPIC}").split() == ["Second", "First"]
    assert repo.show(OTHERS_TOPIC, moved) == tuned(tuned(tuned(STOCK, 10), 11), 13, "forked")
    assert repo.show(OTHERS_TOPIC) == repo.show(OTHER)


def test_a_patch_that_fits_no_version_is_merged_by_its_hunks(repo, tmp_path):
    upstream(repo, {KNOBS: tuned(STOCK, 12, "newer")}, "Not wanted")
    upstream(repo, {KNOBS: tuned(tuned(STOCK, 12, "newer"), 10)})
    repo.overlay("pick", "--onto", BRANCH, as_foreign_patch(repo, "main^!", tmp_path / "a.patch"))
    assert repo.show(TOPIC) == tuned(STOCK, 10)


@pytest.mark.parametrize("form", ["commit", "patch"])
def test_renames_modes_and_binary_files(repo, tmp_path, form):
    repo.git("switch", "-qc", "main")
    repo.git("mv", KNOBS, "torch/dials.py")
    repo.git("rm", "-q", "README.md")
    (repo.root / "version.txt").chmod(0o755)
    word = upstream(repo, {"docs/a picture.png": "\0\1\2", "torch/dials.py": tuned(STOCK, 1)})
    wanted = repo.tree(word)
    word = word if form == "commit" else as_foreign_patch(repo, "main^!", tmp_path / "a.patch")
    repo.overlay("pick", "--onto", BRANCH, word)
    assert repo.tree(TOPIC) == wanted


def test_a_branch_that_has_the_change_gets_nothing_unless_it_reverted_it(repo, change):
    repo.git("switch", "-q", OTHER)
    repo.commit({KNOBS: tuned(STOCK, 10), TEST: "def test_it(): ...\n"})
    done = repo.overlay("pick", change, "--json", "--onto", "main", OTHER)
    assert states(done) == [["present"]] * 2 and not repo.git("branch", "-l", "backport/*")
    repo.git("switch", "-q", "main")
    repo.git("revert", "--no-edit", change)
    assert states(repo.overlay("pick", change, "--json", "--onto", "main")) == [["picked"]]


@pytest.mark.parametrize(
    ("step", "subjects"), [("--continue", 2), ("--skip", 1), ("--abort", 0), ("--dry-run", 0)]
)
def test_a_conflict_stops_one_branch(repo, change, step, subjects):
    later = upstream(repo, {"torch/more.py": "MORE = 1\n"}, "Later")
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    options = ["--dry-run"] * (step == "--dry-run")
    done = repo.overlay(
        "pick", "--json", *options, "--onto", BRANCH, OTHER, change, later, expect=1
    )
    assert states(done) == [["conflict", "waiting"], ["picked", "picked"]]
    if not options:
        assert "stopped at a conflict" in repo.overlay("backport", "--onto", BRANCH, expect=2).err
        assert repo.overlay("pick", "--continue", "--json", expect=1).branch["conflicts"] == [KNOBS]
        Path(done.branch["work_tree"], KNOBS).write_text(tuned(STOCK, 10, "merged"))
        repo.overlay("pick", step)
    assert repo.work_trees() == 1
    authors = repo.git("log", "--format=%an <%ae>", f"{BRANCH}..{TOPIC}", check=False).splitlines()
    assert authors == [AUTHOR] * subjects
    if step == "--continue":
        assert repo.show(TOPIC) == tuned(STOCK, 10, "merged")
        assert states(repo.overlay("pick", "--json", "--onto", BRANCH, change)) == [["present"]]


def test_a_resolution_that_the_user_committed_and_reworded_is_kept(repo, change):
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    done = repo.overlay("pick", "--json", "--onto", BRANCH, change, expect=1)
    Repo(Path(done.branch["work_tree"])).write(KNOBS, tuned(STOCK, 10, "merged"))
    Repo(Path(done.branch["work_tree"])).git("commit", "-q", "-m", "Mine", "-i", KNOBS)
    repo.overlay("pick", "--continue")
    assert repo.show(TOPIC) == tuned(STOCK, 10, "merged")


def test_a_patch_file_that_was_edited_is_taken_as_it_is(repo, change, tmp_path):
    text = repo.git("format-patch", "--stdout", "main^!") + "\n"
    (tmp_path / "a.patch").write_text(text.replace("tuned_value", "edited_value"))
    repo.overlay("pick", "--onto", BRANCH, tmp_path / "a.patch")
    assert repo.show(TOPIC) == tuned(STOCK, 10, "edited")


def test_a_failing_hook_leaves_nothing(repo, change):
    repo.hook("exit 1")
    before = repo.whole_state()
    assert "--no-hooks" in repo.overlay("pick", "--onto", BRANCH, change, expect=2).err
    assert repo.whole_state() == before
    repo.overlay("pick", "--no-hooks", "--onto", BRANCH, change)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("f" * 40, "names no commit"),
        ("main..main", "names no commit"),
        ("release/2.5", "has no parent"),
        ("absent.patch", "cannot read"),
        ("plain.diff", "holds no commit"),
        ("cut.patch", "damaged patch"),
    ],
)
def test_bad_changes(repo, change, tmp_path, monkeypatch, word, cause):
    monkeypatch.chdir(tmp_path)
    Path("plain.diff").write_text(repo.git("diff", "main^!"))
    text = repo.git("format-patch", "--stdout", "main^!").replace(change, "e" * 40)
    Path("cut.patch").write_text(text[: text.index("+setting")])
    before = repo.whole_state()
    assert cause in repo.overlay("pick", word, "--onto", BRANCH, expect=2).err
    assert repo.whole_state() == before


def test_a_saved_change_goes_on_an_install_with_its_true_origin(repo, change, tmp_path):
    folder = ("--patches", tmp_path / "my fixes")
    repo.overlay("pick", change, "--save-as", "knob", *folder)
    assert "exists" in repo.overlay("pick", change, "--save-as", "knob", *folder, expect=2).err
    install = install_of("2.10", tmp_path / "env")
    (install.site / KNOBS).write_text(STOCK)
    overlay("apply", "knob", "--python", install.python, *folder)
    assert (install.site / KNOBS).read_text() == tuned(STOCK, 10)
    said = overlay("show", "knob", "--python", install.python, *folder).out
    assert f"pytorch#123, commit {change}, by {AUTHOR}" in said

    repo.overlay("backport", "--fix", "knob", "--onto", OTHER, *folder)
    message = repo.git("log", "-1", "--format=%an <%ae>%n%B", OTHERS_TOPIC)
    assert message.startswith(AUTHOR) and f"(cherry picked from commit {change})" in message
    assert "re-implements" not in message
