"""Tells from each file's content whether a journal is still about the torch beside it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torch_overlay.planning.trees import FolderTree
from torch_overlay.targets import wheel_record
from torch_overlay.targets.install.journal import Entry, Journal
from torch_overlay.targets.install.transaction import digest


def build_of(root: Path) -> str:
    """A hint only: it changes with an upgrade, but also when someone edits the version."""
    names = sorted(path.name for path in root.glob("torch-*-info"))
    return str(digest(repr((names, FolderTree(root).read("torch/version.py"))).encode()))


@dataclass(frozen=True)
class Survey:
    root: Path
    journal: Journal

    @cached_property
    def is_void(self) -> bool:
        """Whether an installer has been here, and left no file that needs its original."""
        replaced = {p: e for p, e in self.journal.sources.items() if e.original}
        if any(self._holds_a_patch(path, entry) for path, entry in replaced.items()):
            return False
        if not replaced:
            return not self.litter and self._is_fresh(self.journal.sources)
        return self._is_fresh(replaced)

    @cached_property
    def litter(self) -> dict[str, Entry]:
        """An installer leaves the files that a patch added, unless its package lists them too."""
        return {
            path: entry
            for path, entry in self.journal.sources.items()
            if not entry.original and self._is_ours(path) and not self._was_installed(path)
        }

    @property
    def remains(self) -> Journal:
        """The journal for the torch as it is now."""
        build = build_of(self.root)
        if not self.is_void:
            return replace(self.journal, build=build)
        # Where someone has put the originals back by hand, RECORD is still ours to restore.
        records = self.journal.files.keys() - self.journal.sources.keys()
        by_hand = build == self.journal.build and any(map(self._is_ours, records))
        return Journal(
            build, (), self.journal.files if by_hand else self.litter, self.journal.folders
        )

    def _read(self, path: str) -> bytes | None:
        return FolderTree(self.root).read(path)

    def _is_ours(self, path: str) -> bool:
        return digest(self._read(path)) == self.journal.files[path].written

    def _is_fresh(self, entries: dict[str, Entry]) -> bool:
        return build_of(self.root) != self.journal.build or all(
            self._read(path) == (entry.original and entry.original.content)
            or self._was_installed(path)
            for path, entry in entries.items()
        )

    def _holds_a_patch(self, path: str, entry: Entry) -> bool:
        """As we wrote it, or edited with most of our lines left in."""
        content = self._read(path)
        if content is None or self._is_ours(path):
            return content is not None
        assert entry.original
        added = {
            line[1:].strip()
            for fix in self.journal.fixes
            for (variant,) in fix.series
            for diff in variant.diffs
            if diff.path == path
            for hunk in diff.hunks
            for line in hunk.lines
            if line[:1] == b"+"
        } - _lines(entry.original.content)
        return 2 * len(added & _lines(content)) > len(added) and not self._was_installed(path)

    def _was_installed(self, path: str) -> bool:
        return wheel_record.lists(self._installers_record, path, self._read(path))

    @cached_property
    def _installers_record(self) -> bytes:
        """Empty where RECORD is ours, since that lists our own files."""
        path = wheel_record.find(self.root)
        content = self._read(path) if path else None
        is_ours = digest(content) in {entry.written for entry in self.journal.files.values()}
        return b"" if is_ours or content is None else content


def _lines(content: bytes) -> set[bytes]:
    return {line.strip() for line in content.splitlines()}
