"""Train a model under FSDP2, FSDP1 or DDP beside a plain copy, and compare the two."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from . import releases

WIDTH = 8
_WRAPPER_NAMES = re.compile(
    r"(_fsdp_wrapped_module|_fpw_module|_checkpoint_wrapped_module|_orig_mod)\."
)


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


FP32 = Tolerance(rtol=1e-4, atol=1e-6)
# For a model that computes in bf16 beside a copy that computes in fp32.
BF16 = Tolerance(rtol=5e-2, atol=5e-3)


class Stack(nn.Module):
    """The default model: a stem, blocks to wrap, and a head that shards unevenly."""

    def __init__(self, depth: int = 2) -> None:
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(depth)
        )
        self.head = nn.Linear(WIDTH, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def twin_models(
    build: Callable[[], nn.Module] = Stack, *, device: torch.device, seed: int = 0
) -> tuple[nn.Module, nn.Module]:
    """Build a model, the same on every rank, and its plain copy."""
    torch.manual_seed(seed)
    model = build().to(device)
    return model, copy.deepcopy(model)


def _units(model: nn.Module, units: Sequence[nn.Module] | None) -> list[nn.Module]:
    return list(getattr(model, "blocks", ()) if units is None else units)


def shard(
    model: nn.Module, mesh: Any, units: Sequence[nn.Module] | None = None, **options: Any
) -> nn.Module:
    """Apply FSDP2 in place to each of ``units`` (default ``model.blocks``), then to the root."""
    for unit in (*_units(model, units), model):
        releases.fully_shard(unit, mesh=mesh, **options)
    return model


def shard_fsdp1(
    model: nn.Module, device: torch.device, units: Sequence[nn.Module] | None = None, **options: Any
) -> nn.Module:
    """Wrap each of ``units`` (default ``model.blocks``) in FSDP1, and return the wrapped root."""
    for unit in _units(model, units):
        places = [
            (parent, name)
            for parent in model.modules()
            for name, child in parent.named_children()
            if child is unit
        ]
        wrapped = releases.wrap_fsdp1(unit, device, **options)
        for parent, name in places:
            setattr(parent, name, wrapped)
    return releases.wrap_fsdp1(model, device, **options)


def random_batch(generator: torch.Generator) -> torch.Tensor:
    return torch.randn(4, WIDTH, generator=generator)


def mean_square(model: nn.Module, batch: Any) -> torch.Tensor:
    return model(batch).float().square().mean()


@contextlib.contextmanager
def no_sync(model: nn.Module) -> Iterator[None]:
    """Turn gradient reduction off, whichever way ``model`` is wrapped."""
    if hasattr(model, "no_sync"):
        with model.no_sync():
            yield
    else:
        model.set_requires_gradient_sync(False)
        yield
        model.set_requires_gradient_sync(True)


def assert_trains_alike(
    model: nn.Module,
    reference: nn.Module,
    world: Any,
    *,
    steps: int = 3,
    batch: Callable[[torch.Generator], Any] = random_batch,
    loss: Callable[[nn.Module, Any], torch.Tensor] = mean_square,
    tolerance: Tolerance = FP32,
    micro_batches: int = 1,
    sync_last_only: bool = False,
    lr: float = 0.1,
    set_to_none: bool = True,
    before_step: Callable[[int], None] | None = None,
) -> None:
    """Run SGD on both models, comparing losses, gradients and parameters at every step.

    ``model`` trains on this rank's batches and ``reference`` on those of all ranks.
    ``batch`` draws one from a seeded CPU generator; if it is a tensor, it is moved to the
    device. ``loss(module, batch)`` runs the forward. Each step accumulates ``micro_batches``
    backwards, all but the last under ``no_sync`` if ``sync_last_only``. ``before_step(step)``
    is called after gradients are cleared.
    """

    def loss_of(module: nn.Module, step: int, micro: int, rank: int) -> torch.Tensor:
        seed = (step * micro_batches + micro) * world.size + rank
        data = batch(torch.Generator().manual_seed(seed))
        return loss(module, data.to(world.device) if isinstance(data, torch.Tensor) else data)

    optimizers = [torch.optim.SGD(each.parameters(), lr=lr) for each in (model, reference)]
    for step in range(steps):
        when = f" at step {step}"
        if before_step is not None:
            before_step(step)
        for micro in range(micro_batches):
            syncs = not sync_last_only or micro == micro_batches - 1
            with contextlib.nullcontext() if syncs else no_sync(model):
                actual = loss_of(model, step, micro, world.rank)
                (actual / micro_batches).backward()
            for rank in range(world.size):
                expected = loss_of(reference, step, micro, rank)
                (expected / (micro_batches * world.size)).backward()
                if rank == world.rank:
                    _assert_close("loss", _plain(actual), _plain(expected), tolerance, when)
        assert_same_gradients(model, reference, tolerance, when)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=set_to_none)
        assert_same_parameters(model, reference, tolerance, when)


def assert_same_parameters(
    model: nn.Module, reference: nn.Module, tolerance: Tolerance = FP32, when: str = ""
) -> None:
    """Compare every parameter, gathered from all ranks, with the plain copy's."""
    _assert_same("parameter", lambda param: param, model, reference, tolerance, when)


