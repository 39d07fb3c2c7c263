"""Git's three-way merge of one fix, and the end of one that stopped at a conflict."""

import re
from dataclasses import replace

from torch_overlay.backport import bases
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning.trees import Changes, FolderTree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import writing
from torch_overlay.targets.checkout.git_trees import CommitTree

_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.M)
# A recorded resolution would pick a side unasked.
_TRIAL = writing.NO_HOOKS | {"commit.gpgSign": "false", "rerere.enabled": "false"}


def merge(
    git: Git, catalog: Catalog, fix: Fix, index: int, variant: Variant, branch: str
) -> list[str]:
    """Stage the merged patch. Or return the files in conflict, with a cherry-pick in progress."""
    git = replace(git, settings={**git.settings, **_TRIAL})
    head = git.text("rev-parse", "HEAD")
    base, patched = bases.find(CommitTree(git, head), catalog, fix, variant)
    # This message is used only if the cherry-pick stops.
    message = commit_messages.compose(
        fix, index, variant, branch, "Conflicts were resolved by hand."
    )
    pick = _commit_aside(git, patched, _commit_aside(git, base, head, "Base"), message)
    git.run("reset", "-q", "--hard", head)
    done = git.attempt("cherry-pick", "--keep-redundant-commits", pick)
    if not done.returncode:
        git.run("reset", "-q", "--soft", head)
        return []
    if conflicts := list(unmerged(git)):
        return conflicts
    said = done.stderr.decode(errors="replace").splitlines()
    raise OverlayError(f"git could not merge {fix.name}", *said)


def has_staged(git: Git) -> bool:
    return git.answer("diff-index", "--cached", "--quiet", "HEAD") is None


def unmerged(git: Git) -> dict[str, set[str]]:
    """The index stages of each file in conflict: 1 for the base, 2 the branch, 3 the fix."""
    stages: dict[str, set[str]] = {}
    for row in git.fields("ls-files", "-uz"):
        about, _, path = row.partition("\t")
        stages.setdefault(path, set()).add(about[-1])
    return stages


def unresolved(git: Git, since: str) -> list[str]:
    """Files with markers, staged or not, and those of which the user must keep or drop one."""
    stages = unmerged(git)
    changed = git.fields("diff-index", "-z", "--name-only", since, "--")
    disk = FolderTree(git.folder)
    marked = {path for path in {*changed, *stages} if _MARKER.search(disk.read(path) or b"")}
    return sorted(marked | {path for path in stages if not {"2", "3"} <= stages[path]})


def stopped_at(git: Git) -> tuple[str, str] | None:
    """The fix and the message of the cherry-pick in progress."""
    message = git.answer("log", "-1", "--no-show-signature", "--format=%B", "CHERRY_PICK_HEAD")
    names = commit_messages.patches_in(message or "")
    return (names[-1][0], message) if message and names else None


def conclude(git: Git) -> None:
    """Commit the user's resolution, unless they did so themselves."""
    if strays := git.fields("ls-files", "-z", "--others", "--exclude-standard"):
        raise ConflictError(
            f"{git.folder} has untracked files, which would be lost",
            *strays,
            "`git add` or delete them, then run `backport --continue` again.",
        )
    # Git ignores edits to files that the user has brought in from outside our few paths.
    everywhere = replace(git, settings={**git.settings, "core.sparseCheckout": "false"})
    left_out = (row[2:] for row in everywhere.fields("ls-files", "-tz") if row[0] == "S")
    if brought_in := [path for path in left_out if (git.folder / path).is_file()]:
        everywhere.run("update-index", "--no-skip-worktree", "--", *brought_in)
    if pending := stopped_at(git):
        name, message = pending
        everywhere.run("add", "--update")
        if not has_staged(git):
            raise ConflictError(
                f"the resolution in {git.folder} keeps nothing of {name}",
                "To go without it, run `backport --abort`, then name the other fixes with --fix.",
            )
        writing.commit(git, name, message)
    elif git.text("status", "--porcelain"):
        raise ConflictError(
            f"{git.folder} has uncommitted changes",
            "Commit or discard them there, then run `backport --continue` again.",
        )


def _commit_aside(git: Git, changes: Changes, parent: str, message: str) -> str:
    writing.stage(git, changes)
    return git.text("commit-tree", "-p", parent, git.text("write-tree"), stdin=message.encode())
