import re
import shutil
import subprocess
import sys

import pytest

from devtools import release_repo
from torch_overlay.patchset import catalog

from ..repos import ADDED, BRANCH, KNOBS, RELEASES, STOCK, TOPIC, Repo, install_of, overlay, tuned

ALL = ["first", "second", "third"]


def test_one_backport_gives_each_release_what_apply_gives(repo, tmp_path):
    fixes = catalog.load()
    done = repo.overlay(
        "backport", "--all", "--json", "--onto", *(f"release/{r}" for r in RELEASES)
    )
    for release, entry in zip(RELEASES, done.json["branches"], strict=True):
        install = install_of(release, tmp_path / release)
        applied = overlay("apply", "--all", "--python", install.python, "--json")
        changed = [fix["name"] for fix in applied.json["fixes"] if fix["changed"]]
        commits = [name for name in changed for _ in fixes.get(name).series]
        assert changed and repo.fixes_between(entry["branch"], entry["topic"]) == commits
        assert {fix["name"]: fix["state"] for fix in entry["fixes"]} == applied.states
        repo.git("switch", "-q", entry["topic"])
        site = Repo(install.site)
        stock = release_repo.files_of(release, release_repo.catalog_paths())
        patched = {
            p: c for p, c in site.files().items() if p.startswith("torch/") and stock.get(p) != c
        }
        touched = repo.git("diff", "--name-only", entry["branch"], "--", ":!test").splitlines()
        assert {path: (repo.root / path).read_bytes() for path in touched} == patched
    before = repo.whole_state()
    again = repo.overlay("backport", "--all", "--onto", *(f"release/{r}" for r in RELEASES))
    assert again.out.count("nothing to add") == len(RELEASES)
    assert repo.whole_state() == before


def test_a_commit_reads_as_upstreams_and_claims_nothing_false(repo):
    repo.overlay("backport", "--onto", BRANCH, "--fix", "fsdp2-dataclass")
    message = repo.git("log", "-1", "--format=%B", TOPIC)
    assert message.startswith("[release/2.10] [FSDP2] ")
    said = " ".join(message.split())
    assert "re-implements https://github.com/pytorch/pytorch/pull/174692" in said
    assert catalog.load().get("fsdp2-dataclass").upstream.commit in said
    assert message.count("Test Plan:") == message.count("Overlay-Fix:") == 1
    assert "cherry picked from" not in said
    assert repo.git("log", "-1", "--format=%an/%cn", TOPIC) == "Release Engineer/Release Engineer"


def test_the_users_branch_index_and_edits_stay(repo, backport):
    repo.write("README.md", "staged\n")
    repo.git("add", "README.md")
    repo.write(KNOBS, "an edit in the very file\n")
    repo.write(ADDED, "untracked\n")
    before, private = repo.users_state(), set((repo.root / ".git").iterdir())
    backport(repo)
    assert repo.fixes_between(BRANCH, TOPIC) == ALL
    assert repo.git("diff", "--name-only", BRANCH, TOPIC).split() == [ADDED, KNOBS]
    assert repo.users_state() == before
    assert set((repo.root / ".git").iterdir()) == private


def test_a_later_run_adds_only_what_is_missing(repo, backport, own):
    repo.overlay("backport", *own, "--onto", BRANCH, "--fix", "third")
    backport(repo)
    assert repo.fixes_between(BRANCH, TOPIC) == ["third", "first", "second"]


def test_a_branch_that_moved_on_gets_a_note_and_no_rewrite(repo, backport):
    backport(repo)
    tip = repo.git("rev-parse", TOPIC)
    repo.commit({"README.md": "newer\n"})
    assert "lacks the newest commits of release/2.10" in backport(repo).out
    assert repo.git("rev-parse", TOPIC) == tip


def test_a_fix_that_was_merged_and_reverted_goes_on_again(repo, backport):
    backport(repo)
    repo.git("merge", "-q", TOPIC)
    repo.git("revert", "--no-edit", "HEAD")
    backport(repo)
    assert repo.fixes_between(BRANCH, TOPIC) == ["third"]


