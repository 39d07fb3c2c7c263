"""The torch releases that the patch set covers."""

import re

from torch_overlay.errors import OverlayError

RELEASES = (
    *("1.12.0", "1.12.1", "1.13.0", "1.13.1", "2.0.0", "2.0.1", "2.1.0", "2.1.1", "2.1.2"),
    *("2.2.0", "2.2.1", "2.2.2", "2.3.0", "2.3.1", "2.4.0", "2.4.1", "2.5.0", "2.5.1", "2.6.0"),
    *("2.7.0", "2.7.1", "2.8.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0", "2.12.0", "2.12.1"),
    *("2.13.0", "2.14.0", "2.14.1", "2.15.0", "2.16.0"),
)


def numbers(version: str) -> tuple[int, ...]:
    """(2, 8, 0) for `2.8.0a0+nv25.06`; empty where the text starts with no number."""
    match = re.match(r"\d+(\.\d+){0,2}", version)
    return tuple(int(part) for part in match[0].split(".")) if match else ()


def minor(version: str) -> str:
    return ".".join(str(part) for part in numbers(version)[:2])


def resolve(name: str) -> str:
    """The full release that `name` means: `2.5` is the last known 2.5 release."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", name):
        raise OverlayError(f"{name!r} is not a torch release", "Name one such as 2.10 or 2.5.1.")
    if name.count(".") == 2:
        return name
    return next((r for r in reversed(RELEASES) if minor(r) == name), f"{name}.0")