def assert_same_gradients(
    model: nn.Module, reference: nn.Module, tolerance: Tolerance = FP32, when: str = ""
) -> None:
    """Compare every gradient with the plain copy's. A missing gradient equals zeros."""
    _assert_same("gradient of", lambda param: param.grad, model, reference, tolerance, when)


def _assert_same(
    what: str,
    pick: Callable[[nn.Parameter], torch.Tensor | None],
    model: nn.Module,
    reference: nn.Module,
    tolerance: Tolerance,
    when: str,
) -> None:
    def read(param: nn.Parameter) -> torch.Tensor:
        value = pick(param)
        return _zeros_like(param) if value is None else _plain(value)

    actual, expected = _gather(model, read), _gather(reference, read)
    if actual.keys() != expected.keys():
        raise AssertionError(
            f"parameter names differ from the plain copy: {sorted(actual.keys() ^ expected.keys())}"
        )
    if expected and all(actual[name].shape == value.shape for name, value in expected.items()):
        joined = [torch.cat([side[name] for name in expected]) for side in (actual, expected)]
        if torch.allclose(*joined, rtol=tolerance.rtol, atol=tolerance.atol):
            return
    for name, value in expected.items():
        _assert_close(f"{what} {name}", actual[name], value, tolerance, when)


def _assert_close(
    what: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance, when: str
) -> None:
    __tracebackhide__ = True
    if actual.shape != expected.shape:
        detail = f"{actual.numel()} elements, not {expected.numel()}"
    else:
        wrong = ~torch.isclose(actual, expected, rtol=tolerance.rtol, atol=tolerance.atol)
        if not wrong.any():
            return
        detail = (
            f"{int(wrong.sum())} of {wrong.numel()} elements, the first "
            f"{actual[wrong][0].item():.6g} against {expected[wrong][0].item():.6g}"
        )
    raise AssertionError(f"{what} differs from the plain copy{when}: {detail}")


def _is_dtensor(tensor: torch.Tensor) -> bool:
    return releases.DTensor is not None and isinstance(tensor, releases.DTensor)


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._local_tensor if _is_dtensor(tensor) else tensor


def _zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.zeros(_local(tensor).shape, dtype=torch.float64)


@torch.no_grad()
def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's values as an ordinary CPU tensor, whatever subclass holds them."""
    values = _zeros_like(tensor)
    values.copy_(_local(tensor))
    return values


def gather_uneven(vector: torch.Tensor, group: Any = None) -> list[torch.Tensor]:
    """Every rank's 1-D tensor, on the CPU. Unlike ``all_gather_object``, it needs no NumPy."""
    return _gather_several([vector], group)[0]


