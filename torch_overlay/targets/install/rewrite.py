"""Turns new content for an install into one transaction: sources, bytecode, RECORD, journal."""

import glob
import os
import time
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning.trees import Changes
from torch_overlay.targets import wheel_record
from torch_overlay.targets.install import journal, transaction
from torch_overlay.targets.install.journal import Entry, Journal
from torch_overlay.targets.install.transaction import File, digest, snapshot


@dataclass(frozen=True)
class Rewrite:
    root: Path
    previous: Journal
    fixes: tuple[Fix, ...]  # those that are on afterwards
    changes: Changes  # how the tree then differs from the originals
    left_alone: frozenset[str]  # edited by the user, and with no change to make
    journaled: bool = True

    def check(self) -> None:
        require_writable(self.root, list(self._files()[0]), "change")

    def commit(self) -> None:
        files, prune = self._files()
        require_writable(self.root, list(files), "change")
        transaction.commit(self.root, self.previous.build, files, prune)

    def _files(self) -> tuple[dict[str, File | None], frozenset[str]]:
        if "torch/version.py" in self.changes:
            raise OverlayError(
                "a patch may not change torch/version.py",
                "Nothing was changed. That file says which torch this is.",
            )
        files: dict[str, File | None] = {}
        entries: dict[str, Entry] = {}
        for path in self._in_order():
            now = snapshot(self.root / path)
            bytecode = self._bytecode(path)
            entry = self.previous.files.get(path) or Entry(now, None, bytecode if now else {})
            if path not in self.changes:
                if _content(now) != _content(entry.original):
                    files |= dict.fromkeys(bytecode) | {path: entry.original} | entry.bytecode
                elif not bytecode:  # put back by hand; RECORD lists its bytecode too
                    files |= entry.bytecode
                continue
            content = self.changes[path]
            entries[path] = Entry(entry.original, digest(content), entry.bytecode)
            if content != _content(now) and path not in self.left_alone:
                files |= dict.fromkeys(bytecode) | {path: self._successor(now, content)}
        self._keep_record_true(files, entries)
        made = transaction.missing_folders(self.root, [p for p, f in files.items() if f])
        folders = self.previous.folders | made
        if self.fixes and self.journaled:
            after = Journal(self.previous.build, self.fixes, entries, folders)
            files[journal.PATH] = File(journal.dump(after))
        else:
            files[journal.PATH] = None
        return files, folders | {f"{folder}/__pycache__" for folder in folders}

    def _in_order(self) -> list[str]:
        """So that torch always imports: a module comes before its users, and goes after them."""
        is_reverting = len(self.fixes) < len(self.previous.fixes) or not self.journaled
        paths = sorted({*self.previous.sources, *self.changes}, reverse=is_reverting)

        def stage(path: str) -> int:
            entry = self.previous.files.get(path)
            stays = self.changes.get(path, entry and entry.original) is not None
            return int((self.root / path).exists()) if stays else 2

        return sorted(paths, key=stage)

    def _keep_record_true(self, files: dict[str, File | None], entries: dict[str, Entry]) -> None:
        path = wheel_record.find(self.root, preferring=self.previous.files)
        now = snapshot(self.root / path) if path else None
        if not path or not now:
            return
        # By content, since the folder may have been renamed.
        written = digest(now.content)
        earlier = next((e for e in self.previous.files.values() if e.written == written), None)
        if earlier and earlier.original:
            original = earlier.original
        else:  # ours for the first time, or rewritten by someone else since
            back = {p: _content(e.original) for p, e in self.previous.sources.items()}
            content = wheel_record.updated(now.content, back)
            original = now if content == now.content else File(content, now.mode)
        dropped = {name for entry in entries.values() for name in entry.bytecode}
        content = wheel_record.updated(original.content, self.changes, dropped)
        if self.changes:
            entries[path] = Entry(original, digest(content))
        if content != now.content:
            files[path] = File(content, now.mode) if self.changes else original

    def _bytecode(self, path: str) -> dict[str, File]:
        source = self.root / path
        pattern = f"__pycache__/{glob.escape(source.stem)}.*.pyc"
        found = sorted(source.parent.glob(pattern)) if source.suffix == ".py" else []
        return {p.relative_to(self.root).as_posix(): f for p in found if (f := snapshot(p))}

    def _successor(self, old: File | None, content: bytes | None) -> File | None:
        if content is None:
            return None
        if old is None:
            return File(content, (self.root / "torch/__init__.py").stat().st_mode & 0o666)
        # Bytecode under PYTHONPYCACHEPREFIX is trusted while size and whole seconds match.
        same_second = (old.mtime_ns or 0) // 10**9 >= int(time.time())
        later = same_second and len(content) == len(old.content)
        return File(content, old.mode, (old.mtime_ns or 0) + 10**9 if later else None)


def require_writable(root: Path, paths: list[str], action: str) -> None:
    for folder in sorted({root, *((root / path).parent for path in paths)}):
        # A folder that nobody may write to was made so on purpose, even if root could.
        if folder.is_dir() and not (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
            raise OverlayError(
                f"cannot {action} {root / 'torch'}: {folder} is read-only",
                "Nothing was changed. Run this as its owner, "
                "or use `torch-overlay run -- CMD`, which writes nothing to torch.",
            )


def _content(file: File | None) -> bytes | None:
    return file.content if file else None
