"""mjlab tasks as a `VecEnv`."""