def test_a_fork_that_took_upstreams_change_gets_no_second_copy(repo):
    changed = catalog.load().get("fsdp2-dataclass").series[0][-1].paths
    repo.git("checkout", "release/2.13", "--", *(changed & repo.files().keys()))
    repo.commit({})
    done = repo.overlay("backport", "--onto", BRANCH, "--fix", "fsdp2-dataclass", "--json")
    assert done.states == {"fsdp2-dataclass": "upstream"}
    assert done.branch["topic"] is None and not repo.git("branch", "--list", TOPIC)


def test_a_dry_run_tries_every_fix_and_keeps_nothing(repo, backport):
    repo.commit({KNOBS: tuned(tuned(STOCK, 10, "forked"), 48, "forked")})
    repo.hook("exit 1")
    before = repo.whole_state()
    done = backport(repo, "--dry-run", onto=(BRANCH, "release/2.8"), expect=1)
    assert [re.split("  +", row) for row in done.out.splitlines()[:4]] == [
        ["fix", BRANCH, "release/2.8"],
        ["first", "conflict", "needed"],
        ["second", "conflict", "needed"],
        ["third", "needed (merged)", "needed"],
    ]
    as_json = backport(repo, "--dry-run", "--json", expect=1)
    assert as_json.states == {"first": "conflict", "second": "conflict", "third": "needed"}
    assert as_json.branch["conflicts"] == [KNOBS]
    assert repo.whole_state() == before


@pytest.mark.parametrize(
    "options",
    [(), ("--depth=1", "--no-single-branch"), ("--filter=blob:none",), ("--filter=tree:0",)]
    + [("--bare",), ("--sparse",), ("--config=core.autocrlf=true",)],
    ids=lambda options: options[0] if options else "plain",
)
def test_clones_of_every_kind(repo, backport, options):
    clone = repo.clone(*options)
    config = clone.git("config", "--local", "-l")
    backport(repo, onto=("release/2.8",))
    backport(clone, onto=("release/2.8",))
    assert clone.tree("backport/release/2.8") == repo.tree("backport/release/2.8")
    assert clone.git("config", "--local", "-l") == config
    assert clone.work_trees() == 1


def test_a_partial_clone_fetches_only_what_it_needs(repo, backport):
    repo.commit({"aten/big.cpp": "// never needed\n"})
    unneeded = repo.git("rev-parse", "HEAD:aten/big.cpp")
    clone = repo.clone("--filter=blob:none", "--no-checkout")
    backport(clone)
    assert f"?{unneeded}" in clone.git("rev-list", "--objects", "--missing=print", TOPIC)


def test_a_partial_clone_without_its_remote_is_an_error_not_a_missing_file(repo, backport):
    clone = repo.clone("--filter=blob:none")
    shutil.rmtree(repo.root)
    assert "error:" in backport(clone, onto=("release/2.8",), expect=2).err


def test_remote_tracking_branches_and_tags_are_never_pushed_to(repo, backport):
    repo.git("tag", "-a", "-m", "Release", "v2.5.1", "release/2.5")
    clone, before = repo.clone(), repo.whole_state()[1]
    backport(clone, onto=("origin/release/2.8", "v2.5.1"))
    assert clone.git("log", "-1", "--format=%s", "backport/release/2.8")[:14] == "[release/2.8] "
    assert clone.fixes_between("v2.5.1", "backport/v2.5.1") == ALL
    assert repo.whole_state()[1] == before


def test_files_committed_with_crlf_stay_so(repo, backport):
    repo.commit({KNOBS: tuned(STOCK, 48, "forked").replace("\n", "\r\n")})
    backport(repo)
    repo.git("switch", "-q", TOPIC)
    wanted = tuned(tuned(tuned(tuned(STOCK, 48, "forked"), 10), 13), 50)
    assert repo.read(KNOBS) == wanted.replace("\n", "\r\n")


