"""The hooks of ``--torch-tests``."""

from __future__ import annotations

import inspect
import sys
import unittest
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..session import plugin_options
from ..session.effects import unobserved
from ..session.harness import Harness
from ..session.ranked_test import OWN_GROUP
from . import base_classes, device_classes
from .translation import TranslatingFinder

if TYPE_CHECKING:
    from .device_names import DeviceNames

# These keep the number of devices from when they were imported.
_COUNTING = ("common_fsdp", "distributed._tensor.common_dtensor")


def gpus_demanded(test: Any) -> int:
    """The largest number that a ``skip_if_lt_x_gpu`` around the test names."""
    most = 0
    while inspect.isfunction(test := getattr(test, "__func__", test)):
        names = test.__code__.co_freevars
        if "x" in names and test.__code__.co_filename.endswith("common_distributed.py"):
            most = max(most, inspect.getclosurevars(test).nonlocals["x"])
        test = getattr(test, "__wrapped__", None)
    return most


class TorchTests:
    def __init__(self, config: pytest.Config, harness: Callable[[], Harness]) -> None:
        self._config, self._harness = config, harness
        self._files: set[Path] = set()
        self._finder: TranslatingFinder | None = None
        self._names: DeviceNames | None = None
        self._with_ranks: tuple[type, ...] = ()
        if config.getoption("ranks_torch_tests") and plugin_options.under_torchrun():
            raise pytest.UsageError("--torch-tests starts its own ranks: run it without torchrun")

    def _prepare(self) -> None:
        environment = self._harness().environment
        if not environment.on_gpus:
            from .device_names import DeviceNames

            self._names = DeviceNames(environment.device)
            self._finder = TranslatingFinder(self._names)
            sys.meta_path.insert(0, self._finder)
            self._set_count(self._names.count)
        # Some releases read the command line as they are imported, and pytest's is not for them.
        arguments, sys.argv = sys.argv, sys.argv[:1]
        try:
            with unobserved():
                from torch.testing._internal import (
                    common_device_type,
                    common_distributed,
                    common_utils,
                )
        except ImportError as error:
            raise pytest.UsageError(
                f"--torch-tests: PyTorch's test helpers do not import: {error}. Install that."
            ) from None
        finally:
            sys.argv = arguments
        self._with_ranks = base_classes.take_over(common_distributed, self._run_ranks)
        device_classes.skip_aloud(common_device_type)
        if self._names:
            common_utils.get_cycles_per_ms = self._names.cycles_per_ms
            device_classes.translate_marks(common_device_type, self._names.kind)
        if self._names and self._names.kind == "sim":
            device_classes.use_the_simulated_device(common_device_type)
            base_classes.order_threaded_collectives(self._names.cuda.synchronize)

    def _set_count(self, count: int) -> None:
        if self._names is None:
            return
        self._names.count = count
        if self._names.kind == "sim":
            from ..sim import library

            library.device_count.value = count
        for name in _COUNTING:
            if module := sys.modules.get(f"torch.testing._internal.{name}"):
                vars(module)["DEVICE_COUNT"] = count

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> None:
        folder = self._config.getoption("ranks_torch_tests_in")
        if self._config.getoption("ranks_torch_tests") or module_path.parent.name == folder:
            self._files.add(module_path)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if isinstance(collector, pytest.Module) and collector.path in self._files:
            if not self._with_ranks:
                self._prepare()
            if self._finder:
                self._finder.folders.add(collector.path.parent)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, obj: Any) -> list[Any] | None:
        """Some files that unittest runs would be an error to pytest."""
        if collector.path not in self._files:
            return None
        is_case = inspect.isclass(obj) and issubclass(obj, unittest.TestCase)
        if is_case and not hasattr(obj, "runTest"):
            obj.runTest = None  # pytest makes an instance for it, whose __init__ may look it up.
        is_helper = inspect.isgeneratorfunction(obj) and isinstance(collector, pytest.Module)
        return [] if is_helper else None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if item.path not in self._files or item.get_closest_marker("ranks"):
            return
        item.stash[OWN_GROUP] = True
        if not issubclass(getattr(item, "cls", None) or object, self._with_ranks):
            # A thread or a backward pass in pytest's own process would spoil later forks.
            item.add_marker(pytest.mark.ranks(1))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._item = item
        if self._names and OWN_GROUP in item.stash:
            from .device_names import DEVICES

            test = getattr(getattr(item, "cls", None), item.name, None)
            self._set_count(max(DEVICES, gpus_demanded(test)))
        return (yield)

    def _run_ranks(self, size: int, body: base_classes.Body) -> None:
        __tracebackhide__ = True
        assert isinstance(self._item, pytest.Function)
        if self._names:
            self._set_count(max(self._names.count, size))
        self._harness().run_body(self._item, size, body)
