# Owner(s): ["oncall: distributed"]

import copy

import torch
from torch import nn
from torch.distributed._composable import fsdp
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed._tensor.common_dtensor import (
    DTensorTestBase,
    with_comms,
)
from torch.utils._pytree import tree_map_only


class PaddingTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            strides=inner.stride(),
            dtype=inner.dtype,
            device=inner.device,
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        inner_args = tree_map_only(cls, lambda each: each.inner, args)
        result = func(*inner_args, **(kwargs or {}))
        return (
            args[0]
            if func._schema.is_mutable
            else tree_map_only(torch.Tensor, cls, result)
        )

    def fsdp_pre_all_gather(self, mesh, outer_size, outer_stride, module, mp_policy):
        padded = self.inner.new_zeros(-(-outer_size[0] // mesh.size()), *outer_size[1:])
        padded[: len(self.inner)] = self.inner
        return (padded,), None

    def fsdp_post_all_gather(self, outputs, metadata, param_dtype, *, out=None):
        return None if out is not None else (outputs[0], outputs)


class TestUnevenAllGatherExtensions(DTensorTestBase):
    @property
    def world_size(self):
        return 2

    @with_comms
    def test_all_gather_extension_outer_size_stride(self):
        torch.manual_seed(0)
        plain = nn.Linear(4, 5, bias=False).to(self.device_type)
        model = copy.deepcopy(plain)
        model.weight = nn.Parameter(PaddingTensor(model.weight.detach()))
        fsdp.fully_shard(model, mesh=self.build_device_mesh())
        x = torch.ones(2, 4, device=self.device_type)
        self.assertEqual(model(x), plain(x))


if __name__ == "__main__":
    run_tests()
