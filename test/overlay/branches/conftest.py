import pytest

from ..repos import BRANCH, TOPIC


@pytest.fixture
def fork(repo, backport):
    """Its release branch has the three small fixes. The tag `stock` is from before them."""
    repo.git("tag", "stock")
    backport(repo)
    repo.git("merge", "-q", "--ff-only", TOPIC)
    return repo


@pytest.fixture
def refresh(own):
    def call(repo, *args, expect=0):
        options = ("--refresh", "--onto", BRANCH, "--json")
        return repo.overlay("backport", *own, *options, *args, expect=expect)

    return call
