"""Selection and seating, on described machines."""

from dataclasses import replace

import pytest

from torch_overlay.testing.devices import placements
from torch_overlay.testing.devices.placements import Machine, Member, Placement

LAPTOP = Machine()
DGX = Machine("cuda", ("H100",) * 8, nccl=True, can_share=True)
DESKTOP = replace(DGX, gpus=("RTX 4090",))
OLD_DESKTOP = replace(DESKTOP, can_share=False)
INSTINCT = Machine("rocm", ("MI300X",) * 4, nccl=True, can_share=True)
HIDDEN = replace(DGX, gpus=(), visibility=("CUDA_VISIBLE_DEVICES=GPU-8932",), trouble="No GPUs")


@pytest.mark.parametrize(
    ("requested", "machine", "device"),
    [
        ("auto", LAPTOP, "cpu"),
        ("auto", HIDDEN, "cpu"),
        ("auto", DESKTOP, "cuda"),
        ("auto", INSTINCT, "rocm"),
        ("cpu", DGX, "cpu"),
        ("cuda", DGX, "cuda"),
        ("rocm", INSTINCT, "rocm"),
    ],
)
def test_select(requested, machine, device):
    assert placements.select(requested, machine) == device


@pytest.mark.parametrize(
    ("requested", "machine", "cause"),
    [
        ("cuda", LAPTOP, "is a cpu build"),
        ("cuda", INSTINCT, "is a rocm build"),
        ("rocm", DGX, "is a cuda build"),
        ("cuda", HIDDEN, r"no GPU \(CUDA_VISIBLE_DEVICES=GPU-8932; No GPUs\)"),
    ],
)
def test_an_absent_device_is_an_error(requested, machine, cause):
    with pytest.raises(placements.DeviceAbsent, match=cause):
        placements.select(requested, machine)


@pytest.mark.parametrize(
    ("device", "machine", "size", "count"),
    [("cpu", DGX, 2, 0), ("cuda", DGX, 2, 2), ("cuda", DESKTOP, 4, 1), ("cuda", OLD_DESKTOP, 1, 1)],
)
def test_gpus_needed(device, machine, size, count):
    assert placements.gpus_needed(device, machine, size) == count


def test_an_old_gloo_cannot_share():
    with pytest.raises(placements.TooFewDevices, match="needs 2 GPUs, found 1"):
        placements.gpus_needed("cuda", OLD_DESKTOP, 2)


@pytest.mark.parametrize(
    ("machine", "size", "booked", "placement"),
    [
        (LAPTOP, 2, [], Placement("gloo", (None, None))),
        (DGX, 2, [3, 6], Placement("nccl", (3, 6))),
        (replace(DGX, nccl=False), 2, [0, 1], Placement("gloo", (0, 1))),
        (DESKTOP, 2, [0], Placement("gloo", (0, 0), is_shared=True)),
        (INSTINCT, 6, [0, 1, 2, 3], Placement("gloo", (0, 1, 2, 3, 0, 1), is_shared=True)),
    ],
)
def test_place(machine, size, booked, placement):
    assert placements.place(machine, size, booked) == placement


def cluster(machine, per_node):
    return [Member(node, local, "cuda", machine) for node in range(2) for local in range(per_node)]


@pytest.mark.parametrize(("size", "chosen"), [(1, [0]), (2, [0, 8]), (3, [0, 1, 8])])
def test_small_tests_cross_nodes(size, chosen):
    assert placements.choose_members(cluster(DGX, 8), size) == chosen


def test_launched_ranks_take_the_gpu_of_their_local_rank():
    assert placements.place_members(cluster(DGX, 2)) == Placement("nccl", (0, 1, 0, 1))
    assert placements.place_members(cluster(OLD_DESKTOP, 1)) == Placement("nccl", (0, 0))
    assert placements.place_members(cluster(DESKTOP, 2)) == Placement("gloo", (0, 0, 0, 0), True)
    with pytest.raises(placements.TooFewDevices, match="needs 4 GPUs, found 2"):
        placements.place_members(cluster(OLD_DESKTOP, 2))
