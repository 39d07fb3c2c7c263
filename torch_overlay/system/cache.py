"""Where downloads, environments and patched views are kept."""

import os
from pathlib import Path


def cache_dir() -> Path:
    if chosen := os.environ.get("TORCH_OVERLAY_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base).absolute() / "torch-overlay"