def _gather_several(vectors: Sequence[torch.Tensor], group: Any) -> list[list[torch.Tensor]]:
    """For each vector, every rank's. Two collectives serve them all."""
    device = releases.collective_device(group)

    def gather(tensor: torch.Tensor) -> list[torch.Tensor]:
        tensor = tensor.to(device)
        tensors = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
        dist.all_gather(tensors, tensor, group=group)
        return [each.cpu() for each in tensors]

    lengths = [each.tolist() for each in gather(torch.tensor([len(v) for v in vectors]))]
    joined = torch.cat(list(vectors))
    padded = joined.new_zeros(max(1, *map(sum, lengths)))
    padded[: len(joined)] = joined
    by_rank = (each[: sum(n)].split(n) for each, n in zip(gather(padded), lengths, strict=True))
    return [list(pieces) for pieces in zip(*by_rank, strict=True)]


def _join_shards(values: dict[str, torch.Tensor], cuts: dict[Any, dict[str, int]]) -> None:
    """Make the values whole. ``cuts`` has, for each group, the dimension that it splits of each."""
    for group, dims in cuts.items():
        ours = [values[name].movedim(dim, 0) for name, dim in dims.items()]
        theirs = _gather_several([piece.flatten() for piece in ours], group)
        for (name, dim), piece, pieces in zip(dims.items(), ours, theirs, strict=True):
            values[name] = torch.cat(pieces).view(-1, *piece.shape[1:]).movedim(0, dim)


def _gather(
    model: nn.Module, read: Callable[[nn.Parameter], torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Whole, flattened values by name in the plain model.

    Shards are read as the optimizer sees them. Asking FSDP to gather them would run the code
    under test, and could mend the very state that a test has set up.
    """
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, DistributedDataParallel):
        model = model.module
    values, seen = _gather_fsdp1(model, read)
    cuts: dict[int, dict[Any, dict[str, int]]] = {}
    for name, param in model.named_parameters():
        if id(param) in seen:
            continue
        values[name] = read(param)
        for mesh_dim, placement in enumerate(param.placements if _is_dtensor(param) else ()):
            if placement.is_shard():
                group = param.device_mesh.get_group(mesh_dim)
                cuts.setdefault(mesh_dim, {}).setdefault(group, {})[name] = placement.dim
    for mesh_dim in sorted(cuts):
        _join_shards(values, cuts[mesh_dim])
    return {_WRAPPER_NAMES.sub("", name): value.flatten() for name, value in values.items()}


def _gather_fsdp1(
    model: nn.Module, read: Callable[[nn.Parameter], torch.Tensor]
) -> tuple[dict[str, torch.Tensor], set[int]]:
    """The values that FSDP1 units hold, and the ids of their parameters."""
    held: dict[str, torch.Tensor] = {}
    cuts: dict[Any, dict[str, int]] = {}
    places: dict[str, tuple[str, slice]] = {}
    seen = set()
    for prefix, unit in model.named_modules():
        for flat_param in unit.params if isinstance(unit, releases.FSDP) else ():
            start = 0
            for owner, attribute, name, numel in releases.fsdp1_layout(flat_param):
                name = f"{prefix}.{name}".lstrip(".")
                if getattr(unit, "_use_orig_params", False):
                    param, places[name] = getattr(owner, attribute), (name, slice(None))
                else:
                    param, places[name] = flat_param, (prefix, slice(start, start + numel))
                start += numel
                seen.add(id(param))
                key = places[name][0]
                if key not in held:
                    held[key] = read(param).flatten()
                if unit.sharding_strategy is not releases.ShardingStrategy.NO_SHARD:
                    cuts.setdefault(unit.process_group, {})[key] = 0
    _join_shards(held, cuts)
    return {name: held[key][part] for name, (key, part) in places.items()}, seen
