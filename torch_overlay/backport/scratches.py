"""Temporary git work trees that hold only the files to change.

Note [Progress lives in git]
A backport keeps no file of its own. Its commits are on the detached HEAD of a work tree, a
conflict is a cherry-pick in progress there, and what was asked for is the reason of the work
tree's lock, which `git worktree list --verbose` shows. The topic branch moves once, at the end.
So a killed run leaves only a work tree marked as running, which the next run removes.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from torch_overlay.system import atomic
from torch_overlay.system.cache import cache_dir
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import writing
from torch_overlay.targets.checkout.repository import Branch, Repository

_RUNNING = "torch-overlay backport is running"
_STOPPED = "torch-overlay backport waits for --continue or --abort: "
_SPARSE = {
    "core.sparseCheckout": "true",
    "core.sparseCheckoutCone": "false",
    "index.sparse": "false",
    "core.fsmonitor": "false",
    "submodule.recurse": "false",
}


@dataclass(frozen=True)
class Request:
    branch: Branch
    fixes: list[str]
    patches: list[str]  # the user's own folders of fixes


@dataclass(frozen=True)
class Scratch:
    folder: Path
    private: Path  # git's folder for it

    def git(self, settings: Mapping[str, str]) -> Git:
        return Git(self.folder, settings={**writing.SETTINGS, **_SPARSE, **settings})

    @property
    def is_linked(self) -> bool:
        """False once the folder is deleted, or the repository was moved or copied."""
        try:
            link = os.fsdecode((self.folder / ".git").read_bytes()).removeprefix("gitdir: ")
            return (self.folder / link.rstrip("\n")).samefile(self.private)
        except OSError:
            return False

    def keep(self, request: Request) -> None:
        # `git worktree lock` cannot change a reason in one step.
        atomic.write({self.private / "locked": (_STOPPED + json.dumps(asdict(request))).encode()})

    def remove(self) -> None:
        if self.is_linked:
            with suppress(FileNotFoundError):
                if Path.cwd().is_relative_to(self.folder):
                    os.chdir(self.folder.parent)
            shutil.rmtree(self.folder)
        shutil.rmtree(self.private)
        with suppress(OSError):  # other work trees remain
            self.private.parent.rmdir()


def create(repository: Repository, name: str, commit: str, paths: Iterable[str]) -> Scratch:
    folder = _new_folder(re.sub(r"[^\w.]+", "-", name) + "-")
    options = ("-q", "--no-checkout", "--detach", "--lock", "--reason", _RUNNING)
    try:
        repository.git.run("worktree", "add", *options, folder, commit)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    scratch = Scratch(folder, Path(Git(folder).text("rev-parse", "--absolute-git-dir")))
    # `git sparse-checkout` would change the repository's config. The dot files at the top
    # come along because hooks are configured there.
    patterns = ["/.*", "!/.*/", *("/" + re.sub(r"[][*? ]", r"\\\g<0>", path) for path in paths)]
    try:
        (scratch.private / "info").mkdir(exist_ok=True)
        (scratch.private / "info" / "sparse-checkout").write_bytes(os.fsencode("\n".join(patterns)))
        scratch.git({}).run("read-tree", "-m", "-u", "HEAD")
    except BaseException:
        scratch.remove()
        raise
    return scratch


def stopped(repository: Repository) -> list[tuple[Scratch, Request]]:
    """The work trees that wait for the user."""
    found = []
    for scratch, reason in _ours(repository):
        if reason.startswith(_STOPPED):
            fields = json.loads(reason.removeprefix(_STOPPED))
            found.append((scratch, Request(**fields | {"branch": Branch(**fields["branch"])})))
    return found


def sweep(repository: Repository) -> None:
    """Remove what a killed run left. The caller holds the repository's lock."""
    for scratch, reason in _ours(repository):
        if reason == _RUNNING:
            scratch.remove()


def outside(repository: Repository) -> Repository:
    """The same repository, but not seen from one of our work trees, which may be removed."""
    if all(scratch.private != repository.private for scratch, _ in _ours(repository)):
        return repository
    common = repository.common
    return Repository(common.parent if common.name == ".git" else common, common, common)


def _ours(repository: Repository) -> list[tuple[Scratch, str]]:
    found = []
    for lock in sorted(repository.common.glob("worktrees/*/locked")):
        reason = lock.read_text(errors="replace").strip()
        if reason.startswith((_RUNNING, _STOPPED)):
            link = lock.with_name("gitdir")
            place = os.fsdecode(link.read_bytes()).rstrip("\n") if link.exists() else "gone/.git"
            found.append((Scratch((lock.parent / place).resolve().parent, lock.parent), reason))
    return found


def _new_folder(prefix: str) -> Path:
    """In the cache, so that a half-resolved conflict outlives a reboot."""
    try:
        (cache_dir() / "backports").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=cache_dir() / "backports")).resolve()
    except OSError:
        return Path(tempfile.mkdtemp(prefix=prefix)).resolve()
