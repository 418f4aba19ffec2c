"""The runner, the selection of a policy, run directories, checkpoints and experiments."""
