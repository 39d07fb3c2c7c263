"""A plan as numbered patch files and a quilt `series`."""

import re
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.patchset.mailbox import AUTHOR, format_patch
from torch_overlay.planning.plan import Plan
from torch_overlay.planning.trees import Tree
from torch_overlay.system import atomic

SERIES = "series"


def render(planned: Plan, tree: Tree | None = None) -> dict[str, bytes]:
    """Each patch is a diff against this very tree, so it goes on with no offset or fuzz.

    Given the tree, each carries its test, under a name that is free there.
    """
    patches = {}
    for number, step in enumerate(planned.steps, 1):
        test = fork_checks.carried(step.fix, step.index, tree.read) if tree else {}
        before = {**step.before, **{path: tree.read(path) for path in test if tree}}
        message = commit_messages.compose(step.fix, step.index, step.variant, test=test)
        name = f"{number:04}-{step.fix.name}.patch"
        patches[name] = format_patch(message, before, {**step.after, **test})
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
    return _is_numbered(path) and path.is_file() and AUTHOR.encode() in path.read_bytes()[:200]


def _was_ours(path: Path, earlier: set[str]) -> bool:
    return path.name in earlier or (_is_numbered(path) and not path.exists())
