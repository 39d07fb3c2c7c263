"""Calls a function once a module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any


class _Watcher:
    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self.name, self.action, self.asking = name, action, False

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
                execute(module)
                self.action(module)

            spec.loader.exec_module = execute_and_act
        return spec


def call(name: str, action: Callable[[Any], None]) -> None:
    sys.meta_path.insert(0, _Watcher(name, action))
