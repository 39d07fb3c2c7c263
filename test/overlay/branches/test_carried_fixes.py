"""A commit of ours does not vouch for a fix that git has since broken without a trace."""

from devtools import release_repo

from ..repos import BRANCH, TOPIC


def status_of(repo, name):
    (fix,) = repo.overlay("status", "--check", "--json", name, expect=1).json["fixes"]
    return fix


def test_a_fix_that_was_picked_to_a_release_that_needs_another_variant(repo):
    name = "dtensor-scale-partial"
    repo.overlay("backport", "--onto", BRANCH, "--fix", name, "--no-tests")
    files = release_repo.files_of("2.11", release_repo.catalog_paths())
    repo.commit({path: content.decode() for path, content in files.items()})
    repo.git("cherry-pick", TOPIC)
    repo.git("branch", "-D", TOPIC)

    status = status_of(repo, name)
    assert status["state"] == "conflict" and "--refresh" in status["detail"]

    repo.overlay("backport", "--onto", BRANCH, "--refresh", "--fix", name, "--no-tests")
    repo.git("merge", TOPIC)
    assert repo.overlay("status", "--check", "--json", name).states == {name: "applied"}


def test_a_deletion_that_was_lost_to_the_forks_rewording(repo):
    name, path = "fsdp1-clip-mixed-dtypes", "torch/distributed/fsdp/fully_sharded_data_parallel.py"
    repo.overlay("backport", "--onto", BRANCH, "--fix", name, "--no-tests")
    reworded = repo.read(path).replace("Requires uniform dtype across", "It takes one dtype for")
    repo.commit({path: reworded})
    repo.git("merge", "-X", "ours", TOPIC)

    assert "It takes one dtype for" in repo.read(path)
    assert status_of(repo, name)["state"] == "conflict"
