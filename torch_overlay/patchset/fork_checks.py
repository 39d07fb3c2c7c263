"""The test that a fix's commit carries into someone else's tree, where nothing of ours is."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

from torch_overlay.patchset.fixes import Fix

_EARLIER_NAME = "fork_check.py"  # which users' folders may still have


def file_of(fix: Fix) -> Path | None:
    return file_in(fix.folder) if fix.folder else None


def file_in(folder: Path) -> Path | None:
    if (earlier := folder / _EARLIER_NAME).is_file():
        return earlier
    # A user's test of that name may be one for pytest alone, which `python FILE` would not run.
    path = folder / f"{stem(folder.name)}.py"
    return path if path.is_file() and b"__main__" in path.read_bytes() else None


def carried(fix: Fix, index: int, read: Callable[[str], bytes | None]) -> dict[str, bytes]:
    """The test of a fix's last patch: added to upstream's file for it, or under a free name."""
    file = file_of(fix)
    if file is None or index != len(fix.series) - 1:
        return {}
    content = file.read_bytes().replace(b"\r\n", b"\n")
    if path := fix.upstream and fix.upstream.test:
        from torch_overlay.patchset import fork_files

        existing = read(path)
        if joined := fork_files.with_tests_of(content, existing) if existing else content:
            return {path: joined}
    folder = "_composable/fsdp/" if b"fully_shard" in content else "fsdp/" * (b"FSDP" in content)
    base = f"test/distributed/{folder}{stem(fix.name)}"
    paths = (f"{base}_{n}.py" if n > 1 else f"{base}.py" for n in itertools.count(1))
    return {next(path for path in paths if read(path) in (None, content)): content}


def command(fix: Fix, path: str) -> str:
    """Runs the fix's test alone, in the file that it was carried to."""
    file = file_of(fix)
    if file and fix.upstream and path == fix.upstream.test:
        names = re.findall(r"def (test_\w+)", file.read_text(encoding="utf-8"))
        return f"pytest {path} -k {os.path.commonprefix(names)}"
    return f"python {path}"


def stem(name: str) -> str:
    return f"test_{name.replace('-', '_').replace('.', '_')}"
