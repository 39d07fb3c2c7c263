"""Picks that delete a module or a name which the branch still uses."""

import pytest

from ..repos import BRANCH
from .test_later_picks import pick
from .test_picks import states, upstream

USER, HOME = "torch/user.py", "torch/old/__init__.py"


@pytest.mark.parametrize("is_mended", [True, False], ids=["mended upstream", "broken there too"])
@pytest.mark.parametrize(
    ("before", "after", "use"),
    [
        ("def helper(): ...\n", None, "from torch.old import helper\n"),
        ("def helper(): ...\n", "", "from torch import old\nold.helper()\n"),
        ("from torch.knobs import setting_number_1\n", "", "from .old import setting_number_1\n"),
    ],
    ids=["module", "name", "offered name"],
)
def test_the_commit_that_ended_the_use_is_named(repo, before, after, use, is_mended):
    repo.commit({HOME: before, USER: use})
    earlier = upstream(repo, {USER: "" if is_mended else f"{use}# still\n"})
    repo.git("switch", "-q", "main")
    if after is None:
        repo.git("rm", "-q", HOME)
    repo.commit({} if after is None else {HOME: after})
    repo.git("switch", "-q", BRANCH)
    commit = repo.git("rev-parse", "main")
    if is_mended:
        stopped = pick(repo, commit, "--dry-run", expect=1).branch
        assert (stopped["conflicts"], stopped["changes"][0]["needs"]) == ([USER], [earlier])
    else:
        assert states(pick(repo, commit)) == [["picked"]]
