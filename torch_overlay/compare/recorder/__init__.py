"""Copied into a view, where it records the optimizer steps of every process that imports torch.

It runs in the job's interpreter, so it imports nothing from outside this folder but torch, and
keeps to what Python 3.8 has.
"""

from __future__ import annotations

import importlib
import os

from . import after_import, seeding

FOLDER = "TORCH_OVERLAY_RECORDS"  # variables that `compare` sets for the job
STEPS = "TORCH_OVERLAY_STEPS"


def start() -> None:
    """As Python starts. A job pays for no import that it would not have made."""
    folder, steps = os.environ.get(FOLDER), int(os.environ.get(STEPS, 1))
    if not folder:
        return

    def record(torch: object) -> None:
        importlib.import_module(".stepping", __name__).Recording(folder, steps).install()

    seeding.install()
    after_import.call("torch", record)
