"""Whether a file is just as some release of torch has it."""

import zlib
from collections.abc import Iterable
from functools import cache, lru_cache, reduce
from operator import and_

from torch_overlay.patchset import stock_files
from torch_overlay.patchset.versions import RELEASES


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def is_stock(content: bytes | None) -> bool:
    """Nothing in the file is then ours, or a vendor's."""
    return content is None or bool(_releases_with(content))


def are_of_one_release(contents: Iterable[bytes | None]) -> bool:
    """Whether some release has all of these files. A missing one says nothing."""
    common = -1
    for content in filter(None, contents):
        common &= _releases_with(content)
    return bool(common)


def releases_with(contents: Iterable[bytes | None]) -> list[str]:
    """Those that have each of these files that any release has. A nightly may match none."""
    known = [bits for content in filter(None, contents) if (bits := _releases_with(content))]
    common = reduce(and_, known) if known else 0
    return [release for bit, release in enumerate(RELEASES) if common >> bit & 1]


@lru_cache(maxsize=256)
def _releases_with(content: bytes) -> int:
    return int(_checksums().get(checksum(content), "0"), 16)


@cache
def _checksums() -> dict[str, str]:
    words = stock_files.CHECKSUMS.replace(":", " ").split()
    return dict(zip(words[::2], words[1::2], strict=True))
