"""The collectives that FSDP needs and old gloo lacks, built from those that it has.

Each finishes before it returns, even when asked to be asynchronous. Parameters are named as in
``torch.distributed``, since FSDP passes some by keyword.
"""

from typing import Any

import torch
import torch.distributed as dist

_SUM = dist.ReduceOp.SUM


def _finish(work: Any) -> Any:
    work.wait()
    return work


def add_bf16() -> None:
    """Send bf16 as fp32, which holds every bf16 value exactly."""
    real_all_reduce, real_all_gather = dist.all_reduce, dist.all_gather

    def all_reduce(tensor: Any, op: Any = _SUM, group: Any = None, async_op: bool = False) -> Any:
        if tensor.dtype != torch.bfloat16:
            return real_all_reduce(tensor, op, group, async_op)
        wide = tensor.detach().float()
        work = _finish(real_all_reduce(wide, op, group, async_op=True))
        tensor.data.copy_(wide)
        return work if async_op else None

    def all_gather(tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False) -> Any:
        if tensor.dtype != torch.bfloat16:
            return real_all_gather(tensor_list, tensor, group, async_op)
        wide = [torch.empty(each.shape, dtype=torch.float32) for each in tensor_list]
        work = _finish(real_all_gather(wide, tensor.detach().float(), group, async_op=True))
        for target, source in zip(tensor_list, wide, strict=True):
            target.data.copy_(source)
        return work if async_op else None

    dist.all_reduce, dist.all_gather = all_reduce, all_gather


def add_tensor_collectives() -> None:
    """Build the one-tensor all-gather from the list form, and reduce-scatter from all-reduce."""

    def all_gather(
        output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
    ) -> Any:
        # Through .data, since NCCL does not count its writes as in-place changes either.
        rows = output_tensor.data.view(dist.get_world_size(group), input_tensor.numel())
        work = _finish(dist.all_gather(list(rows), input_tensor.data.flatten(), group, True))
        return work if async_op else None

    def reduce_scatter(
        output: Any, input: Any, op: Any = _SUM, group: Any = None, async_op: bool = False
    ) -> Any:
        rows = input.detach().reshape(dist.get_world_size(group), *output.shape).clone()
        work = _finish(dist.all_reduce(rows, op, group, async_op=True))
        output.data.copy_(rows[dist.get_rank(group)])
        return work if async_op else None

    for name, collective in (
        ("_all_gather_base", all_gather),
        ("all_gather_into_tensor", all_gather),
        ("_reduce_scatter_base", reduce_scatter),
        ("reduce_scatter_tensor", reduce_scatter),
    ):
        if hasattr(dist, name):
            setattr(dist, name, collective)


def add_average() -> None:
    """Sum, then divide. Asked for AVG, gloo's reduce-scatter silently returns the sum."""
    real_all_reduce, real_reduce_scatter = dist.all_reduce, dist.reduce_scatter_tensor

    def all_reduce(tensor: Any, op: Any = _SUM, group: Any = None, async_op: bool = False) -> Any:
        if op != dist.ReduceOp.AVG:
            return real_all_reduce(tensor, op, group, async_op)
        work = _finish(real_all_reduce(tensor, _SUM, group, async_op=True))
        tensor.data.div_(dist.get_world_size(group))
        return work if async_op else None

    def reduce_scatter(
        output: Any, input: Any, op: Any = _SUM, group: Any = None, async_op: bool = False
    ) -> Any:
        if op != dist.ReduceOp.AVG:
            return real_reduce_scatter(output, input, op, group, async_op)
        # Dividing first leaves nothing to do after the work, which may copy out on each wait.
        return real_reduce_scatter(
            output, input / dist.get_world_size(group), _SUM, group, async_op
        )

    dist.all_reduce, dist.reduce_scatter_tensor = all_reduce, reduce_scatter
