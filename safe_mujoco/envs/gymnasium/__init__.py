"""Gymnasium envs as a `VecEnv`."""
