"""Source trees: all that the planner knows of an install, a git ref or a wheel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

# New content by path, such as `torch/nn/parallel/distributed.py`; None stands for no file.
Changes = Mapping[str, bytes | None]


class Tree(Protocol):
    def read(self, path: str) -> bytes | None:
        """The bytes of the file, or None where there is none."""


@dataclass(frozen=True)
class FolderTree:
    root: Path  # the folder that holds `torch/`

    def read(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None


@dataclass(frozen=True)
class ChangedTree:
    base: Tree
    changes: Changes

    def read(self, path: str) -> bytes | None:
        return self.changes[path] if path in self.changes else self.base.read(path)


class RememberedTree:
    """Reads each file once, for work during which the tree does not change."""

    def __init__(self, base: Tree) -> None:
        self._read = cache(base.read)

    def read(self, path: str) -> bytes | None:
        return self._read(path)


def changes_between(old: Tree, new: Tree, paths: set[str]) -> dict[str, bytes | None]:
    contents = {path: new.read(path) for path in sorted(paths)}
    return {path: content for path, content in contents.items() if content != old.read(path)}


def version_of(tree: Tree) -> str:
    """From `torch/version.py` in a build, or `version.txt` in a checkout."""
    found = re.search(
        rb"""^__version__\b.*?['"](.+?)['"]""", tree.read("torch/version.py") or b"", re.M
    )
    text = found[1] if found else tree.read("version.txt") or b""
    return text.decode("utf-8-sig", errors="replace").strip() or "unknown"
