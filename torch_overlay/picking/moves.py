"""Where a branch keeps the files that a change knows under other paths."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from torch_overlay.picking import entries
from torch_overlay.picking.entries import Entries, Entry
from torch_overlay.system.git import Git

_SURELY_THE_SAME = 0.5
_ALIKE = 0.25  # enough for a file of the same name


def namesakes(path: str, paths: Iterable[str]) -> list[str]:
    """Under the same top folder. PyTorch makes a module private by adding an underscore."""
    top, name = path.partition("/")[0], path.rpartition("/")[2].lstrip("_")
    alike = (p for p in paths if p.rpartition("/")[2].lstrip("_") == name)
    return sorted((p for p in alike if p.partition("/")[0] == top), key=lambda p: p != path)


def likeness(first: bytes | None, second: bytes | None) -> float:
    ours, theirs = (set(map(bytes.strip, (each or b"").splitlines())) for each in (first, second))
    return len(ours & theirs) / max(len(ours), len(theirs), 1)


def follow(git: Git, parent: str, base: Entries, head: str) -> dict[str, str]:
    """The branch's path for each file that has moved. `base` is the change's files in `parent`."""
    there = entries.listing(git, head)
    found = {path: _by_name(git, path, entry, there) for path, entry in base.items() if entry}
    if None in found.values():
        renamed = _renamed(git, parent, head)
        found = {path: place or renamed.get(path) for path, place in found.items()}
    moved = {path: place for path, place in found.items() if place and place != path}
    # A new file goes where its neighbours went, unless its folder is there too.
    folders = {PurePosixPath(old).parent: PurePosixPath(new).parent for old, new in moved.items()}
    for new in (PurePosixPath(path) for path, entry in base.items() if not entry):
        if new.parent in folders and not any(p.startswith(f"{new.parent}/") for p in there):
            moved[str(new)] = str(folders[new.parent] / new.name)
    # The change may itself move a file to where the branch has it.
    return {path: place for path, place in moved.items() if place not in base}


def _by_name(git: Git, path: str, entry: Entry, there: Mapping[str, Entry]) -> str | None:
    """A file that moved often leaves a stub behind, so being at the same path is not enough."""
    wanted, scores = entries.content(git, entry), {}
    for candidate in namesakes(path, there):
        scores[candidate] = likeness(wanted, entries.content(git, there[candidate]))
        if candidate == path and scores[path] >= _SURELY_THE_SAME:
            return path
    best = max(scores, key=scores.__getitem__, default=None)
    if best and scores[best] >= max(_ALIKE, 2 * scores.get(path, 0)):
        return best
    return path if path in there else None


def _renamed(git: Git, old: str, new: str) -> dict[str, str]:
    options = ("-r", "-z", "-M", "-l20000", "--name-status", "--diff-filter=R")
    words = git.fields("diff-tree", *options, old, new)
    return dict(zip(words[1::3], words[2::3], strict=True))
