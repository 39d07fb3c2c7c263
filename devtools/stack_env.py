"""The environment of test/stacks: its pinned libraries, over the torch of another environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from devtools import envs
from torch_overlay.system.cache import cache_dir
from torch_overlay.system.locks import locked

REQUIREMENTS = Path(__file__).parents[1] / "test/stacks/requirements.txt"


def ensure(release: str) -> Path:
    """Its interpreter. The environment below it is left as it is."""
    base = envs.ensure(release)
    folder = cache_dir() / "stacks" / release
    python, installed = folder / "bin/python", folder / "installed-from"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent):
        if installed.exists() and installed.read_bytes() == REQUIREMENTS.read_bytes():
            return python
        print(f"installing the libraries of test/stacks in {folder}", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--system-site-packages", folder], check=True)
        # With its version named, pip cannot put another torch over it.
        wanted = [f"torch=={release}", "-r", str(REQUIREMENTS)]
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
        shutil.copy(REQUIREMENTS, installed)
    return python
