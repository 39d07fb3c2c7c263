"""Git's three-way merge of one change, and the end of one that stopped at a conflict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch_overlay.branches import entries, siblings, undefined
from torch_overlay.branches.entries import Entries
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages
from torch_overlay.planning import file_patcher
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer

_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.M)
# A recorded resolution would pick a side unasked.
_TRIAL = committer.NO_HOOKS | {"commit.gpgSign": "false", "rerere.enabled": "false"}


@dataclass(frozen=True)
class Proposal:
    """A change to merge: a fix's patch, a pick, or the undoing of a commit."""

    base: Entries
    new: Entries
    message: str
    author: Mapping[str, str] = field(default_factory=dict)  # by default, the user
    parent: str = "HEAD"  # which has the files that the change leaves alone


def merge(git: Git, proposal: Proposal, strategy_options: Sequence[str] = ()) -> list[str]:
    """Stage the change. Or return the files in conflict, with a cherry-pick in progress."""
    git = replace(git, settings={**git.settings, **_TRIAL})
    head = git.text("rev-parse", "HEAD")
    options = [f"--strategy-option={option}" for option in strategy_options]
    done = git.attempt("cherry-pick", "--keep-redundant-commits", *options, _aside(git, proposal))
    if not done.returncode:
        git.run("reset", "-q", "--soft", head)
    elif not unmerged(git):
        said = done.stderr.decode(errors="replace").splitlines()
        raise OverlayError(f"git could not merge {_name_in(proposal.message)}", *said)
    if _mark_siblings(git, proposal) and not done.returncode:
        leave_in_progress(git, proposal)
    return list(unmerged(git))


def leave_in_progress(git: Git, proposal: Proposal) -> None:
    """Make what is staged a cherry-pick that has stopped."""
    git.run("update-ref", "CHERRY_PICK_HEAD", _aside(git, proposal))


def _aside(git: Git, proposal: Proposal) -> str:
    """The change as a commit on no branch."""
    author = dict(proposal.author)
    if not author and (user := committer.user_of(git)):
        name, _, address = user.removesuffix(">").partition(" <")
        author = entries.authorship(name, address, "")
    base = entries.commit(git, proposal.parent, proposal.base, "Base", author)
    return entries.commit(git, base, proposal.new, proposal.message, author)


def _mark_siblings(git: Git, proposal: Proposal) -> bool:
    """Make a conflict of each file in which git has changed the wrong function."""
    paths = [path for path in proposal.new if path.endswith(".py")]
    ours = entries.listing(git, "HEAD", paths) if paths else {}
    is_marked = False
    for path in ours:
        base, new = proposal.base.get(path), proposal.new[path]
        if not base or not new or base == ours[path]:
            continue
        sides = [entries.content(git, each) for each in (base, new, ours[path])]
        sides.append(FolderTree(git.folder).read(path))
        if text := siblings.marked(*(file_patcher.plain(side or b"") for side in sides)):
            committer.write(git.folder, committer.with_local_line_ends(git.folder, {path: text}))
            entries.put_in_conflict(git, path, [base, ours[path], new])
            is_marked = True
    return is_marked


def _name_in(message: str) -> str:
    """The fix, or else the subject."""
    names = commit_messages.patches_in(message)
    return names[-1][0] if names else message.partition("\n")[0]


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


def stopped_at(git: Git) -> str | None:
    """The message of the cherry-pick in progress."""
    return git.answer("log", "-1", "--no-show-signature", "--format=%B", "CHERRY_PICK_HEAD")


def give_up(git: Git) -> str:
    """Drop the cherry-pick in progress, and return its message."""
    if (message := stopped_at(git)) is None:
        raise ConflictError(f"nothing is in conflict in {git.folder}", "Use --continue.")
    git.run("reset", "-q", "--hard")
    return message


def conclude(git: Git, since: str, command: str) -> None:
    """Commit the user's resolution, unless they did so themselves."""
    left_by_tests = ("--exclude=__pycache__", "--exclude=.pytest_cache")
    if strays := git.fields("ls-files", "-z", "--others", "--exclude-standard", *left_by_tests):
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
    if faults := undefined.names(git, since):
        raise ConflictError(
            f"the resolution in {git.folder} would not run",
            *(fault.text for fault in faults),
            f"Nothing was committed. Mend that, then run `{command} --continue` again.",
        )
    if (message := stopped_at(git)) is not None:
        name = _name_in(message)
        everywhere.run("add", "--update")
        kept = git.fields("diff-index", "--cached", "-z", "--name-only", "HEAD")
        # A fix's test has been staged beside the conflict.
        if not [path for path in kept if command == "pick" or not path.startswith("test/")]:
            raise ConflictError(
                f"the resolution in {git.folder} keeps nothing of {name}",
                f"To go without it, run `{command} --skip`. `{command} --abort` drops everything.",
            )
        committer.commit(git, name, message)
    elif git.text("status", "--porcelain", "--untracked-files=no"):
        raise ConflictError(
            f"{git.folder} has uncommitted changes",
            f"Commit or discard them there, then run `{command} --continue` again.",
        )
