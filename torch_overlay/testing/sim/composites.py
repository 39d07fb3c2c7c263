"""Operations that only GPUs have kernels for, and autocast, in terms of other operations."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# Of the operations that CUDA's autocast casts, those that common layers and losses use.
_IN_LOW_PRECISION = """addbmm addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d.input conv_transpose3d.input convolution einsum linear matmul mm mv prelu
    scaled_dot_product_attention"""
_IN_FP32 = """binary_cross_entropy_with_logits cosine_similarity cumsum exp group_norm kl_div
    l1_loss layer_norm log log1p log_softmax.int logsumexp mse_loss native_layer_norm nll_loss
    nll_loss2d pow.Tensor_Scalar pow.Tensor_Tensor reciprocal rsqrt smooth_l1_loss softmax.int
    softplus sum sum.dim_IntList"""

_ATEN = torch.library.Library("aten", "IMPL")  # Its kernels last as long as it does.


def _autocast(name: str, dtype: torch.dtype | None, *args: Any, **kwargs: Any) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        on_device = tensor.device.type == "sim"
        takes_part = on_device and tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(dtype or torch.get_autocast_dtype("sim")) if takes_part else tensor

    packet, _, overload = name.partition(".")
    operation = getattr(getattr(torch.ops.aten, packet), overload or "default")
    autocast = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
    with torch._C._ExcludeDispatchKeyGuard(autocast):
        return operation(*tree_map_only(torch.Tensor, cast, args), **kwargs)


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(x: Any, h: Any, cell: Any, x_bias: Any = None, h_bias: Any = None) -> Any:
    gates = _biased(x, x_bias) + _biased(h, h_bias)
    let_in, keep, candidate, let_out = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + let_in.sigmoid() * candidate.tanh()
    return let_out.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(x: Any, h: Any, state: Any, x_bias: Any = None, h_bias: Any = None) -> Any:
    x_reset, x_update, x_new = _biased(x, x_bias).chunk(3, dim=1)
    h_reset, h_update, h_new = _biased(h, h_bias).chunk(3, dim=1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return torch.lerp(new, state, (x_update + h_update).sigmoid()), new


def register() -> None:
    for names, dtype in ((_IN_LOW_PRECISION, None), (_IN_FP32, torch.float32)):
        for name in names.split():
            _ATEN.impl(name, functools.partial(_autocast, name, dtype), "AutocastPrivateUse1")
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        _ATEN.impl("_thnn_fused_lstm_cell", _lstm_cell, key)
        _ATEN.impl("_thnn_fused_gru_cell", _gru_cell, key)
