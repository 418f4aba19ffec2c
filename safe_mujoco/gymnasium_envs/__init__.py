"""Native tasks as single and vector Gymnasium envs, simulated in C MuJoCo."""

from safe_mujoco.gymnasium_envs.single_env import TaskEnv
from safe_mujoco.gymnasium_envs.vector_env import TaskVectorEnv

__all__ = ["TaskEnv", "TaskVectorEnv"]
