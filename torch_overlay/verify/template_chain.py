"""The target's side of `templates`: imports torch once, and forks each session from that.

Note [Templates]
Most of torch is the same on all views. So one process imports it, on the first view, and pauses
just before each module in which some view differs. A paused process is a template. It forks the
sessions whose views differ in that module, and hands all others on to a fork of itself that has
imported further. A session takes up its own view and finishes the imports. It has then run the
very code that a fresh interpreter on its view would have run, in the same order.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from torch_overlay.system import process_trees
from torch_overlay.targets.view import startup

_LONGEST_PATH = 4096


class Chain:
    """For the front of `sys.meta_path`, where it hears of each import before the view does."""

    def __init__(self, requests: socket.socket, view: str, pauses: list[str]) -> None:
        self._requests, self._view, self._pauses = requests, view, set(pauses)
        self._onward: socket.socket | None = None  # to the next template
        self.request: dict[str, Any] = {}  # once this process is a session
        self.news = -1  # a pipe on which a session tells its id, and then its exit status

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if self.request:
            return
        if name == "torch" and not _view_finders():
            self._serve(None)  # The view starts late, and would answer ahead of this.
        elif name in self._pauses:
            self._pauses.remove(name)
            self._serve(name)

    def finish(self) -> None:
        """Call it after the imports. It returns only in a session."""
        if not self.request:
            self._serve(None)
        sys.meta_path.remove(self)

    def _serve(self, module: str | None) -> None:
        """Be the template before `module`, or the last one. Only its forks return."""
        process_trees.remove_openmp_file(os.getpid())
        while True:
            message, pipes, _, _ = socket.recv_fds(self._requests, _LONGEST_PATH, 2)
            if not message:
                self._end()
            with open(message, encoding="utf-8") as file:
                request = json.load(file)
            if module is None or module in request["own_modules"]:
                if _is_the_fork():
                    self._become_session(request, *pipes)
                    return
            else:
                if self._onward is None and self._fork_next_template():
                    _close(pipes)
                    return
                assert self._onward
                with suppress(ConnectionError):  # Its import failed, as its log says.
                    socket.send_fds(self._onward, [message], pipes)
            _close(pipes)

    def _fork_next_template(self) -> bool:
        """Returns whether this process is now that one."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if _is_the_fork():
            ours.close()
            self._requests.close()
            self._requests = theirs
            return True
        theirs.close()
        self._onward = ours
        return False

    def _become_session(self, request: dict[str, Any], lifeline: int, news: int) -> None:
        self.request, self.news = request, news
        self._hang_up()
        os.setsid()
        os.set_inheritable(lifeline, False)
        os.set_inheritable(news, False)
        process_trees.hold_lifeline(lifeline)
        with open(os.path.join(request["folder"], "log"), "wb") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.write(news, b"%d\n" % os.getpid())
        _change_folder(request["cwd"])
        _change_view(self._view, request["view"])

    def _hang_up(self) -> None:
        self._requests.close()
        if self._onward:
            self._onward.close()

    def _end(self) -> NoReturn:
        """Sessions are reaped only now, so that no other process gets an id that `verify` holds."""
        self._hang_up()
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
                process_trees.reap(ended.si_pid)
        os._exit(0)


def _is_the_fork() -> bool:
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        # Python 3.12 warns about any thread, such as the idle pool of numpy's BLAS.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork() == 0


def _close(pipes: list[int]) -> None:
    for pipe in pipes:
        os.close(pipe)


def _view_finders() -> list[Any]:
    return [finder for finder in sys.meta_path if hasattr(finder, "torch_overlay_changes")]


def _change_folder(folder: str) -> None:
    old = os.getcwd()
    os.chdir(folder)
    if sys.path[0] == old:  # as `python -m` puts it there
        sys.path[0] = os.getcwd()


def _change_view(old: str, new: str) -> None:
    """For this process, and for the interpreters that its tests start."""
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(old, new, 1)
    sys.path[sys.path.index(old)] = new
    for finder in _view_finders():
        fresh = type(finder)(*startup.read_view(new))
        finder.paths, finder.torch_overlay_changes = fresh.paths, fresh.torch_overlay_changes
        sys.path_importer_cache[new] = sys.path_importer_cache[old]  # which hides its torch.py
