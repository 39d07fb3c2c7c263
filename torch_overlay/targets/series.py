"""A plan as numbered patch files and a quilt `series`."""

import re
from contextlib import suppress
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import commit_messages, fork_checks, mailbox
from torch_overlay.patchset.fixes import TRAILER
from torch_overlay.planning.plan import Plan
from torch_overlay.planning.trees import Tree
from torch_overlay.system import atomic
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer

SERIES = "series"


def user_in(folder: Path) -> str:
    """The git identity that holds there. Empty with none, or with no git."""
    with suppress(OverlayError):
        return committer.user_of(Git(folder))
    return ""


def render(planned: Plan, tree: Tree | None = None, user: str = "") -> dict[str, bytes]:
    """Each patch is a diff against this very tree, so it goes on with no offset or fuzz.

    Given the tree, each carries its test, under a name that is free there. The authors are
    those of a backport by `user`, since `git am` commits a patch under the name that it finds.
    """
    patches = {}
    for number, step in enumerate(planned.steps, 1):
        test = fork_checks.carried(step.fix, step.index, tree.read) if tree else {}
        before = {**step.before, **{path: tree.read(path) for path in test if tree}}
        message = commit_messages.compose(step.fix, step.index, step.variant, test=test)
        name = f"{number:04}-{step.fix.name}.patch"
        author = committer.author_of(step.fix, step.variant) or user or mailbox.AUTHOR
        diffs = mailbox.compare(before, {**step.after, **test}, even=True)
        patches[name] = mailbox.render(message, diffs, author=author)
    return patches


def write(patches: dict[str, bytes], folder: Path) -> None:
    """An earlier export in the folder is replaced. Anything else there is left alone."""
    if folder.exists() and not folder.is_dir():
        raise OverlayError(f"{folder} is not a folder", "Choose another with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    earlier = {path.name for path in folder.glob("*.patch") if _is_ours(path)}
    series = folder / SERIES
    listed = series.read_text(errors="replace").splitlines() if series.exists() else []
    foreign = [line for line in listed if line.strip() and not _was_ours(folder / line, earlier)]
    foreign += [name for name in patches if (folder / name).exists() and name not in earlier]
    if foreign:
        raise OverlayError(
            f"{folder} holds a series that is not an earlier export, with {foreign[0]}",
            "Nothing was written. Choose another folder with --out.",
        )
    files = {**patches, SERIES: "".join(f"{name}\n" for name in patches).encode()}
    atomic.write({folder / name: files.get(name) for name in (*files, *earlier)})


def _is_numbered(path: Path) -> bool:
    return bool(re.fullmatch(r"\d{4}-[\w.-]+\.patch", path.name))


def _is_ours(path: Path) -> bool:
    """Unlike `git format-patch`, we write no date, and name a file after its fix."""
    if not _is_numbered(path) or not path.is_file():
        return False
    text = path.read_bytes()
    is_dated = b"\nDate: " in text.partition(b"\n\n")[0]
    has_trailer = f"\n{TRAILER}: {path.stem.partition('-')[2]}\n".encode() in text
    return text.startswith(mailbox.OPENING) or (has_trailer and not is_dated)


def _was_ours(path: Path, earlier: set[str]) -> bool:
    return path.name in earlier or (_is_numbered(path) and not path.exists())
