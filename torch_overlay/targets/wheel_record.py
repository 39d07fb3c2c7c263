"""Keeps a wheel's RECORD true. Rows that need no change keep their bytes."""

import base64
import csv
import hashlib
import io
from collections.abc import Collection
from pathlib import Path

from torch_overlay.planning.trees import Changes, FolderTree


def find(root: Path, preferring: Collection[str] = ()) -> str | None:
    """The path of torch's RECORD under `root`.

    Vendors name the distribution as they like, and an earlier torch's may lie beside it.
    """
    paths = sorted(root.glob("*torch*.dist-info/RECORD"))
    records = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
    torchs = [path for path, text in records.items() if b"\ntorch/__init__.py," in b"\n" + text]
    version = FolderTree(root).read("torch/version.py")

    def fitness(path: str) -> tuple[bool, bool]:
        return lists(records[path], "torch/version.py", version), path in preferring

    return max(torchs, key=fitness, default=None)


def lists(record: bytes, path: str, content: bytes | None) -> bool:
    """Whether RECORD has the file with this content."""
    wanted = row_for(path, content, "").encode(errors="surrogateescape")
    return content is not None and b"\n" + wanted in b"\n" + record


def updated(record: bytes, changes: Changes, drop: Collection[str] = ()) -> bytes:
    """RECORD with the hash and size of each changed file, and no row for a file that is gone."""
    newline = "\r\n" if b"\r\n" in record else "\n"
    left = dict(changes)
    rows = []
    for line in record.decode(errors="surrogateescape").splitlines(keepends=True):
        path = next(csv.reader([line]))[0] if line[:1] == '"' else line.split(",")[0]
        if path in changes:
            rows.append(row_for(path, left.pop(path, None), newline))
        elif path not in drop:
            rows.append(line)
    added = [row_for(path, content, newline) for path, content in left.items()]
    if any(added) and rows and not rows[-1].endswith("\n"):
        rows.append(newline)
    return "".join(rows + added).encode(errors="surrogateescape")


def row_for(path: str, content: bytes | None, newline: str = "\n") -> str:
    """Empty for a file that is gone."""
    if content is None:
        return ""
    return row(path, hashlib.sha256(content).digest(), len(content), newline)


def row(path: str, sha256: bytes = b"", size: int | None = None, newline: str = "\n") -> str:
    checksum = "sha256=" + base64.urlsafe_b64encode(sha256).rstrip(b"=").decode() if sha256 else ""
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerow([path, checksum, size])
    return text.getvalue()
