"""A commit and a work tree, as source trees for the planner."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.planning.trees import FolderTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import blobs
from torch_overlay.targets.checkout.repository import Repository

_LANDMARKS = ("torch/__init__.py", "torch/nn/parallel/distributed.py")
_LISTED_WHOLE = ("torch", "test/distributed")  # as many of their files are read


@dataclass(frozen=True)
class CommitTree:
    git: Git
    commit: str

    @cached_property
    def ids(self) -> dict[str, str]:
        """The id of each plain file. A partial clone knows these without fetching the files."""
        rows = self.git.fields("ls-tree", "-rz", self.commit, "--", "torch", "version.txt")
        entries = (row.partition("\t") for row in rows)
        return {path: about.split()[2] for about, _, path in entries if about.startswith("100")}

    def read(self, path: str) -> bytes | None:
        if path not in self.ids or _is_stale_version(self, path):
            return None
        return blobs.read(self.git.folder, self.ids[path])

    def read_ahead(self, paths: Iterable[str]) -> None:
        blobs.read_ahead(self.git.folder, (self.ids[path] for path in paths if path in self.ids))


@dataclass(frozen=True)
class WholeTree:
    """Any file of a commit, such as a test. For a few files it is quicker than `CommitTree`."""

    git: Git
    commit: str  # an id, since what is read is remembered

    def read(self, path: str) -> bytes | None:
        if _is_stale_version(self, path):
            return None
        part = next((folder for folder in _LISTED_WHOLE if path.startswith(f"{folder}/")), path)
        rows = _listing(self.git.folder, self.commit, part)
        end = rows.find(b"\t%s\0" % os.fsencode(path))
        if end < 0:
            return None
        _, kind, name = rows[rows.rfind(b"\0", 0, end) + 1 : end].decode().split()
        return blobs.read(self.git.folder, name) if kind == "blob" else None


@lru_cache(maxsize=128)
def _listing(folder: Path, commit: str, part: str) -> bytes:
    """A partial clone has this too, and so never takes a file that it cannot fetch for absent."""
    return Git(folder).run("ls-tree", "-rz", commit, "--", part)


@dataclass(frozen=True)
class WorkTree:
    """The files on disk. Those that a sparse checkout leaves out are as in HEAD."""

    repository: Repository

    @property
    def path(self) -> Path:
        return self.repository.root / "torch"

    @cached_property
    def head(self) -> CommitTree:
        commit = self.repository.commit_of("HEAD")
        if not commit:
            raise OverlayError(f"{self.repository.root} has no commit", "Commit the sources first.")
        return CommitTree(self.repository.git, commit)

    @cached_property
    def left_out(self) -> set[str]:
        rows = self.repository.git.fields("ls-files", "-tz", "--", "torch", "version.txt")
        return {row[2:] for row in rows if row[0] == "S"}

    def read(self, path: str) -> bytes | None:
        if _is_stale_version(self, path):
            return None
        content = FolderTree(self.repository.root).read(path)
        return self.head.read(path) if content is None and path in self.left_out else content


@dataclass(frozen=True)
class AsCommitted(WorkTree):
    """A work tree with the line ends that a commit would have, as `git am` needs them."""

    def read(self, path: str) -> bytes | None:
        content = super().read(path)
        if content and b"\r\n" in content and b"\r\n" not in (self.head.read(path) or b""):
            return content.replace(b"\r\n", b"\n")
        return content


def head_of(git: Git) -> WholeTree:
    return WholeTree(git, git.text("rev-parse", "HEAD"))


def is_folder(git: Git, path: str) -> bool:
    """By the index, which also knows what a sparse checkout leaves out."""
    return bool(git.text("ls-files", "--", f"{path}/"))


def read_any(tree: CommitTree | WorkTree, path: str) -> bytes | None:
    """Any file of the repository, such as a test. A tree's own `read` knows the package best."""
    if isinstance(tree, WorkTree):
        content = FolderTree(tree.repository.root).read(path)
        return read_any(tree.head, path) if content is None else content
    done = tree.git.attempt("cat-file", "blob", f"{tree.commit}:{path}")
    return None if done.returncode else done.stdout


def work_tree(repository: Repository) -> WorkTree:
    if repository.root == repository.private:
        raise OverlayError(
            f"{repository.root} has no work tree", "Only `backport` works in a bare repository."
        )
    tree = WorkTree(repository)
    require_torch(tree, str(repository.root))
    return tree


def require_torch(tree: Tree, name: str) -> None:
    if all(tree.read(path) is None for path in _LANDMARKS):
        raise OverlayError(
            f"{name} is not a torch tree: it has no torch/__init__.py",
            "Nothing was changed. Name a checkout or branch of PyTorch.",
        )


def _is_stale_version(tree: Tree, path: str) -> bool:
    """A build writes torch/version.py, and it stays when the user switches to another release."""
    return path == "torch/version.py" and tree.read("version.txt") is not None
