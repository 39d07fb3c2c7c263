"""Finds an interpreter's torch, without importing it."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.planning.trees import FolderTree, version_of
from torch_overlay.targets.view.startup import GUARD, MANIFEST

_ANSWER = b"torch-overlay-found:"
# The working folder is left out: in a PyTorch checkout it would hide the installed torch.
# So are a view and its guard, whose `torch.py` would.
_ASK = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, os
sys.path[:] = [entry for entry in sys.path if not os.path.exists(entry + "/{MANIFEST}")]
sys.path[:] = [entry for entry in sys.path if os.path.basename(entry) != "{GUARD}"]
spec = importlib.util.find_spec("torch")
origin = spec.origin if spec and spec.submodule_search_locations and spec.origin else ""
sys.stdout.buffer.write({_ANSWER!r} + os.fsencode(origin) + b"\\0")
"""


@dataclass(frozen=True)
class Interpreter:
    python: Path
    root: Path  # the folder that holds `torch/`

    @property
    def tree(self) -> FolderTree:
        return FolderTree(self.root)

    @property
    def version(self) -> str:
        return version_of(self.tree)

    @property
    def path(self) -> Path:
        return self.root / "torch"

    def variables(self, *, is_named: bool) -> dict[str, str]:
        """So that `python` and `torchrun` are its own, even where its environment is inactive."""
        folder, path = str(self.python.parent), os.environ.get("PATH", os.defpath)
        if is_named or folder not in path.split(os.pathsep):
            path = os.pathsep.join([folder, path])
        return {**os.environ, "PATH": path}


def find(python: str | None = None) -> Interpreter:
    """The torch of the named interpreter, or of this one."""
    found = sys.executable if python is None else shutil.which(python)
    hint = "Pass the interpreter that you train with, as in --python /path/to/venv/bin/python."
    if not found:
        raise OverlayError(f"no such interpreter: {python}", hint)
    executable = Path(found).absolute()  # not resolved: a venv's Python is a link out of it
    try:
        done = subprocess.run(
            [executable, "-B", "-c", _ASK],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else "no answer in 60 s"
        raise OverlayError(f"cannot run {executable}: {reason}", hint) from None
    if _ANSWER not in done.stdout:
        said = done.stderr.decode(errors="replace").splitlines()[-1:]
        raise OverlayError(f"{executable} is not a working Python 3 interpreter", *said, hint)
    origin = Path(os.fsdecode(done.stdout.rpartition(_ANSWER)[2].partition(b"\0")[0]))
    if not origin.is_file():
        raise OverlayError(f"{executable} has no torch", hint)
    package = origin.parent.resolve()
    return Interpreter(executable, package.parent if package.name == "torch" else origin.parents[1])
