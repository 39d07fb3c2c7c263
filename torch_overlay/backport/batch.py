"""One backport command, over several branches. One branch's failure does not stop the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from torch_overlay.backport import scratches
from torch_overlay.backport.branches import Backport, BranchOutcome
from torch_overlay.backport.scratches import Request, Scratch
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.system.locking import locked
from torch_overlay.targets.checkout.git_trees import CommitTree, require_torch
from torch_overlay.targets.checkout.repository import Branch, Repository


def requests(
    repository: Repository,
    names: Sequence[str],
    chosen: Sequence[Fix],
    folders: Sequence[Path],
    topic: str | None = None,
    *,
    tests: bool = True,
) -> list[Request]:
    """Every name is checked before any branch is touched."""
    branches: dict[str, Branch] = {}
    named = list(map(repository.branch, names))
    for branch in _with_topic(repository, named, topic) if topic else named:
        require_torch(CommitTree(repository.git, branch.commit), branch.name)
        first = branches.setdefault(branch.topic, branch)
        if first.commit != branch.commit:
            raise OverlayError(
                f"{first.name} and {branch.name} would share the branch {branch.topic}",
                "Nothing was changed. Name one of them.",
            )
    fixes, patches = [fix.name for fix in chosen], list(map(str, folders))
    return [Request(branch, fixes, patches, tests) for branch in branches.values()]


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


def start(
    repository: Repository,
    catalog: Catalog,
    asked: Sequence[Request],
    *,
    dry_run: bool,
    hooks: bool,
) -> list[BranchOutcome]:
    with alone(repository):
        return [Backport(repository, catalog, request, dry_run, hooks).start() for request in asked]


def resume(
    repository: Repository,
    names: Sequence[str],
    folders: Sequence[Path],
    *,
    hooks: bool,
    skip: bool = False,
) -> list[BranchOutcome]:
    with alone(repository):
        waiting = [
            (scratch, request, catalogs.load(folders or list(map(Path, request.patches))))
            for scratch, request in stopped(repository, names)
        ]
        step = Backport.skip if skip else Backport.resume
        return [
            step(Backport(repository, catalog, request, hooks=hooks), scratch)
            for scratch, request, catalog in waiting
        ]


def abort(repository: Repository, names: Sequence[str]) -> list[BranchOutcome]:
    with alone(repository):
        return [
            Backport(repository, Catalog(()), request).abort(scratch)
            for scratch, request in stopped(repository, names)
        ]


@contextmanager
def alone(repository: Repository) -> Iterator[None]:
    with locked(repository.common):
        scratches.sweep(repository)
        yield


def stopped(
    repository: Repository, names: Sequence[str], command: str = "backport"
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
