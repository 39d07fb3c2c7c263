"""Sums up a tensor in five numbers, a piece at a time, without a copy of it.

They are a checksum of its bits, its norm, two projections on fixed random directions, and the
precision of its dtype. The projections of two tensors differ by about their distance.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

import torch

from . import asides

IS_SIMULATED = bool(os.environ.get("TORCH_OVERLAY_SIMULATION"))
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def local(tensor: Any) -> Any:
    """What this rank holds of a DTensor, or the data inside another subclass."""
    while hasattr(tensor, "__tensor_flatten__"):
        is_pending = hasattr(tensor, "trigger_wait")
        tensor = tensor.trigger_wait() if is_pending else getattr(tensor, _first_part(tensor))
    tensor = tensor.detach()
    tensor = tensor.int_repr() if tensor.is_quantized else tensor
    tensor = tensor.coalesce() if tensor.is_sparse else tensor
    tensor = tensor if tensor.layout == torch.strided else tensor.values()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_readable(tensor: Any) -> bool:
    """FSDP frees the storage under tensors that it leaves in place."""
    if tensor is None or tensor.is_meta or not tensor.numel() or asides.is_transformed(tensor):
        return False
    storage = getattr(tensor, "untyped_storage", tensor.storage)()
    return bool(storage.size()) and storage.device.type != "meta"  # as a fake tensor's is


def unnoticed(tensor: Any) -> Any:
    """The simulated device's bytes as the host's. Waiting for them would hide the job's races."""
    if not IS_SIMULATED or not is_readable(tensor):
        return tensor
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.size()).from_address(storage.data_ptr())
    count = storage.size() // tensor.element_size()
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=count)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def summary(tensor: Any) -> list[float]:
    checksum, squares, first, second = 0, 0.0, 0.0, 0.0
    for index, (bits, square, one, other) in enumerate(_sums(unnoticed(tensor))):
        factor = 0.5 + index * 0.618 % 1  # so that the order of the pieces counts
        checksum, squares = checksum + bits, squares + square
        first, second = first + one * factor, second + other * factor
    precision = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0
    return [checksum, squares**0.5, first, second, precision]


def _sums(tensor: Any) -> Iterator[tuple[Any, ...]]:
    """Of each piece. They are fetched in batches, since each fetch waits for a GPU."""
    directions = _directions(tensor.device)
    pieces = _pieces(tensor, len(directions[0]))
    # Weights that are mapped from a file lie at any address, where products are slow and round
    # differently.
    aligned = torch.empty_like(directions[0])
    while True:
        checksums, products = [], []
        for piece in itertools.islice(pieces, 64):
            bits = piece.view(_BITS[piece.element_size()])
            checksums.append(bits.sum(dtype=bits.dtype))  # a wider sum would make a copy
            values = aligned[: len(piece)].copy_(piece)
            products += [values.dot(other[: len(values)]) for other in (values, *directions)]
        if not checksums:
            return
        rows = torch.stack(products).view(-1, 3).tolist()
        for checksum, row in zip(torch.stack(checksums).tolist(), rows):  # noqa: B905 - Python 3.8
            yield (checksum, *row)


def _first_part(tensor: Any) -> str:
    return tensor.__tensor_flatten__()[0][0]


@functools.lru_cache(maxsize=None)  # noqa: UP033 - for Python 3.8
def _directions(device: Any) -> tuple[Any, ...]:
    """As long as a piece: one that stays in a CPU's cache, or is worth a GPU's kernel."""
    size = 1 << (17 if device.type == "cpu" else 22)
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(2, size, generator=generator, device="cpu", dtype=torch.float32)
    return tuple(drawn.to(device))


def _pieces(tensor: Any, size: int) -> Iterator[Any]:
    """Cut by the shape alone, so that equal values with other strides give equal pieces."""
    if tensor.numel() <= size:
        yield tensor.contiguous().view(-1)
    elif len(tensor) == 1:
        yield from _pieces(tensor[0], size)
    else:
        rows = max(1, size * len(tensor) // tensor.numel())
        for start in range(0, len(tensor), rows):
            yield from _pieces(tensor[start : start + rows], size)
