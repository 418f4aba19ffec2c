"""Cost measurement for third-party envs and plain MuJoCo loops. It does not import torch."""
