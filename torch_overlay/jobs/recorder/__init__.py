"""Copied into a view, where it records what every process that imports torch does.

It runs in the job's interpreter, so it imports nothing from outside this folder but torch, and
keeps to what Python 3.8 has.
"""

from __future__ import annotations

import importlib
from typing import Any

from . import fences, import_hooks, line_marks, presence, seeds, settings


def start() -> None:
    """As Python starts. A job pays for no import that it would not have made."""
    orders = settings.read()
    if orders is None:
        return
    presence.show(orders)

    def record(torch: object) -> None:
        presence.show_to_the_last()
        presence.report_a_crash(orders)
        importlib.import_module(".optimizer_steps", __name__).Recording(orders).install()

    if orders.mounts_outside:
        fences.install(orders)
    seeds.install()
    line_marks.install(orders)
    import_hooks.after("torch", record)
    import_hooks.after("torch_overlay.fleet", _lift_demands)


def _lift_demands(fleet: Any) -> None:
    """A job that demands its fixes must run on stock too, and with marks in their code."""
    fleet.require = lambda *names, **options: None
    fleet._was_made_from = lambda module, source: True
