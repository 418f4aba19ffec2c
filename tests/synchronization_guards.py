"""Torch modes that reject operations which a CUDA graph cannot capture."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class NoReadBack(TorchFunctionMode):
    """Rejects operations that would copy between host and device on a GPU."""

    FORBIDDEN = frozenset(["item", "tolist", "numpy", "cpu", "__array__", "tensor", "new_tensor"])

    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func.__name__ not in self.FORBIDDEN, func
        return func(*args, **(kwargs or {}))


class NoDataDependence(TorchDispatchMode):
    """Rejects operations whose shape or Python result depends on a tensor's values."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.index.Tensor:
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        else:
            forbidden_tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            assert not forbidden_tags & set(func.tags), func
        return func(*args, **(kwargs or {}))
