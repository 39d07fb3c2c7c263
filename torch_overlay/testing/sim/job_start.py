"""Where ``run --device sim`` enters each Python process of a job.

A view runs this file as Python starts, and calls ``start``. Nothing more is loaded until the
process imports torch. Run as a program, it prepares the device and prints why it cannot.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from typing import Any

# The job's interpreter may have no torch_overlay, or another version of it.
_PACKAGE = "_torch_overlay_testing"


class _ImportWatcher:
    """For ``sys.meta_path``. It acts around the import of one module."""

    def __init__(
        self, name: str, after: Callable[[Any], None], before: Callable[[], None] = lambda: None
    ) -> None:
        self.name, self.before, self.after = name, before, after
        self.asking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self.name or self.asking:
            return None
        self.asking = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                self.before()
                execute(module)
                self.after(module)

            spec.loader.exec_module = execute_and_act
        return spec


def _ours(name: str) -> Any:
    if _PACKAGE not in sys.modules:
        testing = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        spec: Any = spec_from_file_location(_PACKAGE, os.path.join(testing, "__init__.py"))
        sys.modules[_PACKAGE] = module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.sim.{name}")


def start() -> None:
    def before_torch() -> None:
        _ours("cuda_name").load()

    def after_torch(torch: Any) -> None:
        _ours("disguise").put_on()

    def after_triton(triton: Any) -> None:
        _ours("gpu_code").refuse_triton_kernels(triton)

    def after_builder(cpp_extension: Any) -> None:
        _ours("gpu_code").refuse_cuda_builds(cpp_extension)

    sys.meta_path[:0] = [
        _ImportWatcher("torch", after_torch, before_torch),
        _ImportWatcher("triton", after_triton),
        _ImportWatcher("torch.utils.cpp_extension", after_builder),
    ]


def _prepare() -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 - this is the job's Python, not ours
        print("the simulated device needs Python 3.10 or later")
        return 1
    start()
    try:
        importlib.import_module("torch")
    except _ours("native_build").CannotSimulate as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    del sys.path[0]  # This folder's modules would hide others of the same names.
    sys.exit(_prepare())
