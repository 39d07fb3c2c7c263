"""Notes where FSDP1's flat parameter and the parameters that view it disagree.

With `use_orig_params`, the job and its optimizer work on the views, and FSDP1 on the flat tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from . import callers, import_hooks, labels, samples


class FlatViews:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.modules: dict[int, str] = {}  # their names, by id

    def install(self) -> None:
        import_hooks.after("torch.distributed.fsdp._flat_param", self._watch)

    def _watch(self, module: Any) -> None:
        handle = module.FlatParamHandle
        callers.around(handle, "_writeback_orig_params", self._on_writeback)
        callers.around(handle, "_use_sharded_grad_views", self._on_new_views)
        import_hooks.before_call(handle, "prepare_gradient_for_optim", self._on_backwards_end)

    def _on_backwards_end(self, handle: Any) -> None:
        """After a backward that syncs, no gradient may still be as large as its unit."""
        flat = handle.flat_param
        if flat.grad is None or flat.grad.numel() <= flat._local_shard.numel():
            return
        names = [self._name(flat, index) for index in range(len(flat._param_infos))]
        self.note("unreduced", names=names)

    def _on_writeback(self, prepare: Any, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        """This is where FSDP1 takes up what the job did to the views."""
        flat = handle.flat_param
        if handle.uses_sharded_strategy or not getattr(flat, "_params", None):
            return prepare(handle, *args, **kwargs)
        result = prepare(handle, *args, **kwargs)
        if indices := list(_misplaced(flat, flat, lambda param: param)):
            self.note("rearranged", names=[self._name(flat, index) for index in indices])
        return result

    def _on_new_views(self, renew: Any, handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only the job may take a gradient away."""
        flat = handle.flat_param
        if handle.uses_sharded_strategy or flat.grad is None:
            return renew(handle, *args, **kwargs)
        before = [param.grad for param in flat._params]
        result = renew(handle, *args, **kwargs)
        names = []
        for index, param in enumerate(flat._params):
            if param.grad is None and param.requires_grad and _is_not_zero(before[index]):
                names.append(self._name(flat, index))
        if names:
            self.note("taken away", names=names)
        return result

    def _name(self, flat: Any, index: int) -> str:
        info = flat._param_infos[index]
        if id(info.module) not in self.modules:
            self.modules.update(labels.module_names())
        return f"{self.modules.get(id(info.module), '')}.{info.param_name}".lstrip(".")


def scrambled_gradients(unit: Any) -> Iterator[Any]:
    """The parameters of an FSDP1 unit whose gradients are read in another order than written."""
    for flat in unit.params if unit.sharding_strategy.name == "NO_SHARD" else ():
        if getattr(flat, "_params", None) and flat.grad is not None:
            for index in _misplaced(flat, flat.grad, lambda param: param.grad):
                yield flat._params[index]


def _is_not_zero(gradient: Any) -> bool:
    return gradient is not None and any(samples.head(gradient))


def _misplaced(flat: Any, whole: Any, pick: Callable[[Any], Any]) -> Iterator[int]:
    """The views of `whole` that do not lie where the flat parameter has them."""
    for index, is_contiguous in enumerate(getattr(flat, "_contiguities", ())):
        param, shape = flat._params[index], flat._shapes[index]
        view = pick(param) if param.requires_grad else None
        if view is None or view.shape != shape or not view.numel() or not _views(view, whole):
            continue
        start = view.storage_offset() - whole.storage_offset()
        is_moved = start != flat._shard_param_infos[index].offset_in_shard
        if is_moved or view.is_contiguous() != is_contiguous:
            yield index


def _views(tensor: Any, whole: Any) -> bool:
    if hasattr(tensor, "__tensor_flatten__"):
        return False
    address = whole.untyped_storage().data_ptr()
    return bool(address) and tensor.untyped_storage().data_ptr() == address
