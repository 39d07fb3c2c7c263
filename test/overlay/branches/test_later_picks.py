"""Picks onto a branch that has a past: our backports, reverts, and commits that it lacks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from devtools import release_repo

from ..repos import ADDED, BRANCH, KNOBS, STOCK, TOPIC, Repo, tuned
from .test_picks import AUTHOR, OTHER, OTHERS_TOPIC, as_foreign_patch, states, upstream

FORMS = pytest.mark.parametrize("form", ["commit", "patch"])
TWINS = "torch/twins.py"
BODY = "".join(f"        step_number_{n} = take_a_step({n})\n" for n in range(9))


def pick(repo, *args, expect=0):
    return repo.overlay("pick", *args, "--json", "--onto", BRANCH, expect=expect)


def in_form(repo, form, commit, folder):
    return commit if form == "commit" else as_foreign_patch(repo, "main^!", folder / "a.patch")


def edited(value):
    return BODY.replace("take_a_step(4)", f"take_a_step({value})")


def twins(**bodies):
    methods = (f"    def {name}(self, take_a_step):\n{body}\n" for name, body in bodies.items())
    return f"class Twins:\n{''.join(methods)}    last = None\n"


@pytest.mark.parametrize("message", ["Write back under NO_SHARD (#154369)", "With no number"])
def test_upstreams_commit_replaces_our_backport(repo, message):
    path = "torch/distributed/fsdp/_flat_param.py"
    theirs = release_repo.files_of("2.9", {path})[path].decode()
    repo.git("switch", "-q", OTHER)
    commit = upstream(repo, {path: theirs}, message)
    repo.overlay("backport", "--onto", OTHER, "--fix", "no-shard-writeback")
    (change,) = repo.overlay("pick", commit, "--onto", OTHER, "--json").branch["changes"]
    assert (change["state"], change["replaces"]) == ("picked", ["no-shard-writeback"])
    assert repo.tree(OTHERS_TOPIC) == repo.tree(commit)


@pytest.fixture
def backported(repo, own, backport):
    """Upstream's version of `first`, which the topic branch has in ours."""
    with (own[1] / "first/fix.toml").open("a") as file:
        file.write(f'[upstream]\npr = 123\n[[fixed]]\npath = "{KNOBS}"\ncontains = "cured"\n')
    commit = upstream(repo, {KNOBS: tuned(STOCK, 30, "cured")})
    return commit, lambda: backport(repo)


def test_fixes_that_were_built_on_our_backport_are_put_back_or_named(repo, own, backported):
    commit, backport = backported
    backport()
    done = pick(repo, commit, *own).branch
    assert done["removed"] == ["second", "first"] and "left off" in done["note"]
    assert repo.show(TOPIC) == tuned(tuned(STOCK, 30, "cured"), 50)
    assert not repo.git("ls-tree", TOPIC, ADDED)

    repo.git("branch", "-D", TOPIC)
    (own[1] / "third/fix.toml").write_text('summary = "Tune third"\nrequires = ["first"]\n')
    repo.overlay("backport", *own, "--onto", BRANCH, "--fix", "third")
    assert pick(repo, commit, *own).branch["put_back"] == ["third"]
    assert repo.show(TOPIC) == tuned(tuned(STOCK, 30, "cured"), 50)


def test_our_backport_stays_if_the_pick_is_skipped(repo, own, backported):
    commit, backport = backported
    repo.commit({KNOBS: tuned(STOCK, 30, "forked")})
    backport()
    tip = repo.git("rev-parse", TOPIC)
    pick(repo, commit, *own, expect=1)
    repo.overlay("pick", "--skip")
    assert repo.git("rev-parse", TOPIC) == tip


@pytest.mark.parametrize("how", ["picked revert", "reference", "without a word"])
def test_a_change_that_was_undone_is_picked_again(repo, how):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10)})
    revert = upstream(repo, {KNOBS: STOCK}, f"Revert it\n\nThis reverts commit {commit}.")
    pick(repo, commit, *[revert] * (how == "picked revert"))
    repo.git("merge", "-q", TOPIC)
    if how == "reference":
        repo.git("revert", "--reference", "HEAD")
    elif how == "without a word":
        repo.commit({KNOBS: STOCK})
    assert states(pick(repo, commit)) == [["picked"]]
    assert repo.show(TOPIC) == tuned(STOCK, 10)
    assert states(pick(repo, commit, revert)) == [["present", "picked"]]


