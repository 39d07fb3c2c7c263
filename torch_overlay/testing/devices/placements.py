"""Choose the kind of device and seat ranks on GPUs. Pure: a machine is just a description."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

CHOICES = ("auto", "cpu", "sim", "cuda", "rocm")
SIM_BACKEND = "simccl"
VISIBILITY_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
MEMORY_OF_A_TEST = 4 << 30  # four ranks on one GPU, each with its context and workspaces
_CANNOT_SHARE = (
    "needs {size} GPUs, found {count}, and this torch's gloo lacks the collectives for ranks to"
    " share one"
)


class DeviceAbsent(Exception):
    """The user asked for a kind of device that is not there."""


class TooFewDevices(Exception):
    """One test needs more devices or launched ranks than there are."""


@dataclass(frozen=True)
class Machine:
    """What this torch can reach, after the GPU runtime has applied the visibility variables."""

    build: str = "cpu"  # or "cuda" or "rocm"
    gpus: tuple[str, ...] = ()  # names, in the order of torch's device indices
    nccl: bool = False  # RCCL goes by this name too
    can_share: bool = False  # gloo has the collectives that FSDP needs
    visibility: tuple[str, ...] = ()  # "VARIABLE=value", for messages
    trouble: str = ""  # what the runtime said if it could not start
    free_memory: int = 0  # in bytes, on the GPU that has least


@dataclass(frozen=True)
class Placement:
    backend: str
    gpus: tuple[int | None, ...]  # each rank's device index, None on CPU
    is_shared: bool = False  # some ranks have the same GPU


def select(requested: str, machine: Machine) -> str:
    """Return one of CHOICES. Only "auto" may fall back to the CPU, and it never picks "sim"."""
    if requested == "auto":
        return machine.build if machine.gpus else "cpu"
    if requested in ("cpu", "sim") or (requested == machine.build and machine.gpus):
        return requested
    if requested != machine.build:
        cause = f"this torch is a {machine.build} build; install a {requested} build"
    else:
        details = "; ".join(filter(None, (*machine.visibility, machine.trouble)))
        cause = f"torch sees no GPU{f' ({details})' if details else ''}; make one visible"
    raise DeviceAbsent(f"--device {requested}: {cause}, or pass --device cpu")


def gpus_needed(device: str, machine: Machine, size: int) -> int:
    """How many GPUs a test on ``size`` ranks books."""
    if device == "cpu":
        return 0
    count = len(machine.gpus)
    if count < size and not machine.can_share:
        raise TooFewDevices(_CANNOT_SHARE.format(size=size, count=count))
    return min(size, count)


def tests_per_gpu(free_memory: int) -> int:
    return max(1, free_memory // MEMORY_OF_A_TEST)


def place(machine: Machine, size: int, booked: Sequence[int]) -> Placement:
    """Seat ranks on the booked GPUs. NCCL refuses two ranks on one GPU, so those use gloo."""
    if not booked:
        return Placement("gloo", (None,) * size)
    is_shared = len(booked) < size
    backend = "nccl" if machine.nccl and not is_shared else "gloo"
    return Placement(backend, tuple(booked[rank % len(booked)] for rank in range(size)), is_shared)


def simulated(size: int) -> Placement:
    """There are as many simulated devices as ranks."""
    return Placement(SIM_BACKEND, tuple(range(size)))


@dataclass(frozen=True)
class Member:
    """One process that torchrun launched."""

    node: int
    local_rank: int
    device: str
    machine: Machine


def choose_members(members: Sequence[Member], size: int) -> list[int]:
    """Pick launched ranks for a test, from each node in turn, so that small tests cross nodes."""
    if size > len(members):
        raise TooFewDevices(f"needs {size} ranks, but torchrun launched {len(members)}")
    by_turn = sorted(range(len(members)), key=lambda rank: members[rank].local_rank)
    return sorted(by_turn[:size])


def place_members(members: Sequence[Member]) -> Placement:
    """Seat each launched rank on the GPU of its local rank."""
    if members[0].device == "cpu":
        return Placement("gloo", (None,) * len(members))
    if members[0].device == "sim":
        return simulated(len(members))
    gpus = tuple(member.local_rank % len(member.machine.gpus) for member in members)
    distinct = len({(member.node, gpu) for member, gpu in zip(members, gpus, strict=True)})
    if distinct < len(members) and not all(member.machine.can_share for member in members):
        raise TooFewDevices(_CANNOT_SHARE.format(size=len(members), count=distinct))
    nccl = distinct == len(members) and all(member.machine.nccl for member in members)
    return Placement("nccl" if nccl else "gloo", gpus, distinct < len(members))
