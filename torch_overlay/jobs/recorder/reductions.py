"""Notes a few values of a gradient as FSDP2 takes them from autograd, and as it hands them on.

The launcher adds up what the ranks put in, which must be what came out. One reduction of each unit
is sampled, and another whenever its divide factor changes.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from . import callers, import_hooks, labels, samples

_NEEDED = {"fsdp_params", "unsharded_grads", "reduce_scatter_group", "all_reduce_group"}
_NEEDED |= {"orig_dtype", "reduce_dtype"}


class Reductions:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.signature = inspect.Signature()
        self.sampled: set[tuple[int, str, float]] = set()
        self.counts: Counter[str] = Counter()

    def install(self) -> None:
        for package in labels.FSDP2_PACKAGES:
            import_hooks.after(f"{package}._fsdp_param_group", self._watch)

    def _watch(self, module: Any) -> None:
        signature = inspect.signature(getattr(module, "foreach_reduce", lambda: None))
        if _NEEDED.issubset(signature.parameters):  # a vendor may have replaced it
            self.signature = signature
            callers.around(module, "foreach_reduce", self._on_reduce)

    def _on_reduce(self, reduce: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = self.signature.bind(*args, **kwargs).arguments
        pairs = zip(call["fsdp_params"], call["unsharded_grads"])  # noqa: B905 - Python 3.8
        pairs_in_view = [pair for pair in pairs if _is_plain(*pair)]
        if not pairs_in_view or _is_customised(call):
            return reduce(*args, **kwargs)
        param, gradient = min(pairs_in_view, key=lambda pair: pair[1].numel())
        shards, replicas = _ranks(call["reduce_scatter_group"]), _ranks(call["all_reduce_group"])
        factor = call.get("gradient_divide_factor") or len(shards) * len(replicas)
        name = labels.without_wrappers(getattr(param, "_param_fqn", None) or "")
        if (id(param), name, float(factor)) in self.sampled:
            return reduce(*args, **kwargs)
        self.sampled.add((id(param), name, float(factor)))
        self.counts[name] += 1
        given = samples.head(gradient)
        precision = samples.precision(gradient.dtype, call["reduce_dtype"], call["orig_dtype"])
        del pairs, pairs_in_view, gradient  # FSDP2 frees the gradients as it goes
        result = reduce(*args, **kwargs)
        reduced = param.sharded_param.grad
        has_the_head = reduced is not None and dist.get_rank() == shards[0]
        self.note(
            "reduction",
            name=name,
            number=self.counts[name],
            shards=shards,
            replicas=replicas,
            factor=float(factor),
            given=given,
            got=samples.head(reduced) if has_the_head else [],
            precision=precision,
            is_gloo=len(shards) > 1 and dist.get_backend(call["reduce_scatter_group"]) == "gloo",
        )
        return result


def _ranks(group: Any) -> list[int]:
    return labels.ranks_of(group) or [dist.get_rank()]


def _is_plain(param: Any, gradient: Any) -> bool:
    """The first shard begins as the whole does, and holds nothing but this reduction."""
    sharded = param.sharded_param
    is_cut_in_rows = getattr(getattr(param, "fsdp_placement", None), "dim", 0) == 0
    has_hooks = bool(getattr(sharded, "_post_accumulate_grad_hooks", None))
    return is_cut_in_rows and gradient.numel() > 0 and sharded.grad is None and not has_hooks


def _is_customised(call: dict[str, Any]) -> bool:
    """The job has a reduction of its own, or this one is only a part of HSDP's."""
    own = ("all_reduce_hook", "reduce_scatter_reduce_op", "partial_reduce_output")
    if any(call.get(name) is not None for name in own) or not call.get("all_reduce_grads", True):
        return True
    communicator = call.get("reduce_scatter_comm")
    return communicator is not None and not type(communicator).__module__.startswith("torch.")
