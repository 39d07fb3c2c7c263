"""Puts a work tree's uncommitted edits into the commit that they belong to."""

from collections.abc import Sequence
from dataclasses import replace

from torch_overlay.authoring import ports
from torch_overlay.authoring.workbench import BenchCommit, Workbench, problem_with
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import mailbox
from torch_overlay.planning.trees import Changes

_BY_HAND = "Or commit them yourself, with `git commit --amend` or `git rebase -i release`."


def absorbed(bench: Workbench, commits: list[BenchCommit], into: str | None) -> list[BenchCommit]:
    changes = bench.uncommitted()
    if not changes:
        return commits
    for path, content in changes.items():
        if problem := problem_with(path, content):
            raise OverlayError(f"the uncommitted {path} {problem}", "Mend that, then save again.")
    first = _owner(bench, commits, changes, into)
    top = commits[-1].tree
    rewritten = commits[:first]
    for commit in commits[first:]:
        merged = ports.merge(top, commit.tree, top.with_changes(changes))
        if merged.conflicts:
            raise OverlayError(
                f"the uncommitted changes to {', '.join(merged.conflicts)} are in lines that a "
                f"commit after that of {commit.fix} wrote",
                f"Name that fix with --into. {_BY_HAND}",
            )
        rewritten.append(replace(commit, tree=merged.tree))
    return rewritten


def _owner(
    bench: Workbench, commits: Sequence[BenchCommit], changes: Changes, into: str | None
) -> int:
    """A commit of the named fix. Among several, the one that wrote the changed lines."""
    name = into or (bench.named[0] if len(bench.named) == 1 else None)
    among = [n for n, commit in enumerate(commits) if name in (None, commit.fix)]
    blamed = _blamed(bench, commits, changes) if among else set()
    authors = [n for n in among if commits[n].commit in blamed]
    if len({commits[n].fix for n in authors or among}) != 1:
        raise OverlayError(
            f"{bench.git.folder} has uncommitted changes, "
            + (f"but no commit of {name}" if name else "and they could be those of several fixes"),
            f"Name their fix with --into. {_BY_HAND}",
        )
    return (authors or among)[-1]


def _blamed(bench: Workbench, commits: Sequence[BenchCommit], changes: Changes) -> set[str]:
    found = set()
    for path, content in changes.items():
        if not (old := commits[-1].tree.read(path)):
            continue
        rows = bench.git.run("blame", "-sl", "HEAD", "--", path).split(b"\n")
        authors = [row.partition(b" ")[0].decode() for row in rows]
        for hunk in mailbox.hunks(old, content or b""):
            for edit in hunk.edits:
                at = hunk.old_start - 1 + len(edit.above)
                lines = authors[at : at + edit.old.count(b"\n")]
                around = set(authors[max(at - 1, 0) : at + 1])
                found |= set(lines) or (around if len(around) == 1 else set())
    return found
