"""Stand-ins that let the real FSDP code of old releases run on CPU tensors.

They replace what lies under FSDP, never FSDP itself. See docs/stand-in.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..releases import RELEASE
from . import standin_device, standin_gloo


@dataclass(frozen=True)
class StandIn:
    name: str
    first: tuple[int, int]
    last: tuple[int, int]
    install: Callable[[], None]


# Chosen by release, not by a probe: asking gloo takes a process group, which the parent must
# not have. A build that has a backport is served correctly all the same. Later entries build
# on earlier ones.
STAND_INS = (
    StandIn("cuda-in-fsdp1", (1, 12), (2, 0), standin_device.replace_cuda_in_fsdp1),
    StandIn("cuda-in-fsdp2", (2, 3), (2, 5), standin_device.replace_cuda_in_fsdp2),
    StandIn("cpu-streams", (2, 1), (2, 1), standin_device.complete_cpu_streams),
    StandIn("cpu-streams", (2, 6), (2, 7), standin_device.complete_cpu_streams),
    StandIn("copy-out", (2, 3), (2, 6), standin_device.keep_versions_in_copy_out),
    StandIn("gloo-bf16", (1, 12), (2, 2), standin_gloo.add_bf16),
    StandIn("gloo-tensor-collectives", (1, 12), (2, 2), standin_gloo.add_tensor_collectives),
    StandIn("gloo-average", (2, 3), (2, 8), standin_gloo.add_average),
)


def _select(device_type: str) -> list[StandIn]:
    if device_type != "cpu":
        return []
    return [each for each in STAND_INS if each.first <= RELEASE <= each.last]


def needed(device_type: str) -> tuple[str, ...]:
    """Name the stand-ins that this torch needs on ``device_type``. Safe before forking."""
    return tuple(each.name for each in _select(device_type))


_installed: set[str] = set()


def install(device_type: str) -> None:
    """Put the needed stand-ins into this process, once. Call it before making a group."""
    for each in _select(device_type):
        if each.name not in _installed:
            each.install()
            _installed.add(each.name)
