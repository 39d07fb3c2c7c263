"""Replaces several files as one step, whatever kills the process or fills the disk.

1. The list of operations is written as `prepared.json`.
2. Each new file is written beside its place. A failure up to here is undone.
3. The list is renamed to `committed.json`. From here on the work is finished, never undone.
4. Each file is renamed into place, which needs no free space and leaves hard links alone.
"""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system import atomic

STATE_FOLDER = ".torch-overlay"
FORMAT = 1
_PREPARED = f"{STATE_FOLDER}/prepared.json"
_COMMITTED = f"{STATE_FOLDER}/committed.json"


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644
    mtime_ns: int | None = None
    link: str | None = None  # where it points, if the installer made it a symbolic link


@dataclass(frozen=True)
class Operation:
    path: str
    old: str | None  # digests; None stands for no file
    new: str | None


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def snapshot(path: Path) -> File | None:
    try:
        status = path.stat()
        link = os.readlink(path) if path.is_symlink() else None
        return File(path.read_bytes(), status.st_mode & 0o7777, status.st_mtime_ns, link)
    except FileNotFoundError:
        return None


def is_inside(path: str) -> bool:
    return not PurePosixPath(path).is_absolute() and ".." not in PurePosixPath(path).parts


def commit(
    root: Path, build: str, files: Mapping[str, File | None], prune: frozenset[str] = frozenset()
) -> None:
    """Write (or for None, delete) the files, in order. Then drop the empty folders in `prune`."""
    tree = FolderTree(root)
    operations = [
        Operation(path, digest(tree.read(path)), digest(file.content if file else None))
        for path, file in files.items()
    ]
    made = sorted(missing_folders(root, [path for path, file in files.items() if file]))
    record = {
        "format": FORMAT,
        "build": build,
        "operations": [asdict(operation) for operation in operations],
        "made": made,
        "prune": sorted(prune),
    }
    try:
        _make_folder(root, STATE_FOLDER)
        _write(root / _PREPARED, File(json.dumps(record).encode()))
        for folder in made:
            _make_folder(root, folder)
        for path, file in files.items():
            if file:
                _write(atomic.draft_of(root / path), file, owner_of=root / path)
        _sync_folders(root, operations)
        atomic.publish(root / _PREPARED, root / _COMMITTED)
    except OSError as error:
        with suppress(OSError):
            _undo(root, _PREPARED, operations, made)
        raise OverlayError(
            f"cannot write to {root}: {error.strerror}",
            "Nothing was changed. Mend that and run the command again, "
            "or use `torch-overlay run`, which writes nothing to torch.",
        ) from None
    try:
        _finish(root, operations, sorted(prune))
    except OSError as error:
        raise OverlayError(
            f"stopped half-way in {root}: {error.strerror}",
            "Nothing is lost. Mend that, and the next torch-overlay command finishes the work.",
        ) from None


def is_interrupted(root: Path) -> bool:
    folder = root / STATE_FOLDER
    if not folder.is_dir():
        return False
    return is_changing_files(root) or not any(folder.iterdir())


def is_changing_files(root: Path) -> bool:
    return (root / _PREPARED).exists() or (root / _COMMITTED).exists()


@dataclass(frozen=True)
class Pending:
    """A commit that was cut off."""

    root: Path
    is_committed: bool
    operations: list[Operation] = field(default_factory=list)
    made: list[str] = field(default_factory=list)
    prune: list[str] = field(default_factory=list)

    def finish(self, skipping: Collection[str]) -> None:
        for path in skipping:
            atomic.draft_of(self.root / path).unlink(missing_ok=True)
        _finish(self.root, self.operations, self.prune)

    def undo(self, litter: Collection[str] = ()) -> None:
        """Drop what was staged, and the added files in `litter`."""
        for path in litter:
            (self.root / path).unlink()
        marker = _COMMITTED if self.is_committed else _PREPARED
        _undo(self.root, marker, self.operations, self.made)


def pending(root: Path) -> Pending:
    is_committed = (root / _COMMITTED).exists()
    try:
        record = _load(root / (_COMMITTED if is_committed else _PREPARED))
    except (FileNotFoundError, ValueError):
        if not is_committed:  # cut off before anything was staged
            return Pending(root, is_committed)
        raise OverlayError(
            f"damaged journal {root / _COMMITTED}",
            f"Nothing was changed. Reinstall torch, then delete {root / STATE_FOLDER}.",
        ) from None
    return Pending(root, is_committed, record["operations"], record["made"], record["prune"])


def missing_folders(root: Path, paths: list[str]) -> set[str]:
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    return {parent for parent in parents - {STATE_FOLDER} if not (root / parent).is_dir()}


def _make_folder(root: Path, folder: str) -> None:
    """Whatever the umask, whoever can read torch can read this."""
    (root / folder).mkdir(exist_ok=True)
    mode = (root / "torch").stat().st_mode & 0o7777
    if (root / folder).stat().st_mode & 0o7777 != mode:
        with suppress(PermissionError):  # another member of the group made it
            os.chmod(root / folder, mode)


def _load(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise OverlayError(f"{path} is from a newer torch-overlay", "Upgrade torch-overlay.")
        record["operations"] = [Operation(**entry) for entry in record["operations"]]
        paths = [*(op.path for op in record["operations"]), *record["made"], *record["prune"]]
        if not all(map(is_inside, paths)) or not isinstance(record["build"], str):
            raise ValueError(path)
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(path) from error
    return record


def _write(path: Path, file: File, owner_of: Path | None = None) -> None:
    path.unlink(missing_ok=True)
    if file.link and FolderTree(path.parent).read(file.link) == file.content:
        path.symlink_to(file.link)
        return
    with path.open("xb") as stream:
        stream.write(file.content)
        stream.flush()
        if owner_of:
            with suppress(OSError):  # a new file, or not ours to give away
                status = owner_of.stat()
                os.fchown(stream.fileno(), status.st_uid, status.st_gid)
        os.fchmod(stream.fileno(), file.mode)
        if file.mtime_ns is not None:
            os.utime(stream.fileno(), ns=(file.mtime_ns, file.mtime_ns))
        os.fsync(stream.fileno())


def _sync_folders(root: Path, operations: list[Operation]) -> None:
    for folder in {root / STATE_FOLDER, *((root / op.path).parent for op in operations)}:
        with suppress(OSError):  # not every file system syncs folders
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _finish(root: Path, operations: list[Operation], prune: list[str]) -> None:
    _sync_folders(root, [])
    for operation in operations:
        if operation.new is None:
            (root / operation.path).unlink(missing_ok=True)
        elif (draft := atomic.draft_of(root / operation.path)).exists():
            atomic.publish(draft, root / operation.path)
    _sync_folders(root, operations)
    _close(root, _COMMITTED, prune)


def _undo(root: Path, marker: str, operations: list[Operation], made: list[str]) -> None:
    for operation in operations:
        atomic.draft_of(root / operation.path).unlink(missing_ok=True)
    _close(root, marker, made)


def _close(root: Path, marker: str, folders: list[str]) -> None:
    for folder in sorted(folders, reverse=True):
        _remove_if_empty(root / folder)
    (root / marker).unlink(missing_ok=True)
    _remove_if_empty(root / STATE_FOLDER)


def _remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
