"""Temporary git work trees that hold only the files to change, until a pick stops in one.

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
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch_overlay.branches import entries
from torch_overlay.errors import OverlayError
from torch_overlay.system import atomic
from torch_overlay.system.cache import cache_dir
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer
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
    tests: bool = True  # whether the commits carry them
    skipped: list[str] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)  # for `pick`, which has no fixes
    takes_off: bool = False  # fixes have yet to come off, for --refresh or --before-merge
    merging: list[str] = field(default_factory=list)  # the name and commit for --before-merge
    signoff: bool = False
    mainline: int | None = None
    strategy_options: list[str] = field(default_factory=list)

    @property
    def command(self) -> str:
        return "pick" if self.changes else "backport"


@dataclass(frozen=True)
class Scratch:
    folder: Path
    private: Path  # git's folder for it

    def git(self, settings: Mapping[str, str]) -> Git:
        return Git(self.folder, settings={**committer.SETTINGS, **_SPARSE, **settings})

    @property
    def is_linked(self) -> bool:
        """False once the folder is deleted, or the repository was moved or copied."""
        try:
            link = os.fsdecode((self.folder / ".git").read_bytes()).removeprefix("gitdir: ")
            return (self.folder / link.rstrip("\n")).samefile(self.private)
        except OSError:
            return False

    def require_linked(self, command: str) -> None:
        if not self.is_linked:
            raise OverlayError(
                f"the work tree {self.folder} is gone, or no longer tied to this repository",
                "If you moved the repository, run `git worktree repair`. "
                f"Otherwise run `{command} --abort` and start again.",
            )

    def include(self, paths: Iterable[str]) -> None:
        """Check out these files too. `git sparse-checkout` would change the repository's config."""
        patterns = ("/" + re.sub(r"[][*? \\]", r"\\\g<0>", path) + "\n" for path in paths)
        with (self.private / "info" / "sparse-checkout").open("ab") as file:
            file.write(os.fsencode("\n" + "".join(patterns)))
        self.git({}).run("read-tree", "-m", "-u", "HEAD")

    def fill(self) -> None:
        """Check out every other file too, in the middle of a merge."""
        git = replace(self.git({}), settings={"core.sparseCheckout": "false"})
        left_out = {}
        for row in git.fields("ls-files", "-stz"):
            about, _, path = row.partition("\t")
            if about[0] == "S":
                left_out[path] = (about.split()[1], about.split()[2])
        # From an index of their own. So git leaves the merge alone, and fetches them all at once.
        with entries.index_of(git, None, left_out) as aside:
            tree = aside.text("write-tree", "--missing-ok")
            aside.run("read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
        (self.private / "info" / "sparse-checkout").write_text("/*\n")
        paths = os.fsencode("".join(f"{path}\0" for path in left_out))
        git.run("update-index", "--no-skip-worktree", "-z", "--stdin", stdin=paths)
        git.attempt("update-index", "-q", "--unmerged", "--refresh")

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
    try:
        (scratch.private / "info").mkdir(exist_ok=True)
        # The dot files at the top come along because hooks are configured there.
        (scratch.private / "info" / "sparse-checkout").write_text("/.*\n!/.*/")
        scratch.include(paths)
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


def waiting_for(repository: Repository, topic: str) -> tuple[Scratch, Request] | None:
    for scratch, request in stopped(repository):
        if request.branch.topic == topic and scratch.folder.exists():
            return scratch, request
        if request.branch.topic == topic:
            scratch.remove()  # the user deleted the folder
    return None


def require_kind(waiting: Request, command: str) -> None:
    if (other := waiting.command) != command:
        raise OverlayError(
            f"a {other} onto {waiting.branch.topic} has stopped at a conflict",
            f"End it with `{other} --continue` or `{other} --abort`, or name another with --topic.",
        )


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