def test_a_change_that_was_rewritten_since_is_present(repo):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10)})
    pick(repo, commit, upstream(repo, {KNOBS: tuned(STOCK, 10, "newer")}, "Newer"))
    assert states(pick(repo, commit)) == [["present"]]


def test_a_conflict_names_the_commits_that_cure_it_and_leaves_a_whole_work_tree(repo):
    first = upstream(repo, {KNOBS: tuned(STOCK, 10, "a")}, "Needed by the next")
    apart = upstream(repo, {KNOBS: tuned(tuned(STOCK, 10, "a"), 40)}, "Apart")
    second = upstream(repo, {KNOBS: tuned(tuned(STOCK, 10, "b"), 40)}, "Needed")
    wanted = upstream(repo, {KNOBS: tuned(tuned(STOCK, 10, "c"), 40)})
    done = pick(repo, wanted, expect=1).branch
    assert done["changes"][0]["needs"] == [first, second]
    assert f"{second} Needed" in done["note"] and apart not in done["note"]
    kept = Repo(Path(done["work_tree"]))
    assert kept.files().keys() == repo.files().keys()
    assert kept.git("status", "--porcelain") == f"UU {KNOBS}"
    assert kept.git("grep", "-l", "PyTorch", "--", "README.md") == "README.md"
    subprocess.run([sys.executable, "-m", "compileall", "-q", kept.root / "torch/nn"], check=True)
    kept.write(KNOBS, tuned(STOCK, 10, "c"))
    kept.write("README.md", "adapted\n")
    repo.overlay("pick", "--continue")
    assert repo.git("diff", "--name-only", BRANCH, TOPIC).split() == ["README.md", KNOBS]


@pytest.mark.parametrize("option", ["--filter=blob:none", "--sparse", "--bare"])
def test_the_work_tree_is_whole_in_any_clone(repo, option):
    commit = upstream(repo, {KNOBS: tuned(STOCK, 10)})
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    clone = repo.clone(option, "--no-checkout")
    kept = Repo(Path(pick(clone, commit, expect=1).branch["work_tree"]))
    assert kept.files().keys() == repo.files().keys()
    assert kept.git("status", "--porcelain") == f"UU {KNOBS}"


@pytest.mark.parametrize(
    ("earlier", "use"),
    [
        ({"torch/helpers.py": "def helper(): ...\n"}, "from torch.helpers import helper\n"),
        ({"torch/helpers/__init__.py": "X = 1\n"}, "from . import helpers\n"),
        ({"torch/helpers.py": "X = 1\n"}, "import torch.helpers\n"),
        ({KNOBS: STOCK + "def helper(): ...\n"}, "def f():\n    from .knobs import helper\n"),
        ({TWINS: "import os\n" + twins(one=BODY)}, "HERE = os.getcwd()\n"),
    ],
    ids=["module", "package", "plain import", "name in a module", "name"],
)
def test_a_missing_module_or_name_stops_the_pick_and_its_commit_is_named(repo, earlier, use):
    repo.commit({TWINS: twins(one=BODY), "torch/__init__.py": "VERSION = 1\n"})
    needed = upstream(repo, earlier, "Needed")
    upstream(repo, {"README.md": "apart\n"}, "Apart")
    wanted = upstream(repo, {TWINS: repo.show("main", TWINS) + use})
    done = pick(repo, wanted, expect=1).branch
    assert (done["conflicts"], done["changes"][0]["needs"]) == ([TWINS], [needed])
    assert "would not run" in repo.overlay("pick", "--continue", expect=1).err
    repo.overlay("pick", "--abort")
    assert states(pick(repo, needed, wanted)) == [["picked", "picked"]]


def test_a_patch_file_that_imports_a_missing_module_stops(repo, tmp_path):
    upstream(repo, {"torch/helpers.py": "X = 1\n"}, "Needed")
    upstream(repo, {KNOBS: "from torch.helpers import X\nimport torch._C\n" + STOCK})
    done = pick(repo, as_foreign_patch(repo, "main^!", tmp_path / "a.patch"), expect=1).branch
    assert done["note"] == f"{KNOBS} imports torch.helpers, which the branch lacks"


