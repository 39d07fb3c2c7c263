"""Notes what an optimizer's records leave out: other parameters, shards, buffers and ties."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import asides, flat_views, labels, summaries
from .arguments import Arguments
from .buffer_uses import BufferUses
from .ties import Ties

_FEWEST = 8  # values in a shard, below which two may be equal by design
_LONGEST = 256  # entries of a container that are looked at, since it may be data
_TORCHS_OWN = frozenset(vars(torch.nn.Module()))

_CUT_TIE = (
    "whether {} stays equal to the weight that it was tied to. If that is in another stage of a "
    "pipeline, the job must add up their gradients itself"
)


class ModelSurvey:
    def __init__(
        self, known: labels.Labels, ties: Ties, arguments: Arguments, note: Callable[..., None]
    ) -> None:
        self.labels, self.ties, self.arguments, self.note = known, ties, arguments, note
        self.models: list[labels.Model] = []
        self.unused: list[Any] = []  # the other outermost modules at the last search, weakly
        self.optimized: set[int] = set()  # the ids of the parameters at the last search
        self.units: dict[int, tuple[Any, int]] = {}  # FSDP2's, weakly, by the id of a parameter
        self.fsdp1_units: list[Any] = []  # weakly
        self.peers: dict[str, str] = {}  # who has a parameter's other shards, by its name
        self.unsaved: dict[
            str, tuple[Any, str]
        ] = {}  # shared buffers: a module, weakly, and a name
        self.uses = BufferUses(note)
        self.step = 0

    @asides.aside()
    def meet(self, params: list[Any]) -> None:
        """Before an optimizer's step, after which a constant would look random."""
        for param in params:
            if self.labels[param].name not in self.peers:
                self.peers[self.labels[param].name] = _shard_peers(param)

    @asides.aside()
    def take(self, stepped: list[Any], optimized: list[Any], step: int) -> None:
        """After an optimizer's step, with its parameters and those of every optimizer."""
        ids = set(map(id, optimized))
        if not ids <= self.optimized or (step != self.step and self._has_a_new_model()):
            self.optimized |= ids
            self._describe_new_models(optimized)
        if step != self.step:
            self.step = step
            self.uses.next_step()
            self._note_parameters(optimized)
            self._note_several_outputs()
        for state, has_it in _BAD_STATES.items():
            if names := [self.labels[p].name for p in stepped if self._unit_of(p, has_it)]:
                self.note(state, names=names)
        self._note_scrambled_gradients(stepped)

    def _note_scrambled_gradients(self, stepped: list[Any]) -> None:
        ids, names = set(map(id, stepped)), []
        for unit in (reference() for reference in self.fsdp1_units):
            for param in () if unit is None else flat_views.scrambled_gradients(unit):
                if id(param) in ids:
                    names.append(self.labels[param].name)
        if names:
            self.note("scrambled", names=names)

    def _unit_of(self, param: Any, has_it: Callable[[Any, Any], bool]) -> bool:
        """Whether FSDP2 has the parameter, and its unit is in that state."""
        reference, place = self.units.get(id(param), (lambda: None, 0))
        group = reference()
        return group is not None and has_it(group, group.fsdp_params[place])

    def _has_a_new_model(self) -> bool:
        roots = [root for reference in self.unused if (root := reference()) is not None]
        return any(param.grad is not None for root in roots for _, param in _parameters(root))

    def _describe_new_models(self, optimized: list[Any]) -> None:
        params, self.unused = list(optimized), []
        for root in labels.outermost(labels.live_modules()):
            own = [param for _, param in _parameters(root)]
            is_trained = any(id(p) in self.optimized or p.grad is not None for p in own)
            if is_trained or any(map(_is_wrapper, root.modules())):
                params += own
            elif own:
                self.unused.append(weakref.ref(root))
        self.labels.add(params)
        for param in params:
            model = self.labels[param].model
            if model and not any(model.root() is known.root() for known in self.models):
                self.models.append(model)
                self._describe(model)

    def _describe(self, model: labels.Model) -> None:
        root, shards, others = model.root(), {}, {}
        names: list[str] = []
        for _, param in _parameters(root):
            if param not in self.labels:
                continue
            label = self.labels[param]
            names += self._names(param)
            self.meet([param])
            if self.peers[label.name]:
                shards[label.name] = self.peers[label.name]
            if id(param) not in self.optimized and label.replicas != labels.UNWRAPPED:
                for name, summary in self._summaries(param).items():
                    others[name] = [label.replicas, summary]
        for group in (group for module in root.modules() for group in labels.fsdp2_groups(module)):
            for place, each in enumerate(group.fsdp_params):
                self.units[id(each.sharded_param)] = weakref.ref(group), place
        self.fsdp1_units += map(weakref.ref, filter(labels.is_fsdp1, root.modules()))
        buffers, saved = {}, []
        for prefix, module, name, peers in _buffers_of(root):
            is_saved = name not in module._non_persistent_buffers_set
            buffers[prefix + name + model.suffix] = [peers, is_saved]
            if peers and is_saved:
                saved.append((module, name, prefix + name + model.suffix))
            elif peers:
                self.unsaved[prefix + name + model.suffix] = weakref.ref(module), name
        self.uses.watch(root, saved)
        traits = {trait for each in root.modules() for trait in _traits(each)}
        self.note(
            "model",
            shards=shards,
            others=others,
            names=[*names, *buffers],
            buffers=buffers,
            traits=sorted(traits),
            is_data_parallel=any(map(_joins_ranks, root.modules())),
        )

    def _note_parameters(self, optimized: list[Any]) -> None:
        ids = set(map(id, optimized))
        left_out = []  # of the optimizers
        untied: list[tuple[str, str, bool]] = []
        for model in self.models:
            root = model.root()
            if root is None:
                continue
            untied += self.ties.broken(root)
            for name in self.ties.cut_by_a_pipeline(root):
                self.note("unwatched", why=_CUT_TIE.format(name))
            left_out += [param for _, param in _parameters(root) if id(param) not in ids]
        strays, stray_sizes = self._strays(left_out)
        known = [param for param in optimized if param in self.labels]
        loose = [param for param in known if not self.labels[param].model]
        self.note(
            "parameters",
            strays=strays,
            untied=untied,
            unreduced=[self.labels[p].name for p in known if labels.is_partial(p.grad)],
            stray_sizes=stray_sizes,
            unsaved_shapes=self._unsaved_shapes(),
            loose_shapes=[list(summaries.local(p).shape) for p in loose if p.grad is not None],
            unwrapped=self._unwrapped(known, may_be_copies=any(p.requires_grad for p in left_out)),
            frozen=self._frozen_names(known),
            has_stale=any(param.grad is None and param.requires_grad for param in loose),
        )

    def _strays(self, left_out: list[Any]) -> tuple[dict[str, Any], list[Any]]:
        """Parameters with a gradient and no optimizer: summaries by name, and sizes with names."""
        strays, sizes = {}, []
        for param in left_out:
            if param.grad is not None and param in self.labels:
                own = self._summaries(param)
                strays.update(own)
                sizes.append([summaries.local(param).numel(), list(own)])
        for name, param in self._unregistered():
            if param.grad is None:
                continue
            part = summaries.local(param)
            if summaries.is_readable(part):
                strays[name] = summaries.summary(part)
                sizes.append([part.numel(), [name]])
        return strays, sizes

    def _frozen_names(self, params: list[Any]) -> list[str]:
        names = []
        for param in params:
            if not param.requires_grad:
                names += self._names(param)
        return names

    def _unregistered(self) -> Iterator[tuple[str, Any]]:
        """Those in a model's plain containers. One that is in an optimizer has a label."""
        for model in self.models:
            root = model.root()
            for prefix, module in () if root is None else labels.modules_in(root, "", set()):
                for name, param in _in_plain_containers(module):
                    if param not in self.labels:
                        yield prefix + name + model.suffix, param

    def _unwrapped(self, optimized: list[Any], *, may_be_copies: bool) -> dict[str, list[int]]:
        """Their shapes. A parameter in no module may be the master copy of a rank's own shard."""
        shapes = {}
        for param in optimized:
            label = self.labels[param]
            if label.replicas == labels.UNWRAPPED and (label.model or not may_be_copies):
                shapes[label.name] = [] if torch.nn.parameter.is_lazy(param) else list(param.shape)
        return shapes

    def _unsaved_shapes(self) -> dict[str, list[int]]:
        shapes = {}
        for label, (reference, name) in self.unsaved.items():
            buffer = labels.entry(getattr(reference(), "_buffers", {}), name)
            if buffer is not None and not torch.nn.parameter.is_lazy(buffer):
                shapes[label] = list(buffer.shape)
        return shapes

    def _names(self, param: Any) -> list[str]:
        return [name for name, _ in labels.parts(self.labels[param].name, param, None)]

    def _note_several_outputs(self) -> None:
        """A trait that shows only in a forward, which may come after the model was described."""
        for ddp in list(self.arguments.with_several_outputs):
            names = [self.labels[param].name for param in ddp.parameters() if param in self.labels]
            self.note("several outputs", names=names)
        self.arguments.with_several_outputs.clear()

    def _summaries(self, param: Any) -> dict[str, Any]:
        whole = summaries.local(param)
        parts = labels.parts(self.labels[param].name, param, whole)
        return {name: summaries.summary(p) for name, p in parts if summaries.is_readable(p)}


