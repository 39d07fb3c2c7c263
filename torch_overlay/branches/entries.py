"""Files as git names them, and commits made of them without a work tree."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from torch_overlay.patchset.mailbox import IDENTITY
from torch_overlay.planning.trees import Changes
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer

Entry = tuple[str, str]  # a mode and a blob
Entries = Mapping[str, Entry | None]  # by path; None stands for no file

PLAIN = "100644"


def listing(git: Git, commit: str, paths: Iterable[str] = ()) -> dict[str, Entry]:
    """With no paths, every file."""
    rows = (row.partition("\t") for row in git.fields("ls-tree", "-rz", commit, "--", *paths))
    return {path: (about.split()[0], about.split()[2]) for about, _, path in rows}


def sides(git: Git, old: str, new: str) -> tuple[dict[str, Entry | None], dict[str, Entry | None]]:
    """The files that differ between two commits or trees, as in each."""
    words = git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
    rows = {path: row[1:].split() for row, path in zip(words[::2], words[1::2], strict=True)}

    def side(n: int) -> dict[str, Entry | None]:
        return {p: (row[n], row[n + 2]) if int(row[n]) else None for p, row in rows.items()}

    return side(0), side(1)


def content(git: Git, entry: Entry | None) -> bytes | None:
    return git.attempt("cat-file", "blob", entry[1]).stdout if entry else None


def written(git: Git, text: bytes | None, mode: str = PLAIN) -> Entry | None:
    return None if text is None else (mode, git.text("hash-object", "-w", "--stdin", stdin=text))


def stored(git: Git, changes: Changes) -> Entries:
    """With the mode and the line ends that each file has in HEAD."""
    there = listing(git, "HEAD", changes)
    found = {}
    for path, text in changes.items():
        text = committer.with_line_ends_of(content(git, there.get(path)), text)
        found[path] = written(git, text, there[path][0] if path in there else PLAIN)
    return found


def put_in_conflict(git: Git, path: str, stages: Sequence[Entry]) -> None:
    """`stages` are the base, the branch's file and the change's."""
    rows = [f"0 {'0' * 40}\t{path}\0"]
    rows += [f"{mode} {blob} {n}\t{path}\0" for n, (mode, blob) in enumerate(stages, 1)]
    git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)))


@contextmanager
def index_of(git: Git, start: str | None, entries: Entries) -> Iterator[Git]:
    """A git whose index is a throwaway: the files of `start`, with these in their place."""
    with tempfile.TemporaryDirectory(prefix="torch-overlay-") as folder:
        aside = Git(git.folder, {"GIT_INDEX_FILE": f"{folder}/index"}, {"core.sparseCheckout": "0"})
        aside.run("read-tree", start or "--empty")
        gone = ("0", "0" * 40)
        rows = (f"{' '.join(entry or gone)}\t{path}\0" for path, entry in entries.items())
        aside.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(rows)))
        yield aside


def commit(
    git: Git, parent: str | None, entries: Entries, message: str, author: Mapping[str, str]
) -> str:
    """A commit on no branch. `author` holds git's GIT_AUTHOR_ variables."""
    with index_of(git, parent, entries) as aside:
        tree = aside.text("write-tree")
    writer = replace(git, variables=author, settings={**IDENTITY, "commit.gpgSign": "false"})
    parents = ("-p", parent) if parent else ()
    return writer.text(
        "commit-tree", *parents, tree, stdin=message.encode(errors="surrogateescape")
    )


def authorship(name: str, address: str, date: str) -> dict[str, str]:
    pairs = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": address, "GIT_AUTHOR_DATE": date}
    return {key: value for key, value in pairs.items() if value}
