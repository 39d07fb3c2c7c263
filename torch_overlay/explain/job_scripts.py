"""The code of a job's own scripts, in which hints put the matching fixes in order."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from torch_overlay.explain.logs import LogEntry
from torch_overlay.planning import code

_LARGEST = 1 << 20  # bytes
_MOST = 8  # scripts that are read for one error
_LIBRARY = re.compile(r"(site|dist)-packages/|/lib/python\d")


def named_by(error: LogEntry) -> list[str]:
    """An error in a backward has no frame of FSDP or DDP, but has those of the job."""
    paths = dict.fromkeys(path for path, _ in error.frames if not _LIBRARY.search(path))
    return [_code_of(path) for path in paths if path.endswith(".py")][:_MOST]


@lru_cache(maxsize=32)
def _code_of(path: str) -> str:
    with suppress(OSError, ValueError):
        if Path(path).is_file() and Path(path).stat().st_size <= _LARGEST:
            return code.only(Path(path).read_bytes()).decode(errors="replace")
    return ""