def _parameters(root: Any) -> Iterator[tuple[str, Any]]:
    shards = dict(pair for module in root.modules() for pair in labels.fsdp2_shards(module))
    for name, param in labels.named_parameters(root, shards):
        if isinstance(param, torch.nn.Parameter) and not torch.nn.parameter.is_lazy(param):
            yield name, param


def _in_plain_containers(module: Any) -> Iterator[tuple[str, Any]]:
    if labels.is_fsdp1(module):  # it lists its flat parameters
        return
    for name, value in vars(module).items():
        if name in _TORCHS_OWN or not isinstance(value, (list, tuple, dict)):
            continue
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in itertools.islice(entries, _LONGEST):
            if isinstance(each, torch.nn.Parameter) and not torch.nn.parameter.is_lazy(each):
                yield f"{name}.{key}", each


def _is_wrapper(module: Any) -> bool:
    is_ddp = isinstance(module, DistributedDataParallel) and "process_group" in vars(module)
    return is_ddp or labels.is_fsdp1(module) or bool(labels.fsdp2_groups(module))


def _joins_ranks(module: Any) -> bool:
    if groups := labels.fsdp2_groups(module):
        return any(group.mesh_info.mesh.size() > 1 for group in groups)
    if not _is_wrapper(module):
        return False
    is_hybrid = vars(module).get("_inter_node_pg") is not None
    return is_hybrid or len(labels.ranks_of(module.process_group)) > 1


