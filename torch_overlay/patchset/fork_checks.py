"""The test that a fix's commit carries into someone else's tree, where nothing of ours is."""

import itertools
from collections.abc import Callable

from torch_overlay.patchset.fixes import Fix

FILE = "fork_check.py"


def carried(fix: Fix, index: int, read: Callable[[str], bytes | None]) -> dict[str, bytes]:
    """The test of a fix's last patch, under a path at which `read` finds no other file."""
    if not fix.folder or index != len(fix.series) - 1 or not (fix.folder / FILE).is_file():
        return {}
    content = (fix.folder / FILE).read_bytes().replace(b"\r\n", b"\n")
    folder = "_composable/fsdp/" if b"fully_shard" in content else "fsdp/" * (b"FSDP" in content)
    stem = f"test/distributed/{folder}test_{fix.name.replace('-', '_').replace('.', '_')}"
    paths = (f"{stem}_{n}.py" if n > 1 else f"{stem}.py" for n in itertools.count(1))
    return {next(path for path in paths if read(path) in (None, content)): content}
