"""Whether a branch already has a commit, by its history and by its content."""

from collections.abc import Sequence

from torch_overlay.patchset import commit_messages, mailbox
from torch_overlay.patchset.diffs import Edit
from torch_overlay.planning import file_patcher
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import ledger
from torch_overlay.targets.checkout.git_trees import WholeTree
from torch_overlay.targets.checkout.ledger import Delta
from torch_overlay.targets.checkout.repository import Repository

_MOST = 48  # later commits of one file


def standing_commit(repository: Repository, origin: str, head: str) -> str | None:
    """The commit itself or its newest pick, unless a later message says that it is reverted."""
    if not origin:
        return None
    git = repository.git
    # Nothing that the change is built on can mention it, and PyTorch's history is long.
    known = [f"^{origin}^"] if repository.commit_of(f"{origin}^") else []
    picked = f"--grep=(cherry picked from commit {origin})"
    commit = git.text("rev-list", "-1", "--topo-order", "-F", picked, head, *known, "--")
    if not commit and known and repository.contains(head, origin):
        commit = origin
    if not commit:
        return None
    # A revert that was itself picked names the origin, and not the branch's commit.
    options = ("--no-show-signature", "--format=%B", "-F", f"--grep={commit_messages.REVERTS}")
    reverted = tuple(commit_messages.reverted_in(git.text("log", *options, f"{commit}..{head}")))
    return None if commit.startswith(reverted) or origin.startswith(reverted) else commit


def is_in_force(git: Git, commit: str, origin: str, head: str) -> bool:
    """Whether each of its edits stands, or upstream has rewritten it. A revert may be wordless."""
    change, tree = ledger.delta_of(git.folder, commit), WholeTree(git, head)
    for path, then in change.new.items():
        old, now = change.old[path], tree.read(path)
        if old == then:  # only its mode changed, which git's merge judges
            return False
        if now == then:
            continue
        if now is None or then is None or b"\0" in now + then + (old or b""):
            return False
        lost = [edit for edit in _edits(change, path) if not _stands(edit, then, now)]
        later = _later(git, commit, head, path, picks_only=commit != origin) if lost else []
        if not all(_is_rewritten(edit, path, later, old, now) for edit in lost):
            return False
    return bool(change.new)


def _edits(change: Delta, path: str) -> list[Edit]:
    diffs = mailbox.compare({path: change.old[path]}, {path: change.new[path]})
    return [edit for diff in diffs for edit in diff.edits]


def _stands(edit: Edit, then: bytes, now: bytes) -> bool:
    then, now = file_patcher.plain(then), file_patcher.plain(now)
    removed = ledger.lines_of(edit.old) - ledger.lines_of(then)
    if not removed.isdisjoint(ledger.lines_of(now)):
        return False
    if edit.new.strip():
        return now.count(edit.new) >= then.count(edit.new)
    return ledger.is_kept(edit, then, now)


def _later(git: Git, commit: str, head: str, path: str, *, picks_only: bool) -> list[Delta]:
    """The changes of that file since the commit, oldest first."""
    options = ["--no-merges", "--topo-order", "--reverse"]
    if picks_only:
        options += ["-F", "--grep=(cherry picked from commit "]
    commits = git.text("rev-list", *options, f"{commit}..{head}", "--", path).split()
    return [ledger.delta_of(git.folder, each) for each in commits[:_MOST]]


def _is_rewritten(
    edit: Edit, path: str, later: Sequence[Delta], original: bytes | None, now: bytes
) -> bool:
    """Whether later changes put new lines in its place, which stand or were rewritten in turn."""
    for index, change in enumerate(later):
        if not change.reaches(path, edit):
            continue
        then, ours = change.new[path] or b"", ledger.lines_of(edit.new)
        inserted = ours <= ledger.lines_of(then)
        if inserted and ours <= ledger.lines_of(now):
            return True
        rewrites = [each for each in _edits(change, path) if ours & ledger.lines_of(each.old)]
        for rewrite in rewrites:
            if ledger.lines_of(rewrite.new) <= ledger.lines_of(original):
                return False
            is_standing = _stands(rewrite, then, now)
            if not is_standing and not _is_rewritten(
                rewrite, path, later[index + 1 :], original, now
            ):
                return False
        if rewrites:
            return True
    return False
