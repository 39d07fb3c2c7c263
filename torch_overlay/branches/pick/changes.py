"""What the user names, as commits: a commit, a range, or a patch file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from torch_overlay.branches import entries
from torch_overlay.branches.pick import patch_files
from torch_overlay.errors import OverlayError
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.repository import Repository

MOST = 200  # commits in one command


class Progress(str, Enum):
    WAITING = "waiting"
    PICKED = "picked"
    PRESENT = "present"  # the branch has it
    CONFLICT = "conflict"
    SKIPPED = "skipped"


@dataclass
class Change:
    """One commit to pick, and what became of it on one branch."""

    source: str  # a commit in this repository that makes the change, with its author and message
    origin: str  # its id where it comes from; empty if a patch file does not say
    subject: str
    state: Progress = Progress.WAITING
    commit: str = ""  # on the topic branch
    parent: str = ""  # the commit that it was put on
    moved: dict[str, str] = field(default_factory=dict)  # where the branch has its files
    start: str = ""  # the commit before our backports of it came off
    replaces: list[str] = field(default_factory=list)  # those backports
    needs: list[str] = field(default_factory=list)  # earlier commits that would cure its conflict

    def __post_init__(self) -> None:
        self.state = Progress(self.state)  # It may come from JSON.

    @property
    def name(self) -> str:
        return (self.origin or self.source)[:10]


def named(
    repository: Repository, words: Sequence[str], tips: Sequence[str], mainline: int | None
) -> list[Change]:
    """`tips` are the commits that the changes are meant for. `mainline` is a merge's parent."""
    found: dict[str, str] = {}
    for word in words:
        found |= dict(_commits(repository, word, tips, mainline))
        if len(found) > MOST:
            raise OverlayError(f"{word} is over the limit of {MOST} commits", "Name fewer.")
    git = repository.git
    return [Change(c, origin, about(git, c, "%s")) for c, origin in found.items()]


def about(git: Git, commit: str, placeholders: str) -> str:
    options = ("-1", "--no-show-signature", "--encoding=UTF-8", f"--format={placeholders}")
    return git.text("log", *options, commit, "--")


def _commits(
    repository: Repository, word: str, tips: Sequence[str], mainline: int | None
) -> Iterator[tuple[str, str]]:
    git = repository.git
    if Path(word).is_file() or word.endswith((".patch", ".diff")):
        yield from patch_files.as_commits(repository, Path(word), tips)
        return
    hint = "Name a commit that is fetched here, a range such as A..B, or a .patch file."
    if ".." in word:
        options: tuple[str, ...] = ("--reverse", "--topo-order", f"--max-count={MOST + 1}")
        # With a mainline, a merge stands for the commits that it brings.
        options += ("--first-parent",) if mainline == 1 else () if mainline else ("--no-merges",)
        commits = (git.answer("rev-list", *options, "--end-of-options", word, "--") or "").split()
    else:
        commits = list(filter(None, [repository.commit_of(word)]))
    if not commits:
        raise OverlayError(f"{word!r} names no commit in {repository.root}", hint)
    for commit in commits:
        parents = about(git, commit, "%P").split()
        if len(parents) > 1 and not mainline:
            raise OverlayError(
                f"{word} is a merge",
                f"Pick it as one commit with -m 1, or what it brings as {word}^..{word}^2",
            )
        if not parents:
            raise OverlayError(
                f"{commit[:10]} has no parent here, so its change is unknown",
                "In a shallow clone, run `git fetch --deepen 1`.",
            )
        if (mainline or 1) > len(parents):
            raise OverlayError(f"{commit[:10]} has no parent {mainline}", "Choose another with -m.")
        is_merge = mainline and len(parents) > 1
        yield _against(git, commit, parents[(mainline or 1) - 1]) if is_merge else commit, commit


def _against(git: Git, merge: str, parent: str) -> str:
    """The merge as a commit with that one parent."""
    author = entries.authorship(*about(git, merge, "%an%n%ae%n%aI").split("\n"))
    files = entries.sides(git, parent, merge)[1]
    return entries.commit(git, parent, files, about(git, merge, "%B"), author)
