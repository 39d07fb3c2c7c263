"""Where downloads, environments and patched views are kept."""

import os
from pathlib import Path

from torch_overlay.errors import OverlayError


def cache_dir() -> Path:
    if chosen := os.environ.get("TORCH_OVERLAY_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if base == "~/.cache":
        raise OverlayError("there is no home folder to keep a cache in", "Set TORCH_OVERLAY_CACHE.")
    return Path(base).absolute() / "torch-overlay"
