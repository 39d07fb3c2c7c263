"""Leads a process back to its view after a script has replaced or unset PYTHONPATH.

PYTHONPYCACHEPREFIX tells Python where bytecode is kept. Unlike the user's site folder it holds in a
virtual environment too, and it needs no write to the install. It names a folder in the view, where
the bytecode of `torch/__init__.py` is a stub that starts the view. As soon as a view starts, it
gives the process its usual bytecode back: see `startup._restore_bytecode_folder`.
"""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.system import atomic
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view.startup import BYTECODE, PREFIX, USERS_PREFIX

_STUB = """\
import os, sys

view = os.path.dirname(sys.pycache_prefix)
startup = os.path.join(view, "torch.py")
try:
    with open(startup, "rb") as file:
        code = compile(file.read(), startup, "exec")
except OSError as error:
    raise RuntimeError(
        "torch-overlay: NOT patching torch: a part of the view is gone, as after a cleaned cache "
        "(%s). Start the job again." % error
    ) from None
entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
if view not in entries:
    os.environ["PYTHONPATH"] = os.pathsep.join([view, *entries])
    sys.path.insert(0, view)
    print("torch-overlay: put the view back on PYTHONPATH, so torch is patched", file=sys.stderr)
exec(code, {"__name__": "torch", "__file__": startup})
"""
_ANSWER = b"torch-overlay-tether:"
# Only the target's Python can make its bytecode. The flags say: do not compare with the source.
# A file's bytecode goes by its path as the process spells it, and by the level of -O.
_ASK = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, marshal, os
sys.pycache_prefix, root, stub = sys.argv[1:]
code = marshal.dumps(compile(stub, "<torch-overlay>", "exec"))
words = [(importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8) + code).hex()]
for entry in [root, *(each for each in sys.path if os.path.realpath(each) == root)]:
    source = os.path.join(entry, "torch", "__init__.py")
    words += [importlib.util.cache_from_source(source, optimization=n) for n in ("", 1, 2)]
sys.stdout.buffer.write({_ANSWER!r} + os.fsencode("\\0".join(words) + "\\0"))
"""


def added_to(variables: Mapping[str, str], view: Path, torch: Interpreter) -> dict[str, str]:
    """`variables` as they are, where the stub cannot be written or Python is older than 3.8."""
    folder = view / BYTECODE
    with suppress(OSError, OverlayError):
        if stubs := _stubs(folder, torch):
            _store(stubs, folder, torch)
            return {**variables, PREFIX: str(folder), USERS_PREFIX: variables.get(PREFIX, "")}
    return dict(variables)


def _stubs(folder: Path, torch: Interpreter) -> dict[Path, bytes]:
    done = subprocess.run(
        [torch.python, "-B", "-c", _ASK, folder, os.path.realpath(torch.root), _STUB],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if _ANSWER not in done.stdout:
        return {}
    code, *names, _ = os.fsdecode(done.stdout.rpartition(_ANSWER)[2]).split("\0")
    # A Python that knows no prefix answers with paths in the install.
    return {Path(name): bytes.fromhex(code) for name in names if folder in Path(name).parents}


def _store(stubs: Mapping[Path, bytes], folder: Path, torch: Interpreter) -> None:
    if all(path.exists() and path.read_bytes() == code for path, code in stubs.items()):
        return
    atomic.write(stubs, mode=0o644)
    # What Python imports before a view starts. A job that writes no bytecode would compile it anew
    # in every process.
    subprocess.run(
        [torch.python, "-I", "-S", "-X", f"pycache_prefix={folder}", "-c", "import re, warnings"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
