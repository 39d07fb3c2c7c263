"""Brings the view into a Python whose launch script has replaced PYTHONPATH, or all variables.

A .pth file, which exists only in the sandbox, puts the view first on `sys.path`. Python reads it
before it looks for `sitecustomize`. Where that fails, `processes` finds the Python out.
"""

import os
from collections.abc import Mapping
from pathlib import Path

_PTH = "00-torch-overlay.pth"  # before any that imports torch
_SCRIPT = "site-hook"
_TEXT = """\
import os, sys
if sys.version_info >= (3, 8):
    if sys.path[:1] != [{view!a}]:
        sys.path.insert(0, {view!a})
    for name, value in {variables!a}.items():
        os.environ.setdefault(name, value)
"""


def files(torch_root: Path, search_path: str, shared: Path) -> dict[str, str]:
    """The text of each, by its path: beside torch, and for each Python on the search path."""
    folders = {torch_root}
    for programs in filter(os.path.isabs, search_path.split(os.pathsep)):
        if os.access(programs, os.X_OK):
            folders.update(Path(programs).parent.glob("lib/python3*/*-packages"))
    line = f"import pathlib; exec(pathlib.Path({str(shared / _SCRIPT)!a}).read_bytes(), {{}})\n"
    return {str(each.resolve() / _PTH): line for each in folders if os.access(each, os.R_OK)}


def aim(shared: Path, view: Path, variables: Mapping[str, str]) -> None:
    """Before each start of the job."""
    ours = {name: text for name, text in variables.items() if name.startswith("TORCH_OVERLAY_")}
    (shared / _SCRIPT).write_text(_TEXT.format(view=str(view), variables=ours))
