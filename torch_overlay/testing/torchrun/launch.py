"""Give each process that torchrun launched its part, if the session has marked tests.

A project that runs pytest under torchrun for its own reasons, with no marked test, is left alone.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

from ..session import internals
from ..session.plugin_options import LAUNCH_TAKEN

if TYPE_CHECKING:
    from ..session.harness import Harness


class Launch:
    def __init__(self, config: pytest.Config, harness: Callable[[], Harness]) -> None:
        self._config = config
        self._harness = harness
        self._rank = int(os.environ["RANK"])
        self._items: list[pytest.Item] = []
        self._held = io.StringIO()
        self._terminal: object = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # All must collect the same tests, though each machine has its own --lf cache.
        internals.unregister(self._config, "lfplugin-collwrapper")
        if self._rank:
            self._terminal = internals.swap_terminal(self._config, self._held)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        if not any(item.get_closest_marker("ranks") for item in self._items):
            self._speak()
            return
        from ..devices.placements import Member
        from .follower import Follower
        from .leader import Leader

        os.environ[LAUNCH_TAKEN] = "1"
        self._config.add_cleanup(lambda: os.environ.__delitem__(LAUNCH_TAKEN))
        harness = self._harness()
        environment = harness.environment
        node, local_rank = int(os.environ["GROUP_RANK"]), int(os.environ["LOCAL_RANK"])
        me = Member(node, local_rank, environment.device, environment.machine)
        if self._rank == 0:
            leader = Leader(environment, me, int(os.environ["WORLD_SIZE"]))
            harness.use(leader, leader.members)
            leader.check_members()
        else:
            items = {item.nodeid: item for item in self._items}
            harness.use(Follower(environment, me, self._rank, items))
            internals.stop_writing_reports(self._config)
            self._terminal = None

    def _speak(self) -> None:
        if self._terminal is not None:
            internals.swap_terminal(self._config, self._terminal)
            self._config.get_terminal_writer().write(self._held.getvalue())
            self._terminal = None

    def pytest_sessionfinish(self) -> None:
        self._speak()
