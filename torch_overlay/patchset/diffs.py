"""A diff as a value: files, their hunks, and the edits in each hunk."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

# The scope of a hunk that has no place. Its context lines are signs. Only woven patches, and the
# journals of installs that took them, add or drop imports this way: see Note [Woven patches].
IMPORTS = b"imports"
_FLIPPED = {b"+": b"-", b"-": b"+", b" ": b" "}


class Edit(NamedTuple):
    """One unbroken run of removed and added lines, between the rest of its hunk's old lines."""

    above: tuple[bytes, ...]
    old: bytes
    new: bytes
    below: tuple[bytes, ...]


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: tuple[bytes, ...]  # each with its leading " ", "-" or "+"
    scope: bytes = b""  # the `def` or `class` line above it, where its header names one

    @cached_property
    def _signs(self) -> bytes:
        return _signs_of(self.lines)

    @cached_property
    def old_lines(self) -> tuple[bytes, ...]:
        return tuple(line[1:] for line in self.lines if line[:1] != b"+")

    @cached_property
    def before(self) -> bytes:
        return b"".join(self.old_lines)

    @property
    def after(self) -> bytes:
        return self.reversed.before

    @cached_property
    def changed(self) -> int:
        return len(self.lines) - self._signs.count(b" ")

    @cached_property
    def removes(self) -> bool:
        return b"-" in self._signs

    @cached_property
    def added(self) -> frozenset[bytes]:
        return _added_in(self.lines)

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        edits = []
        for run in re.finditer(rb"[-+]+", self._signs):
            start = run.start() - self._signs.count(b"+", 0, run.start())
            end = start + run[0].count(b"-")
            new = b"".join(line[1:] for line in self.lines[slice(*run.span())] if line[:1] == b"+")
            old = self.old_lines
            edits.append(Edit(old[:start], b"".join(old[start:end]), new, old[end:]))
        return tuple(edits)

    @cached_property
    def reversed(self) -> "Hunk":
        lines = tuple(_FLIPPED[line[:1]] + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines, self.scope)


# A patch's variants have mostly the same hunks, at other line numbers.
@lru_cache(maxsize=1024)
def _signs_of(lines: tuple[bytes, ...]) -> bytes:
    return bytes([line[0] for line in lines])


@lru_cache(maxsize=1024)
def _added_in(lines: tuple[bytes, ...]) -> frozenset[bytes]:
    return frozenset([line[1:] for line in lines if line[:1] == b"+"])


@dataclass(frozen=True)
class FileDiff:
    path: str
    hunks: tuple[Hunk, ...]
    creates: bool = False
    deletes: bool = False
    blobs: str = field(default="", compare=False)  # git's ids of the two sides, as `old..new`

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for hunk in self.hunks for edit in hunk.edits)

    @cached_property
    def reversed(self) -> "FileDiff":
        hunks = tuple(hunk.reversed for hunk in self.hunks)
        return replace(self, hunks=hunks, creates=self.deletes, deletes=self.creates)


class Sign(NamedTuple):
    """An import by which a tree is told from those that another variant of a patch is for."""

    path: str
    statement: bytes


def with_signs(diffs: Sequence[FileDiff], signs: Sequence[Sign]) -> tuple[FileDiff, ...]:
    signed = []
    for diff in diffs:
        if lines := tuple(b" " + sign.statement for sign in signs if sign.path == diff.path):
            diff = replace(diff, hunks=(Hunk(0, 0, lines, IMPORTS), *diff.hunks))
        signed.append(diff)
    return tuple(signed)


def without_signs(diff: FileDiff) -> FileDiff:
    return replace(diff, hunks=tuple(h for h in diff.hunks if h.scope != IMPORTS or h.changed))


def creating(path: str, content: bytes) -> FileDiff:
    lines = tuple(b"+" + line for line in split_lines(content))
    return FileDiff(path, (Hunk(0, 1, lines),) if lines else (), creates=True)


@lru_cache(maxsize=256)
def is_torch_path(path: str) -> bool:
    """Whether the path stays inside the torch package, however it is read."""
    parts = path.split("/")
    return (
        len(parts) > 1
        and parts[0] == "torch"
        and not any(part in ("", ".", "..", ".git") for part in parts)
        and not re.search(r"[\\\x00-\x1f]", path)
    )


def split_lines(text: bytes) -> list[bytes]:
    return io.BytesIO(text).readlines()
