"""Collecting rollouts with the stochastic policy."""

import torch
from torch import Tensor

from safe_mujoco.algorithms.storage import RolloutStorage
from safe_mujoco.envs.vec_env import ACTOR_GROUP, VecEnv
from safe_mujoco.networks.actor_critic import ActorCritic
from safe_mujoco.utils.cuda_graphs import CudaGraphFunction
from safe_mujoco.utils.threads import limit_torch_threads


class RolloutCollector:
    """Resets `env`, and then fills `storage` with actions that `generator` samples."""

    def __init__(
        self,
        env: VecEnv,
        storage: RolloutStorage,
        networks: ActorCritic,
        generator: torch.Generator,
    ) -> None:
        self._env, self._storage, self._networks, self._generator = (
            env,
            storage,
            networks,
            generator,
        )
        self.observations = env.reset(stagger=True)
        """Those that the next rollout starts from."""
        self._action_graph = CudaGraphFunction(self._sample_actions, env.device, generator)

    @torch.no_grad()  # an env may have networks of its own
    @limit_torch_threads(1)
    def collect_rollout(self) -> None:
        """Step every world `storage.horizon` times."""
        env, storage = self._env, self._storage
        for index in range(storage.horizon):
            inputs = [self.observations[group] for group in env.observation_sizes]
            features, action_means, actions = self._action_graph(*inputs)
            storage.store_action(index, self.observations, features, action_means, actions)
            step = env.step(actions)
            storage.store_step(index, step)
            self.observations = step.observations
        env.handle_overflow()
        storage.finish_rollout()

    def _sample_actions(self, *observations: Tensor) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        networks = self._networks
        features = {
            group: networks.compute_features(group, values.float())
            for group, values in zip(self._env.observation_sizes, observations, strict=True)
        }
        action_means = networks.actor(features[ACTOR_GROUP])
        noise = torch.empty_like(action_means).normal_(generator=self._generator)
        return features, action_means, action_means.addcmul(networks.actor.action_std, noise)
