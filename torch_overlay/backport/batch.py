"""One backport command, over several branches. One branch's failure does not stop the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    repository: Repository, names: Sequence[str], chosen: Sequence[Fix], folders: Sequence[Path]
) -> list[Request]:
    """Every name is checked before any branch is touched."""
    branches: dict[str, Branch] = {}
    for branch in map(repository.branch, names):
        require_torch(CommitTree(repository.git, branch.commit), branch.name)
        first = branches.setdefault(branch.topic, branch)
        if first.commit != branch.commit:
            raise OverlayError(
                f"{first.name} and {branch.name} would share the branch {branch.topic}",
                "Nothing was changed. Name one of them.",
            )
    fixes, patches = [fix.name for fix in chosen], list(map(str, folders))
    return [Request(branch, fixes, patches) for branch in branches.values()]


def start(
    repository: Repository,
    catalog: Catalog,
    asked: Sequence[Request],
    *,
    dry_run: bool,
    hooks: bool,
) -> list[BranchOutcome]:
    with _alone(repository):
        return [Backport(repository, catalog, request, dry_run, hooks).start() for request in asked]


def resume(
    repository: Repository, names: Sequence[str], folders: Sequence[Path], *, hooks: bool
) -> list[BranchOutcome]:
    with _alone(repository):
        waiting = [
            (scratch, request, catalogs.load(folders or list(map(Path, request.patches))))
            for scratch, request in _stopped(repository, names)
        ]
        return [
            Backport(repository, catalog, request, hooks=hooks).resume(scratch)
            for scratch, request, catalog in waiting
        ]


def abort(repository: Repository, names: Sequence[str]) -> list[BranchOutcome]:
    with _alone(repository):
        return [
            Backport(repository, Catalog(()), request).abort(scratch)
            for scratch, request in _stopped(repository, names)
        ]


@contextmanager
def _alone(repository: Repository) -> Iterator[None]:
    with locked(repository.common):
        scratches.sweep(repository)
        yield


def _stopped(repository: Repository, names: Sequence[str]) -> list[tuple[Scratch, Request]]:
    found = [
        (scratch, request)
        for scratch, request in scratches.stopped(repository)
        if not names or {request.branch.name, request.branch.short} & set(names)
    ]
    if not found:
        raise OverlayError(
            f"no backport{' onto ' * bool(names)}{' or '.join(names)} "
            f"has stopped at a conflict in {repository.root}",
            "There is nothing to continue or abort. `backport --onto BRANCH` starts one.",
        )
    return found
