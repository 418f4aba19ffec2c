"""Native tasks on batched physics, as a `VecEnv`."""
