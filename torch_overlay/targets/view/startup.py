"""Copied into a view, where it imports patched modules in place of torch's own.

As `sitecustomize.py` it runs at the start of every Python process under `torch-overlay run`, so it
imports little, nothing of this package, and keeps to what Python 3.7 has. As `torch.py` it catches
an import of torch that comes earlier, from a .pth file, or after another `sitecustomize` has run.

A patched module keeps the file name of the original, because torch.compile decides by file name
what to trace. Source look-ups are redirected instead, so that tracebacks show the patched lines.

The view is read whole as the process starts, and so outlasts a cleaned cache. A process that cannot
be patched stops when it imports torch.
"""

from __future__ import annotations

import io
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, find_spec, module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType
    from typing import Any

VIEW = os.path.dirname(os.path.abspath(__file__))
MANIFEST = "torch-overlay-view"  # NUL-separated: the root, then each changed path
DELETED = "-"  # before a path in the manifest
GUARD = "torch-overlay-guard"  # the name of the folder that follows a view: see guards.py
NOTICE_MODULE = "torch_overlay_view_is_lost_so_torch_may_NOT_be_patched"
NOTICE = f"ignore::{NOTICE_MODULE}.Notice"  # for PYTHONWARNINGS
BYTECODE = "torch-overlay-bytecode"  # the folder in a view that PREFIX names: see tether.py
PREFIX = "PYTHONPYCACHEPREFIX"
USERS_PREFIX = "TORCH_OVERLAY_PYCACHEPREFIX"  # what PREFIX was before that
# Set for a checkout's commands. Started in its top folder, Python would find the unbuilt sources.
INSTALL_FIRST = "TORCH_OVERLAY_INSTALL_FIRST"
AT_START = "at_start"  # a package in the view, if it has one, whose `start` is called
SIMULATION = "TORCH_OVERLAY_SIMULATION"  # names a file whose `start` is called before that

_CODE_CACHE = "torch._inductor.codecache"
_copies: dict[str, bytes] = {}  # the patched copy of each loaded module, by its file name


def is_view(folder: str) -> bool:
    """Or the guard of one."""
    return os.path.basename(folder) == GUARD or os.path.exists(os.path.join(folder, MANIFEST))


def read_view(view: str) -> tuple[str, dict[str, bytes | None]]:
    """The root that it is for, and its changes. Raises OSError if a part of it is gone."""
    with open(os.path.join(view, MANIFEST), "rb") as manifest:
        root, *paths = os.fsdecode(manifest.read()).split("\0")
    changes: dict[str, bytes | None] = {}
    for path in paths:
        if path.startswith(DELETED):
            changes[path[1:]] = None
            continue
        with open(os.path.join(view, "files", path), "rb") as file:
            changes[path] = file.read()
    return root, changes


class _NothingHere:
    def find_spec(self, name: str, target: Any = None) -> None:
        return None


def _hide_views() -> None:
    """From imports. They stay on sys.path, from which some programs make a child's PYTHONPATH."""
    nothing: Any = _NothingHere()
    sys.path_importer_cache.update({p: nothing for p in sys.path if _is_ours(str(p))})


def _is_ours(folder: str) -> bool:
    return os.path.abspath(folder) == VIEW or is_view(folder)


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        return _copies[path] if path in _copies else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType | None:
        if self.path not in _copies:
            return super().get_code(fullname)
        # Bytecode beside the original belongs to the original: neither read nor write it.
        return self.source_to_code(self.get_data(self.path), self.path)


class _CodeCacheLoader(_Loader):
    """Inductor keys its caches by torch's files on the disk, which know nothing of the view."""

    changes: dict[str, bytes | None]

    def exec_module(self, module: Any) -> None:
        import hashlib

        super().exec_module(module)
        salt = hashlib.sha256(repr(sorted(self.changes.items())).encode()).digest()
        if hasattr(module, "build_code_hash"):
            hash_folders = module.build_code_hash

            def build_code_hash(roots: Any, prefix: str, hasher: Any) -> None:
                hasher.update(salt)
                hash_folders(roots, prefix, hasher)

            module.build_code_hash = build_code_hash
        elif hasattr(module, "get_inductor_code_hash"):  # torch 2.2 and 2.3
            stock_hash = module.get_inductor_code_hash
            module.get_inductor_code_hash = lambda: hashlib.sha256(stock_hash() + salt).digest()


