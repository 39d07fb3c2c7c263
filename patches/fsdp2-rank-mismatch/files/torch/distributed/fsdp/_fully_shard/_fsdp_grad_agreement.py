"""
[Note: Ranks must reduce the same parameters]
A reduction sees only a flat buffer, so it cannot tell that ranks filled theirs from
different parameters. Ranks start out agreeing on all trainable parameters, and can
only come to disagree when one of them changes its choice. That rank adds one to a
counter in the store, which is named after the reduction and the choice, before it
starts the reduction. Once that has finished, every rank has come this far, and so
the counter must have reached the size of the process group.
"""

from __future__ import annotations

import contextlib
import hashlib
import weakref
from typing import Any

import torch.distributed as dist
from torch.compiler import is_dynamo_compiling
from torch.distributed.distributed_c10d import _get_process_group_store


__all__: list[str] = []

# By process group. Its ranks match their collectives by order, so they count alike.
_num_reductions: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class GradAgreement:
    """One parameter group's part in [Note: Ranks must reduce the same parameters]."""

    def __init__(self) -> None:
        self._last_params: dict[str, list[Any]] = {}  # by kind of process group
        self._pending: list[tuple[Any, str, list[Any]]] = []
        self._checked: list[tuple[Any, str, list[Any]]] = []

    def announce(self, group: Any, params: list[Any]) -> None:
        """Call this right before reducing the gradients of ``params``."""
        if is_dynamo_compiling():
            return
        for kind in ("shard_process_group", "replicate_process_group"):
            pg = getattr(group.mesh_info, kind, None)
            if pg is not None:
                number = _num_reductions[pg] = _num_reductions.get(pg, 0) + 1
                if params != self._last_params.get(kind):
                    self._announce_change(group, kind, number, params)
            if not group.all_reduce_grads:
                break

    def _announce_change(
        self, group: Any, kind: str, number: int, params: list[Any]
    ) -> None:
        pg, chosen = getattr(group.mesh_info, kind), set(params)
        trainable = [p for p in group.fsdp_params if p.sharded_param.requires_grad]
        last = self._last_params.get(kind, trainable)
        self._last_params[kind] = list(params)
        if chosen == set(last) or not _waits_for_peers(group, pg):
            return
        choice = hashlib.sha256(bytes(p in chosen for p in group.fsdp_params))
        key = f"fsdp_grads/{number}/{choice.hexdigest()[:16]}"
        with contextlib.suppress(RuntimeError):  # a store may be gone before the job is
            _get_process_group_store(pg).add(key, 1)
            self._pending.append((pg, key, [p for p in trainable if p not in chosen]))

    def check(self, group: Any) -> None:
        """Call this once the current stream waits for the announced reductions."""
        if not self._pending:
            return
        event = group.device_handle.Event()
        event.record()
        event.synchronize()
        # Every rank has gone on to a later reduction, so none still reads these
        for pg, key, _ in self._checked:
            if pg.rank() == 0:
                with contextlib.suppress(RuntimeError):
                    _get_process_group_store(pg).delete_key(key)
        self._checked, self._pending = self._pending, []
        for pg, key, unused in self._checked:
            count = pg.size()
            with contextlib.suppress(RuntimeError):
                count = _get_process_group_store(pg).add(key, 0)
            if count < pg.size():
                raise RuntimeError(
                    "FSDP expects all ranks to have gradients for the same parameters "
                    f"of {group._module_fqn or 'the root module'}, but only {count} of "
                    f"{pg.size()} lacked exactly {[p._param_fqn for p in unused]}. The "
                    "gradients of this backward are wrong. If ranks use different "
                    "parameters, call set_reduce_scatter_unused_params(True)."
                )


def _waits_for_peers(group: Any, pg: Any) -> bool:
    """Whether a finished reduction shows that all ranks of ``pg`` have started it."""
    comm = getattr(group, "_reduce_scatter_comm", group)
    if pg.size() == 1 or not type(comm).__module__.startswith("torch."):
        return False
    with contextlib.suppress(RuntimeError, ValueError):  # not one of c10d's own groups
        backend = dist.get_backend(pg)
        return "gloo" in backend or "ccl" in backend
    return False
