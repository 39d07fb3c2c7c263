"""The branches that one command works on: those that it names, or those that have stopped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torch_overlay.branches import scratches
from torch_overlay.branches.scratches import Request, Scratch
from torch_overlay.errors import OverlayError
from torch_overlay.system.locks import locked
from torch_overlay.targets.checkout.git_trees import CommitTree, require_torch
from torch_overlay.targets.checkout.repository import Branch, Repository


def named(
    repository: Repository,
    names: Sequence[str],
    topic: str | None,
) -> list[Branch]:
    """Every name is checked before any branch is touched."""
    branches: dict[str, Branch] = {}
    given = list(map(repository.branch, names))
    for branch in _with_topic(repository, given, topic) if topic else given:
        require_torch(CommitTree(repository.git, branch.commit), branch.name)
        first = branches.setdefault(branch.topic, branch)
        if first.commit != branch.commit:
            raise OverlayError(
                f"{first.name} and {branch.name} would share the branch {branch.topic}",
                "Nothing was changed. Name one of them.",
            )
    return list(branches.values())


def _with_topic(repository: Repository, branches: Sequence[Branch], topic: str) -> Iterator[Branch]:
    """Several branches get NAME/BRANCH each."""
    if (
        topic.startswith("-")
        or repository.git.answer("check-ref-format", f"refs/heads/{topic}") is None
    ):
        raise OverlayError(f"{topic!r} cannot name a branch", "Choose another --topic.")
    if topic in (branch.short for branch in branches):
        raise OverlayError(f"{topic} is the release branch itself", "Choose another --topic.")
    is_one = len({branch.short for branch in branches}) == 1
    return (replace(b, own_topic=topic if is_one else f"{topic}/{b.short}") for b in branches)


@contextmanager
def alone(repository: Repository) -> Iterator[None]:
    with locked(repository.common):
        scratches.sweep(repository)
        yield


def stopped(
    repository: Repository, names: Sequence[str], command: str
) -> list[tuple[Scratch, Request]]:
    found = [
        (scratch, request)
        for scratch, request in scratches.stopped(repository)
        if request.command == command
        and (not names or {request.branch.name, request.branch.short} & set(names))
    ]
    if not found:
        raise OverlayError(
            f"no {command}{' onto ' * bool(names)}{' or '.join(names)} "
            f"has stopped at a conflict in {repository.root}",
            f"There is nothing to continue or abort. `{command} --onto BRANCH` starts one.",
        )
    return found
