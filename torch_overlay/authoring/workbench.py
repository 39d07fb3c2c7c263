"""The git work tree that `edit` makes and `save` reads. All its state is git's own."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.authoring import sources
from torch_overlay.authoring.ports import Port, Snapshot
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.diffs import is_torch_path
from torch_overlay.patchset.fixes import TRAILER
from torch_overlay.patchset.mailbox import IDENTITY
from torch_overlay.planning import code
from torch_overlay.planning.trees import Changes, FolderTree
from torch_overlay.system import atomic
from torch_overlay.system.git import Git

BASE = "refs/tags/release"
OPENED = "refs/overlay/opened"  # the commits as `edit` made them, or as they were last saved
CONFLICTS = "conflicts"  # the folder in which `save` leaves files to resolve
MARKER = re.compile(rb"^(<<<<<<<|>>>>>>>) ", re.M)
_SETTINGS = {"core.autocrlf": "false", "core.compression": "1", "gc.auto": "0"}


@dataclass(frozen=True)
class BenchCommit:
    """One commit of the work tree."""

    fix: str
    message: str
    author: str  # empty stands for git's user
    tree: Snapshot
    commit: str = ""


@dataclass(frozen=True)
class Workbench:
    git: Git
    release: str

    @classmethod
    def create(
        cls, folder: Path, release: str, patches: Sequence[Path], named: Sequence[str]
    ) -> "Workbench":
        shutil.copytree(sources.fetch(release), folder, dirs_exist_ok=True)
        bench = cls(Git(folder.absolute()), release)
        git = bench.git
        git.run("init", "-q")
        unset = {key: value for key, value in IDENTITY.items() if git.answer("config", key) is None}
        for key, value in (unset | _SETTINGS).items():
            git.run("config", key, value)
        for key, values in (("patches", patches), ("named", named)):
            for each in values:
                git.run("config", "--add", f"overlay.{key}", str(each))
        atomic.write({folder / ".git/info/exclude": f"__pycache__/\n/{CONFLICTS}/\n".encode()})
        git.run("add", "--all")
        bench._commit(f"torch {release}")
        git.run("update-ref", BASE, "HEAD")
        return bench

    @classmethod
    def at(cls, folder: Path) -> "Workbench":
        git = Git(folder.absolute())
        subject = git.answer("log", "-1", "--no-show-signature", "--format=%s", BASE, "--")
        found = re.fullmatch(r"torch (\d+\.\d+\.\d+)", subject or "")
        if not found or not (folder / ".git").exists():
            raise OverlayError(
                f"{folder} is not a work tree of ours", "`torch-overlay edit` makes one."
            )
        if git.answer("symbolic-ref", "HEAD") is None:
            raise OverlayError(f"{folder} has an unfinished rebase", "Finish it, then save again.")
        return cls(git, found[1])

    @property
    def patches(self) -> list[Path]:
        """The `--patches` folders that `edit` was given."""
        return [Path(folder) for folder in self._remembered("patches")]

    @property
    def named(self) -> list[str]:
        return self._remembered("named")

    def entries(self, tip: str = "HEAD") -> list[BenchCommit]:
        entries, tree = [], Snapshot(self.release, {})
        for commit in (self.git.answer("rev-list", "--reverse", f"{BASE}..{tip}") or "").split():
            log = ("log", "-1", "--no-show-signature", "--format=%an <%ae>%n%B", commit)
            author, _, message = self.git.text(*log).partition("\n")
            names = commit_messages.patches_in(message)
            if len(names) != 1:
                raise OverlayError(
                    f"commit {commit[:10]} must have one `{TRAILER}: NAME` line",
                    "Add that line to its message, or squash it into its fix with `git rebase -i`.",
                )
            paths = self.git.fields(
                "diff-tree", "-r", "-z", "--no-renames", "--name-only", f"{commit}^", commit
            )
            shown = {
                path: self.git.attempt("cat-file", "blob", f"{commit}:{path}") for path in paths
            }
            tree = tree.with_changes(
                {p: None if d.returncode else d.stdout for p, d in shown.items()}
            )
            entries.append(BenchCommit(names[0][0], message.strip(), author, tree, commit))
        return entries

    def uncommitted(self) -> Changes:
        paths = self.git.fields("diff", "-z", "--name-only", "--no-renames", "HEAD")
        paths += self.git.fields("ls-files", "-z", "--others", "--exclude-standard")
        return {path: FolderTree(self.git.folder).read(path) for path in paths}

    def write(self, entries: Iterable[BenchCommit]) -> None:
        """Make these the commits, and the files those of the last."""
        self.git.run("reset", "-q", "--mixed", BASE)
        staged = Snapshot(self.release, {})
        for entry in entries:
            for path, content in entry.tree.since(staged).items():
                if content is None:
                    self.git.run("update-index", "--force-remove", "--", path)
                else:
                    blob = self.git.text("hash-object", "-w", "--stdin", stdin=content)
                    self.git.run("update-index", "--add", "--cacheinfo", "100644", blob, path)
            self._commit(commit_messages.with_trailer(entry.message, entry.fix), entry.author)
            staged = entry.tree
        self.git.run("reset", "-q", "--hard")

    def mark_saved(self) -> None:
        self.git.run("update-ref", OPENED, "HEAD")
        shutil.rmtree(self.git.folder / CONFLICTS, ignore_errors=True)

    def _remembered(self, key: str) -> list[str]:
        return (self.git.answer("config", "-z", "--get-all", f"overlay.{key}") or "").split("\0")[
            :-1
        ]

    def _commit(self, message: str, author: str = "") -> None:
        options = ["--allow-empty", "--no-verify", "--no-gpg-sign", "--cleanup=whitespace"]
        options += [f"--author={author}"] if author else []
        self.git.run("commit", "-q", *options, "-F", "-", stdin=message.encode())


def ports_in(entries: Sequence[BenchCommit]) -> dict[str, Port]:
    """Each fix's commits, on top of whatever comes before them. Empty commits are left out."""
    found: dict[str, Port] = {}
    previous, last = Snapshot(entries[0].tree.release if entries else "", {}), ""
    for entry in entries:
        if entry.tree.since(previous):
            if entry.fix in found and entry.fix != last:
                raise OverlayError(
                    f"the commits of {entry.fix} do not follow each other",
                    "Bring them together with `git rebase -i release`, then save again.",
                )
            port = found.get(entry.fix, Port((previous,), (), ()))
            message = commit_messages.with_trailer(entry.message, entry.fix)
            found[entry.fix] = Port(
                (*port.trees, entry.tree), (*port.messages, message), (*port.authors, entry.author)
            )
            last = entry.fix
        previous = entry.tree
    return found


def problem_with(path: str, content: bytes | None) -> str:
    """Why a patch cannot leave the file so; empty if it can."""
    if not is_torch_path(path):
        return "is outside the torch package"
    if b"\0" in (content or b""):
        return "is binary, which a patch cannot carry"
    if MARKER.search(content or b""):
        return "still has conflict markers"
    error = code.syntax_error(content) if content and path.endswith(".py") else ""
    return f"is not valid Python: {error}" if error else ""
