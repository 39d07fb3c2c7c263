import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch._guards import detect_fake_mode

from ._fsdp_api import AllGatherInput


"""
[Note: Padding all-gather extension inputs]
Every rank must all-gather the same number of bytes, but ``fsdp_pre_all_gather``
sees the unpadded local shard. No rank can tell by itself whether the result
needs padding: a rank with a full shard gets the same size either way, and on a
rank with one row, a per-row scale looks like a per-tensor scale.

For an unevenly sharded parameter, the ranks therefore compare their inputs
once, before the first all-gather. An input dim whose length follows the shard's
is zero-padded from then on, with no more communication. Any other difference is
an error, which all ranks raise since all ranks saw it.
"""


class AllGatherPadding:
    """
    Gives the extension inputs of one unevenly sharded parameter the same sizes
    on all ranks. See [Note: Padding all-gather extension inputs].
    """

    def __init__(
        self,
        param_name: str,
        orig_length: int,
        group: dist.ProcessGroup,
        device: torch.device,
    ) -> None:
        self._param_name = param_name
        self._orig_length = orig_length  # on the shard dim
        self._group = group
        self._device = device
        self._padded_length = -(-orig_length // group.size())
        # Rank 0's first inputs, which never need padding
        self._padded_sizes: list[list[int]] | None = None
        self._only_pads_rows = False

    def pre_all_gather(
        self, hook: Callable[..., Any], *args: Any
    ) -> tuple[list[Any], Any]:
        """Calls ``hook`` and returns its padded inputs and its metadata."""
        is_first_call = self._padded_sizes is None
        try:
            inputs, metadata = hook(*args)
            tensors = [x.tensor if isinstance(x, AllGatherInput) else x for x in inputs]
            specs = [[list(t.size()), str(t.dtype)] for t in tensors]
        except Exception as e:
            # For example, a reduction like `max()` only fails on an empty shard
            if is_first_call:
                self._all_gather_specs(f"{type(e).__name__}: {e}")
            raise
        if is_first_call:
            self._init_padded_sizes(self._all_gather_specs(specs))
        tensors = [self._pad(t, i) for i, t in enumerate(tensors)]
        return [
            replace(x, tensor=t) if isinstance(x, AllGatherInput) else t
            for x, t in zip(inputs, tensors)
        ], metadata

    def unpad(self, output: torch.Tensor) -> torch.Tensor:
        """
        Hides the padding from an extension that only returned unpadded rows.
        Other extensions keep it, since their outputs may need to be split into
        one equal chunk per rank, e.g. to apply each rank's scale.
        """
        return output[: self._orig_length] if self._only_pads_rows else output

    def _pad(self, tensor: torch.Tensor, index: int) -> torch.Tensor:
        size = list(tensor.size())
        padded_size = self._get_padded_size(size, index, self._group.rank())
        if padded_size == size:
            # Padding makes a contiguous copy, so not copying here would make
            # flattening the input fail on only some ranks
            return tensor.contiguous()
        padded = tensor.new_zeros(padded_size)
        padded[tuple(slice(length) for length in size)].copy_(tensor)
        return padded

    def _get_padded_size(self, size: list[int], index: int, rank: int) -> list[int]:
        targets = self._padded_sizes or []
        if index >= len(targets) or len(size) != len(targets[index]):
            return size
        lengths = (self._get_shard_length(rank), self._padded_length)
        return [t if (s, t) == lengths else s for s, t in zip(size, targets[index])]

    def _get_shard_length(self, rank: int) -> int:
        remaining = self._orig_length - rank * self._padded_length
        return max(0, min(self._padded_length, remaining))

    def _init_padded_sizes(self, rank_specs: list[Any]) -> None:
        self._padded_sizes = [size for size, _ in rank_specs[0]]
        for rank, specs in enumerate(rank_specs):
            padded_specs = [
                [self._get_padded_size(size, i, rank), dtype]
                for i, (size, dtype) in enumerate(specs)
            ]
            if padded_specs != rank_specs[0]:
                self._padded_sizes = None
                raise ValueError(
                    f"{self._param_name} is unevenly sharded, and FSDP cannot pad "
                    "the inputs from its fsdp_pre_all_gather to the same sizes and "
                    f"dtypes: rank 0 (shard length {self._padded_length}) returned "
                    f"{rank_specs[0]} but rank {rank} (shard length "
                    f"{self._get_shard_length(rank)}) returned {specs}. Pad them in "
                    "fsdp_pre_all_gather, or keep the shard dim as a dim of its own."
                )
        # The last rank's shard is never full
        self._only_pads_rows = all(
            size[:1] != padded_size[:1] and size[1:] == padded_size[1:]
            for (size, _), padded_size in zip(rank_specs[-1], self._padded_sizes)
        )

    def _all_gather_specs(self, specs: Any) -> list[Any]:
        """
        All-gathers each rank's input sizes and dtypes, or its error as a ``str``.
        Raises if the hook failed on some ranks but not on all of them.
        """
        if detect_fake_mode() is not None:  # no data to exchange
            return [specs] * self._group.size()
        # Avoid `all_gather_object` since it requires NumPy
        data = json.dumps(specs).encode()
        max_length = max(row[0] for row in self._all_gather([len(data)]))
        rows = self._all_gather(list(data.ljust(max_length)))
        rank_specs = [json.loads(bytes(row)) for row in rows]
        failed = [rank for rank, s in enumerate(rank_specs) if isinstance(s, str)]
        if 0 < len(failed) < len(rank_specs):
            raise RuntimeError(
                f"fsdp_pre_all_gather failed for the unevenly sharded "
                f"{self._param_name} on rank {failed[0]} (shard length "
                f"{self._get_shard_length(failed[0])}): {rank_specs[failed[0]]}"
            )
        return rank_specs

    def _all_gather(self, values: list[int]) -> list[list[int]]:
        tensor = torch.tensor(values, device=self._device)
        # Start from copies since a fake process group may not write its outputs
        outputs = [tensor.clone() for _ in range(self._group.size())]
        dist.all_gather(outputs, tensor, group=self._group)
        return [output.tolist() for output in outputs]
