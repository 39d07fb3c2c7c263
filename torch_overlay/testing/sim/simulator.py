"""Put the simulated device into this process, seat a rank on it, and ask for its races."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Iterator

from ..devices.placements import SIM_BACKEND
from .native_build import CannotSimulate

FIRST_RELEASE = (2, 8)  # Before it, FSDP2 and DDP name CUDA in some of their accelerator paths.


class StreamRace(AssertionError):
    """On a GPU, the result would have depended on timing."""

    __module__ = "builtins"  # for a short name in summaries


@functools.cache
def install() -> None:
    """Make ``sim`` torch's accelerator. That leaves the process safe to fork."""
    import torch
    import torch.distributed as dist

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < FIRST_RELEASE:
        raise CannotSimulate(
            f"the simulated device needs torch {FIRST_RELEASE[0]}.{FIRST_RELEASE[1]} or later,"
            f" and this is {torch.__version__}. Pass --device cpu"
        )
    if (other := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise CannotSimulate(
            f"torch has room for one outside device, and `{other}` has taken it."
            " Set TORCH_DEVICE_BACKEND_AUTOLOAD=0, and do not import its package"
        )
    from . import composites, host_kernels, inductor, torch_sim

    torch.utils.rename_privateuse1_backend("sim")
    torch.sim = sys.modules["torch.sim"] = torch_sim  # Torch's own call would take it for "cuda".
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    composites.register()
    host_kernels.register()
    inductor.bypass()
    # Like NCCL's, such a group has no backend for CPU tensors. A gloo group takes both kinds.
    dist.Backend.register_backend(SIM_BACKEND, dist.ProcessGroupGloo, devices=["sim"])
    dist.Backend.backend_capability["gloo"].append("sim")


def seat(index: int, count: int | None) -> None:
    """Give this rank one of ``count`` devices, or of as many as there are."""
    from . import library, torch_sim

    library.device_count.value = count or library.device_count.value
    library.take_races()
    torch_sim.set_device(index)


@contextlib.contextmanager
def failing_on_races() -> Iterator[None]:
    """A race fails the block even if it was caught, or found where nothing can be raised."""
    import pytest  # A simulated job loads this module too, and may have no pytest.

    __tracebackhide__ = True
    library = sys.modules.get(f"{__package__}.library")
    take_races = _take_races_and_settle if library else list
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception):
        _raise_if_any(take_races())
        raise
    except BaseException:
        sys.stderr.writelines(f"{race}\n" for race in take_races())
        raise
    _raise_if_any(take_races())


def _take_races_and_settle() -> list[str]:
    """A traceback keeps a racy test's tensors. Freeing them later must not fail another test."""
    import torch.distributed as dist

    from . import torch_sim

    races = torch_sim.take_races()
    if races and not dist.is_initialized():  # A rank runs no other test, and might wait for a peer.
        for index in range(torch_sim.device_count()):
            torch_sim.synchronize(index)
    return races


def _raise_if_any(races: list[str]) -> None:
    __tracebackhide__ = True
    if races:
        raise StreamRace("\n".join(races))
