"""What ranks need in order to share a GPU."""

from __future__ import annotations

from typing import Any

# Under the plain name "gloo", a device mesh as large as the world would get a new NCCL group.
GLOO_EVERYWHERE = "cpu:gloo,cuda:gloo"
_libraries: list[Any] = []  # A library's kernels go when it does.


def gather_eagerly(dispatch_key: str) -> None:
    """DTensor gathers with a coalesced all-gather, which gloo has only for CPU tensors."""
    import torch
    import torch.distributed as dist

    def all_gather(shard: Any, size: int, group: Any) -> Any:
        if isinstance(group, str):
            group = dist.distributed_c10d._resolve_process_group(group)
        whole = shard.new_empty(size * shard.numel())
        group._allgather_base(whole, shard.reshape(-1)).wait()
        return whole.view(size * shard.shape[0], *shard.shape[1:])

    def all_gather_each(shards: Any, size: int, group: Any) -> Any:
        return [all_gather(shard, size, group) for shard in shards]

    if hasattr(torch.ops._c10d_functional, "all_gather_into_tensor"):
        library = torch.library.Library("_c10d_functional", "IMPL")
        library.impl("all_gather_into_tensor", all_gather, dispatch_key)
        library.impl("all_gather_into_tensor_coalesced", all_gather_each, dispatch_key)
        _libraries.append(library)
