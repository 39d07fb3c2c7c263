"""Starts sessions in the target's interpreter, as forks of processes that have imported torch.

See Note [Templates] in `template_chain`.
"""

import json
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torch_overlay.planning.trees import Changes
from torch_overlay.system import process_trees
from torch_overlay.targets.install.transaction import digest
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views
from torch_overlay.verify.loans import Loan

# As this is imported, a view salts Inductor's cache keys with all of its changes.
_CODE_CACHE = "torch/_inductor/codecache.py"
_SECONDS_TO_WRITE_RESULTS = 5
_SECONDS_TO_LEAVE = 1


class Fork:
    """A session's process. It dies with its children when this one does."""

    def __init__(self, log: Path, templates_log: Path, lifeline: int, news: int) -> None:
        self._log, self._templates_log = log, templates_log
        self._lifeline, self._news = lifeline, news
        self._told: list[int] = []  # its id, and then its exit status
        self.has_ended = False

    @property
    def status(self) -> int | None:
        """None if it ended without giving one."""
        return self._told[1] if len(self._told) > 1 else None

    def output(self) -> str:
        """For one that was never forked, that of the template which failed on the way to it."""
        return (self._log if self._told else self._templates_log).read_text(errors="replace")

    def fileno(self) -> int:
        return self._news

    def listen(self, seconds: float = 0) -> None:
        """Take in what it has said, and wait that long for its end."""
        deadline = time.monotonic() + seconds
        while not self.has_ended and wait([self], max(0, deadline - time.monotonic())):
            if said := os.read(self._news, 100):
                self._told += map(int, said.split())
            else:
                self._let_go()

    def interrupt(self) -> None:
        self.listen()
        if not self._told:
            self._let_go()
        elif not self.has_ended:
            with suppress(ProcessLookupError):
                os.killpg(self._told[0], signal.SIGINT)

    def kill(self) -> None:
        if not self.has_ended:
            process_trees.kill(self._told[0])
            self.listen(_SECONDS_TO_LEAVE)
            self._let_go()

    def _let_go(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            os.close(self._lifeline)
            os.close(self._news)


def wait(forks: Sequence[Fork], seconds: float) -> bool:
    """Returns whether any of them has news."""
    poll = select.poll()
    for fork in forks:
        poll.register(fork, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def stop(*forks: Fork) -> None:
    """Gently at first, so that pytest writes the results that it has."""
    for fork in forks:
        fork.interrupt()
    deadline = time.monotonic() + _SECONDS_TO_WRITE_RESULTS
    for fork in forks:
        fork.listen(deadline - time.monotonic())
        fork.kill()


class Templates:
    """For some views, and for any other that differs from the first in the same files."""

    def __init__(
        self,
        target: Interpreter,
        loan: Loan,
        variables: Mapping[str, str],
        folder: Path,
        expected: Sequence[Changes],
    ) -> None:
        self._target, self._views, self._base = target, folder / "views", expected[0]
        self._varying: set[str] = set()
        for changes in expected:
            self._varying |= self._differences(changes)
        view = views.create(target.root, self._base, self._views)
        own_folder = Path(tempfile.mkdtemp(dir=folder))
        self._log = own_folder / "log"
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        settings = {
            "requests": theirs.fileno(),
            "view": str(view),
            "pauses": [_module(path) for path in self._varying],
            "scratch": str(folder),
            "spares": str(loan.spares),
        }
        (own_folder / "settings.json").write_text(json.dumps(settings))
        with theirs, self._log.open("wb") as log:
            self._first = subprocess.Popen(
                [
                    target.python,
                    "-m",
                    "torch_overlay.verify.launcher",
                    own_folder / "settings.json",
                ],
                cwd=loan.suite,
                env=views.environment(view, variables),
                stdin=subprocess.PIPE,  # its lifeline
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def serves(self, changes: Changes) -> bool:
        return self._differences(changes) <= self._varying

    def fork(self, changes: Changes, folder: Path, request: Mapping[str, object]) -> Fork:
        """Start a session that keeps its files in `folder`. The launcher reads `request`."""
        of_the_view = {
            "view": str(views.create(self._target.root, changes, self._views)),
            "own_modules": [_module(path) for path in self._differences(changes)],
            "package": str(self._target.path.resolve()),
            "digests": self._digests(changes),
        }
        path = folder / "request.json"
        path.write_text(json.dumps({**request, **of_the_view, "folder": str(folder)}))
        their_lifeline, lifeline = os.pipe()
        news, their_news = os.pipe()
        with suppress(ConnectionError):  # Then the fork has ended at once, and the log says why.
            socket.send_fds(self._requests, [bytes(path)], [their_lifeline, their_news])
        os.close(their_lifeline)
        os.close(their_news)
        return Fork(folder / "log", self._log, lifeline, news)

    def close(self) -> None:
        self._requests.close()
        try:
            self._first.wait(_SECONDS_TO_LEAVE)
        except subprocess.TimeoutExpired:  # One of them is in the middle of its imports.
            process_trees.kill(self._first.pid)
        self._first.communicate()
        process_trees.remove_openmp_file(self._first.pid)

    def _differences(self, changes: Changes) -> set[str]:
        paths = {path for path, _ in self._base.items() ^ changes.items()}
        return paths | {_CODE_CACHE} if paths else paths

    def _digests(self, changes: Changes) -> dict[str, tuple[str, str | None]]:
        """By module, what a session must find. That includes what only the templates change."""
        unchanged = {path: self._target.tree.read(path) for path in self._base.keys() - changes}
        return {
            _module(path): (path, digest(text)) for path, text in {**unchanged, **changes}.items()
        }


def _module(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
