"""Stand-ins that let the real FSDP code of old releases run on CPU tensors.

They replace what lies under FSDP, never FSDP itself. See docs/reference/stand-in.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..releases import HAS_FSDP2, RELEASE
from . import gloo_probe, standin_device, standin_gloo


@dataclass(frozen=True)
class StandIn:
    name: str
    install: Callable[[], None]
    releases: tuple[tuple[int, int], tuple[int, int]] | None = None  # first and last
    devices: tuple[str, ...] = ("cpu",)

    def is_needed(self, device_type: str) -> bool:
        if device_type not in self.devices:
            return False
        if self.releases is None:
            return self.name in gloo_probe.gaps()
        return self.releases[0] <= RELEASE <= self.releases[1]


# Later entries build on earlier ones.
STAND_INS = (
    StandIn("cuda-in-fsdp1", standin_device.replace_cuda_in_fsdp1, ((1, 12), (2, 0))),
    StandIn("cuda-in-fsdp2", standin_device.replace_cuda_in_fsdp2, ((2, 3), (2, 6))),
    StandIn("cpu-streams", standin_device.complete_cpu_streams, ((2, 1), (2, 1))),
    StandIn("cpu-streams", standin_device.complete_cpu_streams, ((2, 6), (2, 7))),
    StandIn("copy-out", standin_device.keep_versions_in_copy_out, ((2, 3), (2, 6))),
    StandIn("gloo-bf16", standin_gloo.add_bf16),
    StandIn("gloo-tensor-collectives", standin_gloo.add_tensor_collectives),
    # Only FSDP2 asks for an average.
    StandIn("gloo-average", standin_gloo.add_average, None, ("cpu", "sim") * HAS_FSDP2),
)


def _select(device_type: str) -> list[StandIn]:
    return [each for each in STAND_INS if each.is_needed(device_type)]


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
