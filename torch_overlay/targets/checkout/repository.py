"""A user's git repository: where it is, what its branches are, and what it is busy with."""

from dataclasses import dataclass
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.system.git import Git

_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass(frozen=True)
class Branch:
    name: str  # as the user gave it
    short: str  # without its remote
    commit: str
    own_topic: str = ""

    @property
    def topic(self) -> str:
        return self.own_topic or f"backport/{self.short}"


@dataclass(frozen=True)
class Repository:
    root: Path  # the top of the work tree; in a bare repository, its folder
    private: Path  # git's folder for this work tree
    common: Path  # git's folder for all of them

    @classmethod
    def at(cls, folder: Path) -> "Repository":
        folder = folder.resolve()
        hint = "--checkout takes a git clone of PyTorch."
        if not folder.is_dir():
            raise OverlayError(f"{folder} is not a folder", hint)
        git = Git(folder)
        found = git.attempt("rev-parse", "--absolute-git-dir")
        if found.returncode:
            said = found.stderr.decode(errors="replace").splitlines()
            raise OverlayError(f"{folder} is not a git repository that git can use", *said, hint)
        private = Path(git.text("rev-parse", "--absolute-git-dir"))
        common = (folder / git.text("rev-parse", "--git-common-dir")).resolve()
        root = Path(git.answer("rev-parse", "--show-toplevel") or private)
        if root != folder and (folder / "torch" / "__init__.py").exists():
            raise OverlayError(f"{folder} is not a git repository, but a folder in {root}", hint)
        return cls(root, private, common)

    @property
    def git(self) -> Git:
        return Git(self.root)

    def commit_of(self, name: str) -> str | None:
        return self.git.answer("rev-parse", "-q", "--verify", f"{name}^{{commit}}")

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.git.answer("merge-base", "--is-ancestor", ancestor, commit) is not None

    def is_ref(self, name: str) -> bool:
        """Whether it is the name of a branch or tag, here or on a remote."""
        kinds = ("refs", "refs/heads", "refs/tags", "refs/remotes", "refs/remotes/*")
        full = (name, *(f"{kind}/{name}" for kind in kinds))
        return bool(self.git.answer("for-each-ref", "--count=1", "--", *full))

    def branch(self, name: str) -> Branch:
        """A branch, tag or commit. As in `git switch`, a remote's branch needs no remote name."""
        remotes = self.git.text("remote").split()
        commit = self.commit_of(f"refs/heads/{name}")
        short = name
        if not commit:
            commit = self.commit_of(name) or self._on_a_remote(name, remotes)
            prefixes = ("refs/", "heads/", "tags/", "remotes/", *(f"{r}/" for r in remotes))
            for prefix in prefixes:
                short = short.removeprefix(prefix)
        if name == "HEAD":
            short = self.git.answer("symbolic-ref", "-q", "--short", "HEAD") or commit[:10]
        if self.git.answer("check-ref-format", f"refs/heads/backport/{short}") is None:
            short = commit[:10]
        return Branch(name, short, commit)

    def _on_a_remote(self, name: str, remotes: list[str]) -> str:
        found = {
            f"{remote}/{name}": commit
            for remote in remotes
            if (commit := self.commit_of(f"refs/remotes/{remote}/{name}"))
        }
        if not found:
            raise OverlayError(
                f"unknown branch {name!r} in {self.root}",
                "Nothing was changed. `git branch --all` lists the branches; "
                "a shallow or single-branch clone must fetch it first.",
            )
        if len(set(found.values())) > 1:
            raise OverlayError(f"{name!r} could be {' or '.join(found)}", "Name one of them.")
        return next(iter(found.values()))

    def require_identity(self) -> None:
        for role in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
            if self.git.answer("var", role) is None:
                raise OverlayError(
                    "git has no identity to commit with",
                    "Nothing was changed. Set one with `git config user.name NAME` "
                    "and `git config user.email ADDRESS`.",
                )

    def require_idle(self) -> None:
        for marker, operation in _OPERATIONS.items():
            if (self.private / marker).exists():
                raise OverlayError(
                    f"`git {operation}` is in progress in {self.root}",
                    f"Nothing was changed. End it with `git {operation} --continue` or `--abort`.",
                )
