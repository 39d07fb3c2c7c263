"""Git's three-way merge of one fix, and the end of one that stopped at a conflict."""

import re
from dataclasses import replace

from torch_overlay.backport import bases, undefined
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
    git: Git, catalog: Catalog, fix: Fix, index: int, variant: Variant, branch: str, test: Changes
) -> list[str]:
    """Stage the merged patch. Or return the files in conflict, with a cherry-pick in progress."""
    aside = replace(writing.as_author_of(fix, git), settings={**git.settings, **_TRIAL})
    head = git.text("rev-parse", "HEAD")
    base, patched = bases.find(CommitTree(git, head), catalog, fix, variant)
    # This message is used only if the cherry-pick stops.
    remark = "Conflicts were resolved by hand."
    message = commit_messages.compose(fix, index, variant, branch, remark, test)
    pick = _commit_aside(aside, patched, _commit_aside(aside, base, head, "Base"), message)
    git.run("reset", "-q", "--hard", head)
    return cherry_pick(git, pick, fix.name)


def cherry_pick(git: Git, commit: str, name: str) -> list[str]:
    """Stage the commit's change. Or return the files in conflict, with the pick in progress."""
    git = replace(git, settings={**git.settings, **_TRIAL})
    head = git.text("rev-parse", "HEAD")
    done = git.attempt("cherry-pick", "--keep-redundant-commits", commit)
    if not done.returncode:
        git.run("reset", "-q", "--soft", head)
        return []
    if conflicts := list(unmerged(git)):
        return conflicts
    said = done.stderr.decode(errors="replace").splitlines()
    raise OverlayError(f"git could not merge {name}", *said)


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
    """The fix, or else the subject, and the message of the cherry-pick in progress."""
    message = git.answer("log", "-1", "--no-show-signature", "--format=%B", "CHERRY_PICK_HEAD")
    if message is None:
        return None
    names = commit_messages.patches_in(message)
    return names[-1][0] if names else message.partition("\n")[0], message


def give_up(git: Git) -> str:
    """Drop the cherry-pick in progress, and return its name."""
    if not (pending := stopped_at(git)):
        raise ConflictError(f"nothing is in conflict in {git.folder}", "Use --continue.")
    git.run("reset", "-q", "--hard")
    return pending[0]


def conclude(git: Git, since: str, command: str) -> None:
    """Commit the user's resolution, unless they did so themselves."""
    if strays := git.fields("ls-files", "-z", "--others", "--exclude-standard"):
        raise ConflictError(
            f"{git.folder} has untracked files, which would be lost",
            *strays,
            f"`git add` or delete them, then run `{command} --continue` again.",
        )
    # Git ignores edits to files that the user has brought in from outside our few paths.
    everywhere = replace(git, settings={**git.settings, "core.sparseCheckout": "false"})
    left_out = (row[2:] for row in everywhere.fields("ls-files", "-tz") if row[0] == "S")
    if brought_in := [path for path in left_out if (git.folder / path).is_file()]:
        everywhere.run("update-index", "--no-skip-worktree", "--", *brought_in)
    if faults := undefined.since(git, since):
        raise ConflictError(
            f"the resolution in {git.folder} would not run",
            *faults,
            f"Nothing was committed. Mend that, then run `{command} --continue` again.",
        )
    if pending := stopped_at(git):
        name, message = pending
        everywhere.run("add", "--update")
        kept = git.fields("diff-index", "--cached", "-z", "--name-only", "HEAD")
        # A fix's test has been staged beside the conflict.
        if not [path for path in kept if command == "pick" or not path.startswith("test/")]:
            raise ConflictError(
                f"the resolution in {git.folder} keeps nothing of {name}",
                f"To go without it, run `{command} --skip`. `{command} --abort` drops everything.",
            )
        writing.commit(git, name, message)
    elif git.text("status", "--porcelain"):
        raise ConflictError(
            f"{git.folder} has uncommitted changes",
            f"Commit or discard them there, then run `{command} --continue` again.",
        )


def _commit_aside(git: Git, changes: Changes, parent: str, message: str) -> str:
    writing.stage(git, changes)
    return git.text("commit-tree", "-p", parent, git.text("write-tree"), stdin=message.encode())
