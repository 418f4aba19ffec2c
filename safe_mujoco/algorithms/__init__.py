"""Update rules, and the rollout data that they read. Tensors only; no MuJoCo."""