@FORMS
@pytest.mark.parametrize("name", ["__init__.py", "utils.py"])
def test_a_file_that_the_branch_lacks_is_not_taken_for_another(repo, tmp_path, form, name):
    text = "# mypy: allow-untyped-defs\nimport os\nimport sys\n"
    text += "from .api import *\n" * (name == "__init__.py")
    repo.commit({f"torch/unrelated/{name}": text})
    needed = upstream(repo, {f"torch/newer/{name}": text}, "Needed")
    commit = upstream(repo, {f"torch/newer/{name}": text + "NEW = 1\n"})
    done = pick(repo, in_form(repo, form, commit, tmp_path), expect=1).branch
    assert done["conflicts"] == [f"torch/newer/{name}"]
    assert done["changes"][0]["needs"] == [needed] * (form == "commit")


@FORMS
@pytest.mark.parametrize("shape", ["both had it", "the fork added it", "no history"])
def test_a_sibling_function_is_never_changed(repo, tmp_path, form, shape):
    others = {} if shape == "the fork added it" else {"two": BODY}
    repo.commit({TWINS: twins(one=BODY, **others)})
    commit = upstream(repo, {TWINS: twins(one=edited("'fixed'"), **others)})
    repo.commit({TWINS: twins(one=edited("'forked'"), two=BODY)})
    word = in_form(repo, form, commit, tmp_path)
    if shape == "no history" and form == "patch":
        repo = repo.clone("--depth=1")
    done = pick(repo, word, expect=1).branch
    assert done["conflicts"] == [TWINS]
    text = Path(done["work_tree"], TWINS).read_text()
    outside_markers = re.sub(r"(?s)<{7} HEAD\n(.*?)={7}.*?>{7}[^\n]*\n", r"\1", text)
    assert outside_markers == repo.show(BRANCH, TWINS)


def test_a_function_that_the_fork_rewrote_above_a_copy_of_it(repo):
    """Git's diff takes the copy for the old function."""
    repo.commit({TWINS: twins(one=BODY)})
    commit = upstream(repo, {TWINS: twins(one=edited("'fixed'"))})
    repo.commit({TWINS: twins(one="        return self.two(None)\n", two=BODY)})
    kept = Repo(Path(pick(repo, commit, expect=1).branch["work_tree"]))
    assert kept.git("status", "--porcelain") == f"UU {TWINS}"
    assert kept.read(TWINS).endswith(f"def two(self, take_a_step):\n{BODY}\n    last = None\n")
    repo.overlay("pick", "--skip")


@pytest.mark.parametrize("words", [("one", "two"), ("one", "main^{}"), ("main", OTHER)])
def test_a_word_that_may_be_a_target_or_a_change_is_not_guessed(repo, words):
    repo.git("tag", "one", upstream(repo, {KNOBS: tuned(STOCK, 10)}))
    repo.git("tag", "two", upstream(repo, {KNOBS: tuned(tuned(STOCK, 10), 30)}))
    before = repo.whole_state()
    assert "cannot tell whether" in repo.overlay("pick", "--onto", BRANCH, *words, expect=2).err
    assert repo.whole_state() == before
    assert states(pick(repo, "one", "two")) == [["picked", "picked"]]


def test_signoff_mainline_and_strategy_options_are_gits(repo):
    upstream(repo, {KNOBS: tuned(STOCK, 10)})
    repo.git("switch", "-qc", "merged")
    repo.commit({"README.md": "apart\n"})
    repo.git("merge", "-q", "--no-edit", "main")
    repo.git("commit", "-q", "--amend", "--no-edit", "--author", AUTHOR)
    repo.git("switch", "-q", BRANCH)
    repo.commit({KNOBS: tuned(STOCK, 10, "forked")})
    assert "-m 1" in pick(repo, "merged", expect=2).err
    assert "no parent 3" in pick(repo, "merged", "-m", "3", expect=2).err
    options = ("-s", "-m", "1", "-X", "theirs")
    pick(repo, "merged", *options)
    repo.git("cherry-pick", "-x", *options, "merged")
    ours, gits = (repo.git("log", "-1", "--format=%T %an %ad %B", c) for c in (TOPIC, BRANCH))
    assert ours == gits and "Signed-off-by" in ours
