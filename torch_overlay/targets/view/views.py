"""Patched views: a folder that, on PYTHONPATH, makes a process see changes to its torch."""

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.planning.trees import ChangedTree, Changes, FolderTree
from torch_overlay.system import atomic
from torch_overlay.system.cache import cache_dir
from torch_overlay.targets.view import startup
from torch_overlay.targets.view.startup import MANIFEST

_NOTICE = (
    b'class Notice(Warning):\n    """PYTHONWARNINGS names this, so that its loss is seen."""\n'
)


def create(root: Path, changes: Changes, parent: Path, at_start: Path | None = None) -> Path:
    """A view under `parent`, named by its content, so that equal views are shared.

    `at_start` is a package whose `start` each Python process is to call.
    """
    if others := [path for path in changes if not path.endswith(".py")]:
        raise OverlayError(
            f"cannot lay {others[0]} over torch: a view holds Python modules only",
            "Use `torch-overlay apply` for this fix.",
        )
    files = {f"files/{path}": text for path, text in sorted(changes.items()) if text is not None}
    entries = (startup.DELETED * (changes[path] is None) + path for path in sorted(changes))
    files[MANIFEST] = os.fsencode("\0".join([str(root), *entries]))
    files[f"{startup.NOTICE_MODULE}.py"] = _NOTICE
    files["sitecustomize.py"] = files["torch.py"] = Path(startup.__file__).read_bytes()
    for module in sorted(at_start.glob("*.py")) if at_start else ():
        files[f"{startup.AT_START}/{module.name}"] = module.read_bytes()
    view = parent / hashlib.sha256(repr(files).encode()).hexdigest()[:20]
    if all(FolderTree(view).read(name) == content for name, content in files.items()):
        return view
    # Other nodes of the job may be writing and reading the same view.
    atomic.write({view / name: content for name, content in files.items()}, mode=0o644)
    return view


def create_in_cache(root: Path, changes: Changes) -> Path | None:
    """None where there is no cache to write to."""
    with suppress(OSError, OverlayError):
        if os.pathsep not in str(cache_dir()):
            return create(root, changes, cache_dir() / "views")
    return None


def environment(view: Path, base: Mapping[str, str]) -> dict[str, str]:
    """`base` with this view in force, in place of any other."""
    kept = [entry for entry in _python_path(base) if not startup.is_view(entry)]
    variables = {**base, "PYTHONPATH": os.pathsep.join([str(view), *kept])}
    if os.path.basename(variables.get(startup.PREFIX, "")) == startup.BYTECODE:
        variables[startup.PREFIX] = variables.pop(startup.USERS_PREFIX, "")  # empty is as unset
    return variables


def as_imported(root: Path) -> ChangedTree:
    """The torch under `root` as a child of this process would import it."""
    for view in _python_path(os.environ):
        if os.path.exists(os.path.join(view, MANIFEST)):
            meant_for, changes = startup.read_view(view)
            if Path(meant_for).resolve() == root.resolve():
                return ChangedTree(FolderTree(root), changes)
    return ChangedTree(FolderTree(root), {})


def in_this_process(root: Path) -> ChangedTree:
    """The same for this process, whose view may have been bypassed, or be gone from the disk."""
    finders: list[Any] = [f for f in sys.meta_path if hasattr(f, "torch_overlay_changes")]
    changes: Changes = next((f.torch_overlay_changes for f in finders if f.root), {})
    return ChangedTree(FolderTree(root), changes)


def _python_path(variables: Mapping[str, str]) -> list[str]:
    return variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
