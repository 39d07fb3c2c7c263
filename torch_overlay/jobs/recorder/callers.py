"""Tells who made a call: which frames are on the stack, and whether the compiler is tracing."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import import_hooks
from .import_hooks import GENERATED

not_compiled = getattr(torch, "_disable_dynamo", lambda function: function)
_is_traced_before_2_3 = getattr(torch._utils, "is_compiling", bool)
is_traced = getattr(getattr(torch, "compiler", None), "is_compiling", _is_traced_before_2_3)
_PYTHON = os.path.dirname(os.__file__) + os.sep
_OURS = (os.path.dirname(__file__) + os.sep, GENERATED)
_NOT_THE_JOB = (torch.__path__[0] + os.sep, "<")
_OVERLAID = (f"{os.sep}files{os.sep}torch{os.sep}", f"{os.sep}testing{os.sep}sim{os.sep}")


def around(owner: Any, name: str, action: Callable[..., Any]) -> None:
    """The action gets the function and its arguments, and calls it. No graph has the action."""
    function = getattr(owner, name, None)
    if function is None:
        return

    import_hooks.as_generated(getattr(action, "__func__", action))

    @not_compiled
    @import_hooks.as_generated
    def act(*args: Any, **kwargs: Any) -> Any:
        return action(function, *args, **kwargs)

    @functools.wraps(function)
    def act_unless_traced(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if is_traced() else act(*args, **kwargs)

    wrapper = import_hooks.as_generated(act_unless_traced)
    # Else the compiler would begin a graph at this frame, where it passes over torch's own.
    import_hooks.after(
        "torch._dynamo.eval_frame", lambda module: module.skip_code(wrapper.__code__)
    )
    setattr(owner, name, wrapper)


def frames() -> Iterator[Any]:
    """The innermost first, without the recorder's own."""
    frame: Any = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS):
            yield frame
        frame = frame.f_back


def is_in(frame: Any, part_of_torch: str) -> bool:
    return f"/torch/{part_of_torch}" in frame.f_code.co_filename


def is_installed(frame: Any) -> bool:
    return "-packages" + os.sep in frame.f_code.co_filename


def jobs_line() -> str:
    """The innermost line of the job or its libraries. Autograd's threads have none."""
    for frame in frames():
        path = frame.f_code.co_filename
        is_python = path.startswith(_PYTHON) and not is_installed(frame)
        if not (is_python or path.startswith(_NOT_THE_JOB) or any(p in path for p in _OVERLAID)):
            return f"{path}:{frame.f_lineno}"
    return ""