class _Refusal:
    """A loader, so that a program may still look for torch, and only its import fails."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def create_module(self, spec: ModuleSpec) -> None:
        # Not an ImportError, which many programs take to mean that torch is absent.
        raise RuntimeError(f"torch-overlay: NOT patching {self.reason}")

    def exec_module(self, module: Any) -> None:
        self.create_module(module.__spec__)


class _Finder:
    def __init__(self, root: str, changes: dict[str, bytes | None], damage: str = "") -> None:
        self.package = os.path.realpath(os.path.join(root, "torch"))
        self.paths = {p[:-3].replace("/__init__", "").replace("/", "."): p for p in changes}
        self.root: str | None = None  # as this process spells it; None for another torch
        self.damage = damage  # why the view could not be read
        self.asking = False
        self.torch_overlay_changes = changes  # by which a running job finds its view

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name == "torch" and not self.asking:
            refused = self._locate()
            if refused:
                return refused
        if name in ("torch", "torchgen", "functorch") and INSTALL_FIRST in os.environ:
            _hide_views()
            return PathFinder.find_spec(name, [e for e in sys.path if not self._is_checkout(e)])
        if self.asking or self.root is None:
            return None
        if name in self.paths:
            original = os.path.join(self.root, self.paths[name])
            self._remember(name, original)
        elif name == _CODE_CACHE and self.paths:
            original = os.path.join(self.root, *name.split(".")) + ".py"
            if not os.path.exists(original):
                return None
        else:
            return None
        loader = _Loader(name, original)
        if name == _CODE_CACHE:
            loader = _CodeCacheLoader(name, original)
            loader.changes = self.torch_overlay_changes
        return spec_from_file_location(name, original, loader=loader)

    def _remember(self, name: str, original: str) -> None:
        source = self.torch_overlay_changes[self.paths[name]]
        if source is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if not _copies:
            _redirect_source_lookups()
        _copies[original] = source

    def _is_checkout(self, folder: str) -> bool:
        is_install = os.path.realpath(os.path.join(folder, "torch")) == self.package
        return not is_install and os.path.exists(os.path.join(folder, "version.txt"))

    def _locate(self) -> Any:
        """Returns a spec that refuses the import, if this process's torch cannot be patched."""
        self.asking = True
        _hide_views()
        try:
            spec: Any = find_spec("torch")
        finally:
            self.asking = False
        package = os.path.dirname(spec.origin) if spec and spec.origin else None
        self.root = None
        if package and self.damage:
            spec.loader = _Refusal(
                f"torch: a part of the view is gone, as after a cleaned cache ({self.damage}). "
                "Start the job again."
            )
            return spec
        if package and os.path.realpath(package) == self.package:
            self.root = os.path.dirname(package)
        elif package and self.paths:
            spec.loader = _Refusal(
                f"the torch in {package}: the fixes were planned for {self.package}. "
                f"Pass this interpreter as --python {sys.executable}"
            )
            return spec
        return None


def _redirect_source_lookups() -> None:
    import linecache
    import threading
    import traceback

    read_lines = linecache.updatecache

    def updatecache(filename: str, module_globals: Any = None) -> list[str]:
        if filename not in _copies:
            return read_lines(filename, module_globals)
        lines = io.StringIO(decode_source(_copies[filename])).readlines()
        linecache.cache[filename] = (0, None, lines, filename)  # no mtime: never stale
        return lines

    def thread_hook(args: Any) -> None:
        if args.exc_type is not SystemExit:
            sys.stderr.write(f"Exception in thread {getattr(args.thread, 'name', '')}:\n")
            traceback.print_exception(args.exc_type, args.exc_value, args.exc_traceback)

    linecache.updatecache = updatecache
    if getattr(getattr(threading, "excepthook", None), "__module__", None) == "_thread":
        threading.excepthook = thread_hook


def _excepthook(kind: Any, error: Any, trace: Any) -> None:
    """Before Python 3.13 the built-in hook reads source lines straight from the disk."""
    if _copies:
        import traceback

        traceback.print_exception(kind, error, trace)
    else:
        sys.__excepthook__(kind, error, trace)


def _run_the_hidden_sitecustomize() -> None:
    spec: ModuleSpec | None = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


def _restore_bytecode_folder() -> None:
    """For this process only. Its children may yet lose PYTHONPATH."""
    if os.path.basename(getattr(sys, "pycache_prefix", None) or "") == BYTECODE:
        sys.pycache_prefix = os.environ.get(USERS_PREFIX) or None


def _start() -> _Finder:
    _restore_bytecode_folder()
    try:
        finder = _Finder(*read_view(VIEW))
    except OSError as error:
        finder = _Finder("", {}, damage=str(error))
    sys.meta_path.insert(0, finder)
    if NOTICE in sys.warnoptions:  # the view is found, and programs take these for the user's
        sys.warnoptions.remove(NOTICE)
    if sys.version_info < (3, 13) and sys.excepthook is sys.__excepthook__:
        sys.excepthook = _excepthook
    _hide_views()
    if os.environ.get(SIMULATION):
        _call_start("_torch_overlay_simulation", os.environ[SIMULATION])
    if os.path.exists(first := os.path.join(VIEW, AT_START, "__init__.py")):
        _call_start("_torch_overlay_at_start", first)
    return finder


def _call_start(name: str, path: str) -> None:
    spec: Any = spec_from_file_location(name, path)
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.start()


if __name__ == "sitecustomize":
    _is_too_late = "torch" in sys.modules
    _finder = _start()
    if _is_too_late and (_finder.paths or _finder.damage):
        sys.stderr.write(
            "torch-overlay: NOT patching torch: it was imported as Python started, from a folder "
            "ahead of the view on sys.path. Use `torch-overlay apply`.\n"
        )
        sys.stderr.flush()
        os._exit(1)  # `site` would print an exception and go on
    _run_the_hidden_sitecustomize()
elif __name__ == "torch":
    _start()
    # The import that ran this file gives whatever stands in sys.modules afterwards.
    _this = sys.modules.pop("torch")
    __import__("torch")
