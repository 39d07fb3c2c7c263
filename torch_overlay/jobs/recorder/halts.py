"""Halts a rank that has its steps, unless the others cannot get theirs without it.

Note [Uneven ranks]: each rank stops at its own count, so that every run records the same steps.
Under DDP's `join()` the counts part, and a rank that is behind waits for a halted one in its next
collective. So where the others stand still, the halted rank is released for a step that is not
recorded. If one of them then begins a step, the ranks are uneven, and no further wait is needed.
"""

from __future__ import annotations

import os
import time

from . import settings

_STANDSTILL = 2  # seconds


class Halt:
    def __init__(self, orders: settings.Orders) -> None:
        self.orders = orders

    def hold(self, guards_a_save: bool) -> None:
        """Returns only to let the rank take one more step."""
        is_known = os.path.exists(self.orders.path(settings.UNEVEN)) and not guards_a_save
        since, seen = time.monotonic(), 0
        while self.ranks_with("step") - self.ranks_with("done"):
            steps = len(self.orders.files("step-*"))
            if steps != seen:
                since, seen = time.monotonic(), steps
            if is_known or time.monotonic() - since > _STANDSTILL:
                self.orders.write(settings.RELEASED, {})
                return
            time.sleep(0.2)
        self.orders.halt()

    def note_a_step(self) -> None:
        """As one begins that this rank still needs."""
        if os.path.exists(self.orders.path(settings.RELEASED)):
            self.orders.write(settings.UNEVEN, {})

    def ranks_with(self, kind: str) -> set[str]:
        names = map(os.path.basename, self.orders.files(f"{kind}-*"))
        return {os.path.splitext(name)[0].split("-")[1] for name in names}