def test_the_users_own_rebase_is_no_obstacle(repo, backport):
    repo.commit({"README.md": "mine\n"})
    repo.git("rebase", "--exec", "false", "HEAD~1", check=False)
    backport(repo, onto=("release/2.8",))
    repo.git("rebase", "--continue")
    assert repo.fixes_between("release/2.8", "backport/release/2.8") == ALL


@pytest.mark.parametrize("hook", ["pre-commit", "post-commit"])
def test_a_kill_half_way_leaves_the_repository_usable(repo, backport, own, hook, tmp_path):
    repo.write("README.md", "uncommitted\n")
    before = repo.users_state()
    # The command leads a process group of its own, which holds only it, git and this hook.
    repo.hook(f"test -e {ADDED} && kill -KILL 0; exit 0", name=hook)
    command = ["backport", "--checkout", repo.root, *own, "--fix", "second", "--onto", BRANCH]
    killed = subprocess.run(
        [sys.executable, "-m", "torch_overlay", *command], start_new_session=True
    )
    assert killed.returncode == -9
    assert repo.users_state() == before and not repo.git("branch", "--list", TOPIC)
    repo.git("fsck")
    (repo.root / ".git/hooks" / hook).unlink()
    repo.commit({})
    backport(repo)
    assert repo.fixes_between(BRANCH, TOPIC) == ALL
    assert repo.work_trees() == 1 and not list(tmp_path.glob("*/backports/*"))


@pytest.mark.parametrize("folder", [".git/hooks", "tools/hooks"])
def test_a_failing_hook_is_shown_and_spares_the_other_branches(repo, backport, folder):
    repo.git("config", "core.hooksPath", folder)
    repo.hook('grep -q "^.release/2.8" "$1" || { echo no ticket; exit 1; }', folder, "commit-msg")
    done = backport(repo, onto=(BRANCH, "release/2.8"), expect=2)
    assert "no ticket" in done.err and "--no-hooks" in done.err
    assert repo.git("branch", "--list", "backport/*").split() == ["backport/release/2.8"]
    assert repo.work_trees() == 1
    backport(repo, "--no-hooks")
    assert repo.fixes_between(BRANCH, TOPIC) == ALL


def unknown_branch(repo):
    return ("release/2.8", "release/9.9"), "unknown branch 'release/9.9'"


def not_torch(repo):
    repo.git("branch", "site", repo.git("commit-tree", "-m", "Site", "HEAD:torch/nn"))
    return ("site",), "site is not a torch tree"


def no_identity(repo):
    repo.git("config", "--remove-section", "user")
    repo.git("config", "--global", "--unset", "user.email")
    return (BRANCH,), "no identity"


def topic_checked_out(repo):
    repo.git("switch", "-q", "-c", TOPIC)
    return (BRANCH,), "is checked out in"


def name_in_the_way(repo):
    repo.git("branch", "backport")
    return (BRANCH,), "stands in the way"


def one_name_on_two_remotes(repo):
    for remote, release in (("origin", "2.5"), ("vendor", "2.8")):
        repo.git("remote", "add", remote, repo.root)
        repo.git("update-ref", f"refs/remotes/{remote}/stable", f"release/{release}")
    return ("stable",), "could be origin/stable or vendor/stable"


@pytest.mark.parametrize(
    "arrange",
    [unknown_branch, not_torch, no_identity, topic_checked_out, name_in_the_way]
    + [one_name_on_two_remotes],
)
def test_refusals_change_nothing(repo, backport, arrange):
    onto, message = arrange(repo)
    before = repo.whole_state()
    assert message in backport(repo, onto=onto, expect=2).err
    assert repo.whole_state() == before


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "needs a branch"),
        (("--continue",), "nothing to continue"),
        (("--abort",), "nothing to continue or abort"),
        (("--onto", BRANCH, "--quick"), "belong to --verify"),
        (("--onto", BRANCH, "--verify", "--python", "no-such-python"), "no such interpreter"),
    ],
)
def test_wrong_usage(repo, args, message):
    assert message in repo.overlay("backport", *args, expect=2).err
    assert not repo.git("branch", "--list", TOPIC)
