"""Batched vector and quaternion functions for tasks. Quaternions are `(w, x, y, z)`."""

import torch
from torch import Tensor


def compute_exp_reward(error: Tensor, scale: float) -> Tensor:
    """Return `exp(-error / scale)`.

    A Gaussian kernel has too small a gradient at large errors to make a standing robot move.
    """
    return (error / -scale).exp()


def compute_cross_product(left: Tensor, right: Tensor, dim: int = -1) -> Tensor:
    """Return the cross product of `left` and `right`, whose components are on axis `dim`."""
    if dim == -1:
        return torch.linalg.cross(left, right)
    # `torch.linalg.cross` is not vectorized across vectors, whatever their memory layout.
    rolled = (left * right.roll(-1, dim)).addcmul_(left.roll(-1, dim), right, value=-1)
    return rolled.roll(-1, dim)


def rotate_by_inverse_quat(quaternion: Tensor, vector: Tensor) -> Tensor:
    """Transform the world-frame `vector`, `[..., 3]`, to the frame of `quaternion`, `[..., 4]`."""
    w, xyz = quaternion[..., :1], quaternion[..., 1:]
    cross_term = 2 * compute_cross_product(xyz, vector)
    return vector - w * cross_term + compute_cross_product(xyz, cross_term)


def compute_rotation_error(current: Tensor, target: Tensor) -> Tensor:
    """Return the world-frame rotation vector from quaternion `current` to `target`, in rad.

    The result, `[..., 3]`, is a small-angle approximation.
    """
    w = (current * target).sum(-1, keepdim=True)
    xyz = current[..., :1] * target[..., 1:] - target[..., :1] * current[..., 1:]
    return 2 * w.sign() * (xyz + compute_cross_product(current[..., 1:], target[..., 1:]))


def move_world_axis_last(vectors: Tensor) -> Tensor:
    """Convert `vectors`, `[world, item, 3]`, to a contiguous float32 `[3, item, world]` tensor.

    CPU kernels vectorize well only if the innermost axis is long.
    """
    return vectors.permute(2, 1, 0).to(torch.float32, memory_format=torch.contiguous_format)


def clip_norm(vector: Tensor, max_norm: float) -> Tensor:
    """Scale down each vector on the last axis of `vector` whose norm exceeds `max_norm`."""
    return vector * (max_norm / vector.norm(dim=-1, keepdim=True).clamp(min=max_norm))


def make_heading_vector(yaw: Tensor) -> Tensor:
    """Return horizontal unit vectors, `[..., 3]`, at `yaw` rad, `[...]`, from the x axis."""
    return torch.stack([yaw.cos(), yaw.sin(), torch.zeros_like(yaw)], dim=-1)


def make_upright_pose(position: Tensor, yaw: Tensor) -> Tensor:
    """Return the `qpos`, `[world, 7]`, of a free body at `position`, rotated `yaw` rad about z."""
    quaternion = torch.stack([(yaw / 2).cos(), 0 * yaw, 0 * yaw, (yaw / 2).sin()], dim=1)
    return torch.cat([position, quaternion], dim=1)
