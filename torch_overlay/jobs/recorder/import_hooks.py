"""Acts as a module is imported, and after a function is called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

GENERATED = "<torch-overlay>"  # the file that a wrapper of ours claims to be in


class _Watcher:
    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions, self.asking = actions, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.actions or self.asking:
            return None
        self.asking = True
        try:
            spec = find_spec(name)
        finally:
            self.asking = False
        if spec and spec.loader:
            self.actions[name](spec.loader)
        return spec


def on_loaders(actions: dict[str, Callable[[Any], None]]) -> None:
    """Each action gets the loader of the module that it is named after, before that is used."""
    sys.meta_path.insert(0, _Watcher(actions))


def after(name: str, action: Callable[[Any], None]) -> None:
    def watch(loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_act(module: Any) -> None:
            execute(module)
            if module.__name__ == name:  # an archive has one loader for many
                action(module)

        loader.exec_module = execute_and_act

    if name in sys.modules:
        action(sys.modules[name])
    else:
        on_loaders({name: watch})


def after_call(owner: Any, name: str, action: Callable[..., None]) -> None:
    """The action gets the result, and then the arguments."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def call_and_act(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        action(result, *args, **kwargs)
        return result

    setattr(owner, name, as_generated(call_and_act))


def before_call(owner: Any, name: str, action: Callable[..., None]) -> None:
    """The action gets the arguments."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def act_and_call(*args: Any, **kwargs: Any) -> Any:
        action(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, as_generated(act_and_call))


def as_generated(wrapper: Any) -> Any:
    """So that the report of a race does not take it for a line of the job."""
    wrapper.__code__ = wrapper.__code__.replace(co_filename=GENERATED)
    return wrapper
