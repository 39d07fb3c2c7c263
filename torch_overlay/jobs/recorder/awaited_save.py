"""Tells each rank of the save that a run waits for, which another rank may be the one to make.

Note [Ranks ahead of a save]: nothing need hold the other ranks back while one saves. They may be in
a later step by then, and wait there for the saver, which must halt before it replaces its save. So
a rank that knows of no save announces each step, and then looks again. Either it finds the save, or
every rank that halts finds the announcement and reports it done: its own saves lie behind it.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import Any

from . import settings


class AwaitedSave:
    def __init__(self, orders: settings.Orders) -> None:
        self.orders = orders
        self.after: int | None = None  # the step that it followed
        self.initial: dict[str, int] = {}  # the checksum of each weight
        self.would_show = orders.goal == settings.STEPS  # whether a resume from one could be seen

    @property
    def is_pending(self) -> bool:
        return self.orders.goal != settings.STEPS and self.after is None

    def note_weights(self, initial: dict[str, Any], weights: dict[str, Any]) -> None:
        """Until one has moved, a job that loads its save looks like one that begins afresh."""
        for name, summary in initial.items():
            self.initial.setdefault(name, summary[0])
        for name, summary in weights.items():
            if summary[0] != self.initial.get(name):
                self.would_show = True

    def look_before(self, step: int) -> None:
        """A rank that lags behind the saver goes on, as it may have a part of its own to save."""
        if self.is_pending and os.path.exists(self.orders.path("saved")):
            steps = []
            for path in self.orders.files("save-*"):
                with contextlib.suppress(ValueError), open(path) as file:  # still being written
                    steps.append(json.load(file)["step"])
            if min(steps) < step:
                self.after = min(steps)

    def announce(self, rank: int, step: int) -> None:
        """As that step begins. See Note [Ranks ahead of a save]."""
        self.look_before(step)
        is_released = os.path.exists(self.orders.path(settings.RELEASED))
        if is_released and self.orders.goal == settings.TO_SAVE:
            # The save lies behind this rank too, whatever its count: see Note [Uneven ranks].
            self.look_before(sys.maxsize)
        if self.is_pending:
            self.orders.write(f"begun-{rank}-{step}", {})
            self.look_before(step)

    def ranks_past(self, step: int) -> list[str]:
        """Those that began a later step without knowing of the save."""
        if self.after is None:
            return []
        return [path.split("-")[-2] for path in self.orders.files(f"begun-*-{step + 1}.json")]
