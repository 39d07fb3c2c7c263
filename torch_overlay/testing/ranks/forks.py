"""Fork a child that never returns into pytest."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from torch_overlay.system import process_trees

LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
_Answer = TypeVar("_Answer")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            with contextlib.suppress(OSError, ValueError):
                stream.flush()


@contextlib.contextmanager
def imports_for_good() -> Iterator[None]:
    """Keep the collector off torch's modules: it would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


def fork(child: Callable[[], None]) -> int:
    """Run ``child`` in a new process and return its id."""
    flush_output()
    with warnings.catch_warnings():
        # Python 3.12 warns about any thread, such as the idle pool of numpy's BLAS.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid:
        return pid
    code = 1
    try:
        child()
        code = 0
    except BaseException:
        traceback.print_exc()
        flush_output()
    finally:
        os._exit(code)


class NoAnswer(Exception):
    """A child raised, died or took too long."""


def ask_children(questions: Sequence[Callable[[], _Answer]], seconds: float) -> list[_Answer]:
    """Call each function in a throwaway process, all at once."""

    def answer(question: Callable[[], _Answer], ours: Connection, theirs: Connection) -> None:
        ours.close()
        try:
            theirs.send((question(), None))
        except Exception as error:
            theirs.send((None, " ".join(str(error).split())))
        theirs.poll(seconds)  # The others may still need it, until the parent has gone.

    with contextlib.ExitStack() as stack:
        pipes = []
        for question in questions:
            ours, theirs = Pipe()
            pipes.append(stack.enter_context(ours))
            with theirs:
                pid = fork(functools.partial(answer, question, ours, theirs))
            stack.callback(process_trees.end, pid)
        return [_hear(pipe, seconds) for pipe in pipes]


def _hear(pipe: Connection, seconds: float) -> Any:
    if not pipe.poll(seconds):
        raise NoAnswer(f"no answer in {seconds:g} s")
    try:
        answer, trouble = pipe.recv()
    except EOFError:
        raise NoAnswer("it crashed") from None
    if trouble is not None:
        raise NoAnswer(trouble)
    return answer


def nameless_file() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0)


@contextlib.contextmanager
def store_path() -> Iterator[str]:
    """A file through which children can meet. Where it can, it has no name to leave behind."""
    if os.path.isdir("/proc/self/fd"):
        with nameless_file() as file:
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield os.path.join(folder, "store")
