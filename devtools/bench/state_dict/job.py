"""One round of the benchmark. It runs under the rank harness, in the target's interpreter."""

import json
import os
import time
from pathlib import Path
from typing import Any

import pytest
import torch.distributed as dist
from nested_units import Level, sharded_mode, unit_bytes, wrap_levels
from storage_meter import measure

SETTINGS = json.loads(os.environ["STATE_DICT_BENCH"])


@pytest.mark.ranks(2, timeout=600)
@pytest.mark.parametrize("units", SETTINGS["units"])
def test_state_dict(world: Any, units: int) -> None:
    width = SETTINGS["width"]
    model = wrap_levels(Level(units, width).to(world.device), world.device)
    seconds = []
    with sharded_mode(model):
        state, usage = measure(model.state_dict)  # also warms up
        assert len(state) == 4 * units
        del state
        for _ in range(SETTINGS["repeats"]):
            dist.barrier()
            start = time.perf_counter()
            model.state_dict()
            seconds.append(time.perf_counter() - start)
    if world.rank == 0:
        figures = {
            "unit_bytes": unit_bytes(width),
            "peak_bytes": usage.peak_temporary_bytes,
            "result_bytes": usage.kept_bytes,
            "peak_bytes_with_result": usage.peak_bytes,
            "seconds": seconds,
        }
        Path(SETTINGS["out"], f"{units}.json").write_text(json.dumps(figures))
