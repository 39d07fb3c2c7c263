"""Whether a file is just as some release of torch has it."""

import zlib
from functools import cache, lru_cache

from torch_overlay.patchset import stock_files


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


@lru_cache(maxsize=256)
def is_stock(content: bytes | None) -> bool:
    """Nothing in the file is then ours, or a vendor's."""
    return content is None or checksum(content) in _checksums()


@cache
def _checksums() -> set[str]:
    return set(stock_files.CHECKSUMS.split())
