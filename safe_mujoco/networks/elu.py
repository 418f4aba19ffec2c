"""An ELU activation that is fast on a CPU, where `expm1` is ten times slower than `exp2`."""

import math
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn.functional import elu_


class _EluFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values.clamp_(min=values.clamp(max=0).mul_(math.log2(math.e)).exp2_().sub_(1))
        ctx.mark_dirty(values)
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradients[0], 1, 1, 1, True, *ctx.saved_tensors)


class ELU(nn.Module):
    """Equivalent to `nn.ELU(inplace=True)`, with an absolute error below 1e-7."""

    @override
    def forward(self, values: Tensor) -> Any:
        return elu_(values) if values.is_cuda else _EluFunction.apply(values)
