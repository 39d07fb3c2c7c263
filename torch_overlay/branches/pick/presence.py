"""Whether a branch already has a commit, by its history and by its content."""

from torch_overlay.patchset import commit_messages
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger
from torch_overlay.targets.checkout.git_trees import WholeTree
from torch_overlay.targets.checkout.repository import Repository


def standing_commit(repository: Repository, origin: str, head: str) -> str | None:
    """The commit itself or its newest pick, unless a later message says that it is reverted."""
    if not origin:
        return None
    git = repository.git
    # Nothing that the change is built on can mention it, and PyTorch's history is long.
    known = [f"^{origin}^"] if repository.commit_of(f"{origin}^") else []
    picked = f"--grep=(cherry picked from commit {origin})"
    commit = git.text("rev-list", "-1", "--topo-order", "-F", picked, head, *known, "--")
    if not commit and known and repository.contains(head, origin):
        commit = origin
    if not commit:
        return None
    # A revert that was itself picked names the origin, and not the branch's commit.
    options = ("--no-show-signature", "--format=%B", "-F", f"--grep={commit_messages.REVERTS}")
    reverted = tuple(commit_messages.reverted_in(git.text("log", *options, f"{commit}..{head}")))
    return None if commit.startswith(reverted) or origin.startswith(reverted) else commit


def is_in_force(git: Git, commit: str, head: str) -> bool:
    """A commit can be undone without a word."""
    return ledger.delta_of(git.folder, commit).mostly_stands(WholeTree(git, head))
