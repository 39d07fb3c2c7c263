"""Where a branch keeps the files that a change knows under other paths."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import PurePosixPath

from torch_overlay.branches import entries
from torch_overlay.branches.entries import Entries, Entry
from torch_overlay.system.git import Git

Listing = Mapping[str, Entry]

_INIT = "__init__.py"
_COMMONPLACE = re.compile(rb"#|import |from (typing|collections|dataclasses|__future__)\b")
_SURELY_THE_SAME = 0.5
_ALIKE = 0.25  # enough for a file of the same name


def namesakes(path: str, paths: Iterable[str]) -> list[str]:
    """Under the same top folder. PyTorch makes a module private by adding an underscore."""
    top, name = path.partition("/")[0], _module_name(path)
    alike = (p for p in paths if _module_name(p) == name and p.partition("/")[0] == top)
    return sorted(alike, key=lambda p: p != path)


def likeness(first: bytes | None, second: bytes | None) -> float:
    """By the lines that tell a file from others, which comments and plain imports do not."""
    ours, theirs = _telling_lines(first), _telling_lines(second)
    return len(ours & theirs) / max(len(ours), len(theirs), 1)


def follow(git: Git, parent: str, base: Entries, head: str) -> dict[str, str]:
    """The branch's path for each file that has moved. `base` is the change's files in `parent`."""
    there, upstream = entries.listing(git, head), entries.listing(git, parent)
    renamed = cache(lambda: _renamed(git, parent, head))
    moved = {}
    folders = {}
    for path, entry in base.items():
        if not entry:
            continue
        place = _by_name(git, path, entry, there, upstream)
        place = place or _by_renames(git, path, renamed(), there, upstream)
        if place and place != path:
            moved[path] = place
            folders[PurePosixPath(path).parent] = PurePosixPath(place).parent
    # A new file goes where its neighbours went, unless its folder is there too.
    for path, entry in base.items():
        new = PurePosixPath(path)
        if entry or new.parent not in folders:
            continue
        if not any(other.startswith(f"{new.parent}/") for other in there):
            moved[path] = str(folders[new.parent] / new.name)
    # The change may itself move a file to where the branch has it.
    return {path: place for path, place in moved.items() if place not in base}


def _module_name(path: str) -> str:
    """An `__init__.py` goes by its folder's name."""
    folder, _, name = path.rpartition("/")
    return f"{_module_name(folder)}/" if name == _INIT else name.lstrip("_")


def _telling_lines(content: bytes | None) -> set[bytes]:
    lines = map(bytes.strip, (content or b"").splitlines())
    return {line for line in lines if len(line) > 3 and not _COMMONPLACE.match(line)}


def _by_renames(
    git: Git, path: str, renamed: Mapping[str, str], there: Listing, upstream: Listing
) -> str | None:
    """Git pairs any two small files that are alike. An `__init__.py` goes with its modules."""
    folder, _, name = path.rpartition("/")
    if name == _INIT:
        modules = [old for old in renamed if old.rpartition("/")[0] == folder and old != path]
        homes = {f"{renamed[old].rpartition('/')[0]}/{_INIT}" for old in modules}
        place = homes.pop() if len(homes) == 1 else None
    else:
        place = renamed.get(path)
    if place is None or place not in there:
        return None
    contents = (entries.content(git, entry) for entry in (upstream[path], there[place]))
    return place if likeness(*contents) >= _ALIKE else None


def _by_name(git: Git, path: str, entry: Entry, there: Listing, upstream: Listing) -> str | None:
    """A file that moved often leaves a stub behind, so being at the same path is not enough."""
    wanted, scores = entries.content(git, entry), {}
    for candidate in namesakes(path, there):
        content = entries.content(git, there[candidate])
        score = likeness(wanted, content)
        # The change's own tree may have that file too, as the separate thing that it is.
        itself = entries.content(git, upstream.get(candidate))
        if candidate != path and likeness(itself, content) >= score:
            continue
        scores[candidate] = score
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
