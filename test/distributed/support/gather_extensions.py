"""Tensor subclasses with FSDP2 all-gather hooks, each sending its shard in another format.

Every format is lossless, so a model that uses one trains exactly like a plain model. None is
the identity, so it does not if a hook is skipped.
"""

import torch
from torch import nn
from torch.utils._pytree import tree_map

from torch_overlay.testing import releases
from torch_overlay.testing.twins import WIDTH, twin_models


class Doubled:
    """One input with the shard's shape."""

    def encode(self, shard, mesh):
        return (shard.double() * 2,)

    def decode(self, outputs, ranks):
        return (outputs[0] / 2).float()


class TwoParts:
    """Two inputs with the shard's shape, in different dtypes."""

    def encode(self, shard, mesh):
        coarse = shard.bfloat16()
        return coarse, shard - coarse

    def decode(self, outputs, ranks):
        return outputs[0] + outputs[1]


class RowScales:
    """The shard, and one scale for each of its rows."""

    def encode(self, shard, mesh):
        scales = torch.where(shard[:, 0] > 0, 2.0, 4.0)
        return shard / scales[:, None], other_shape(scales)

    def decode(self, outputs, ranks):
        return outputs[0] * outputs[1][:, None]


class RankScale:
    """The shard, and one scale for all of it. On a shard of one row it looks like a row scale."""

    def encode(self, shard, mesh):
        scale = shard.new_full((1,), 2.0 ** (mesh.get_local_rank() + 1))
        return shard / scale, other_shape(scale)

    def decode(self, outputs, ranks):
        data, scales = outputs
        return (data.view(ranks, -1) * scales[:, None]).view_as(data)


class Transposed:
    """A view with the rows on dim 1. It is not contiguous unless it has at most one row."""

    def encode(self, shard, mesh):
        return (other_shape(shard.t()),)

    def decode(self, outputs, ranks):
        return torch.cat(outputs[0].chunk(ranks), dim=1).t().contiguous()


def other_shape(tensor):
    """Mark an input that is not shaped like the shard, on releases that ask for that."""
    return releases.AllGatherInput(tensor, dim=0) if releases.AllGatherInput else tensor


class Wrapper(torch.Tensor):
    """Holds a plain tensor, and stays a wrapper through every operator."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            strides=inner.stride(),
            storage_offset=inner.storage_offset(),
            dtype=inner.dtype,
            device=inner.device,
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        def unwrap(value):
            return value.inner if isinstance(value, Wrapper) else value

        result = func(*tree_map(unwrap, args), **tree_map(unwrap, kwargs or {}))
        if func._schema.is_mutable:
            return None if result is None else args[0]
        return tree_map(lambda value: cls(value) if torch.is_tensor(value) else value, result)

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Wrapper({self.inner!r})"


def refill(out, values):
    """What a post hook does from the second all-gather on: write, unseen by autograd."""
    out.data.copy_(values)


def extension(codec=None, *, arguments=5, pads=False, trims=None, dim=0):
    """Make a subclass whose pre hook takes ``arguments`` and ``pads`` its shard or not.

    Its post hook ``trims`` the padding off, by default only if it added that padding itself.
    """
    codec = codec or Doubled()
    trims = pads if trims is None else trims

    class Extension(Wrapper):
        def short_hook(self, mesh):
            return codec.encode(self.inner, mesh), (mesh.size(), None)

        def long_hook(self, mesh, outer_size, outer_stride, module, mp_policy):
            shard = self.inner
            if pads:
                size = list(outer_size)
                size[dim] = -(-size[dim] // mesh.size())
                shard = shard.new_zeros(size)
                shard.narrow(dim, 0, self.size(dim)).copy_(self.inner)
            return codec.encode(shard, mesh), (mesh.size(), outer_size)

        fsdp_pre_all_gather = long_hook if arguments == 5 else short_hook

        def fsdp_post_all_gather(self, outputs, metadata, param_dtype, *, out=None):
            ranks, outer_size = metadata
            values = codec.decode(outputs, ranks).to(param_dtype)
            if dim:
                values = values.view(outer_size[0], -1)[:, : outer_size[1]].contiguous()
            if out is None:
                return values, (values,)
            return refill(out, values[: len(out)] if trims else values)

    return Extension


class Bottleneck(nn.Module):
    """Weights of ``rows`` rows in the root and in two blocks, beside plain biases."""

    def __init__(self, rows=5):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, rows), nn.Tanh(), nn.Linear(rows, WIDTH))
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, rows)

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def extend(model, subclass):
    """Turn every matrix of ``model`` into ``subclass``, keeping ties and frozen weights."""
    converted = {}
    for module in model.modules():
        if isinstance(module, nn.Linear):
            old = module.weight
            if old not in converted:
                converted[old] = nn.Parameter(subclass(old.detach()), old.requires_grad)
            module.weight = converted[old]
    return model


def extended_twins(subclass, device, rows=5):
    model, reference = twin_models(lambda: Bottleneck(rows), device=device)
    return extend(model, subclass), reference
