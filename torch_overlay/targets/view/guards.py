"""What is left to speak for a view that a process cannot read.

Python passes over a folder on PYTHONPATH that is gone or closed to it, and would then import stock
torch. So a guard follows the view: a folder outside the cache, which every user can read, and whose
`torch.py` stops the process. Where the guard is lost too, Python itself gives notice, because
PYTHONWARNINGS names a module that only the view has.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch_overlay.system import atomic
from torch_overlay.targets.view.startup import GUARD, NOTICE

_SHARED_FOLDERS = ("/tmp", "/var/tmp")  # not TMPDIR, which is often closed to other users
_SOURCE = b'''\
"""Stands behind a view of `torch-overlay run`, and is imported only if that view is lost."""

import os

raise RuntimeError(
    "torch-overlay: NOT patching torch: this process cannot read the view that `run` made "
    "(PYTHONPATH=%s). Either the cache was cleaned, or it is closed to this user. Start the job "
    "again, with TORCH_OVERLAY_CACHE set to a folder that lasts and that the job can read."
    % os.environ.get("PYTHONPATH")
)
'''


def added_to(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables` have a view first on PYTHONPATH."""
    view, *rest = variables["PYTHONPATH"].split(os.pathsep)
    guard = _create()
    options = [each for each in variables.get("PYTHONWARNINGS", "").split(",") if each]
    return {
        **variables,
        "PYTHONPATH": os.pathsep.join([view, *([str(guard)] if guard else []), *rest]),
        "PYTHONWARNINGS": ",".join(dict.fromkeys([NOTICE, *options])),
    }


def _create() -> Path | None:
    for shared in _SHARED_FOLDERS:
        with suppress(OSError):
            if guard := _create_in(Path(shared, f"torch-overlay-{os.getuid()}")):
                return guard
    return None


def _create_in(home: Path) -> Path | None:
    """Its path has a secret part, so that nobody can put modules there on another node."""
    home.mkdir(mode=0o700, exist_ok=True)
    found = home.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o066:
        return None
    secret = min(os.listdir(home), default=os.urandom(12).hex())
    guard = home / secret / GUARD
    atomic.write({guard / "torch.py": _SOURCE}, mode=0o644)  # anew, as cleaners go by age
    for folder, mode in ((guard, 0o755), (guard.parent, 0o711), (home, 0o711)):
        folder.chmod(mode)
    return guard