def _shard_peers(param: Any) -> str:
    """The ranks with the other shards, if this one looks as if it was drawn at random."""
    place = param.device_mesh.get_coordinate() if hasattr(param, "device_mesh") else None
    if place is None:
        return ""
    shard = summaries.local(param)
    if not summaries.is_readable(shard) or shard.numel() < _FEWEST:
        return ""
    for placement in param.placements:
        if hasattr(placement, "dim") and _repeats_itself(summaries.unnoticed(shard), placement.dim):
            return ""
    along = (slice(None) if hasattr(p, "dim") else place[n] for n, p in enumerate(param.placements))
    return labels.group_key(param.device_mesh.mesh[tuple(along)].flatten().tolist())


def _repeats_itself(shard: Any, dim: int) -> bool:
    """As a constant does, or a table whose rows are all the same. A single row may be of one."""
    if shard.size(dim) == 1:
        return True
    return any(shard.select(dim, 0).equal(shard.select(dim, n)) for n in (1, -1))


def _buffers_of(root: Any) -> Iterator[tuple[str, Any, str, str]]:
    """Each as a prefix, a module and a name, with the ranks that should agree on it."""
    peers: dict[int, str] = {}
    for prefix, module in labels.modules_in(root, "", set()):
        if (own := _buffer_peers(module)) is not None:
            peers.update(dict.fromkeys(map(id, module.modules()), own))
        for name, buffer in module._buffers.items():
            is_placed = hasattr(buffer, "device_mesh")
            group = labels.mesh_group(buffer) if is_placed else peers.get(id(module), "")
            yield prefix, module, name, group


def _buffer_peers(module: Any) -> str | None:
    """None unless the module is a wrapper."""
    if isinstance(module, DistributedDataParallel) and _is_wrapper(module):
        is_synced = module.broadcast_buffers  # as each forward begins
        return "" if is_synced else labels.group_key(labels.ranks_of(module.process_group))
    if labels.is_fsdp1(module):
        is_hybrid = vars(module).get("_inter_node_pg") is not None
        ranks = labels.ranks_of(dist.group.WORLD if is_hybrid else module.process_group)
        return labels.group_key(ranks)
    if hasattr(type(module), "_get_fsdp_state"):  # it may have no parameters of its own
        for inner in module.modules():
            for group in labels.fsdp2_groups(inner):
                return labels.group_key(group.mesh_info.mesh.mesh.flatten().tolist())
    return None


def _holds_a_gradient(group: Any, param: Any) -> bool:
    return bool(labels.fsdp2_unreduced(param))


def _awaits_an_all_reduce(group: Any, param: Any) -> bool:
    is_trained = param.sharded_param.requires_grad
    return is_trained and vars(group).get("_partial_reduce_output") is not None


def _stays_unsharded(group: Any, param: Any) -> bool:
    """The optimizer has changed the shard, and the next forward may not gather it again."""
    is_idle = group._training_state.name == "IDLE"
    return is_idle and group.is_unsharded and param.sharded_param.grad is not None


_BAD_STATES = {
    "held back": _holds_a_gradient,
    "partly reduced": _awaits_an_all_reduce,
    "unsharded": _stays_unsharded,
}


def _traits(module: Any) -> Iterator[str]:
    """What tells whether one of our fixes bears on a finding."""
    if isinstance(module, DistributedDataParallel) and vars(module).get("static_graph"):
        yield "static graph"
    if labels.is_fsdp1(module) and vars(module).get("_inter_node_pg") is not None:
        yield "fsdp1 hybrid"
        if module.process_group.size() == 1:
            yield "fsdp1 hybrid of single ranks"
