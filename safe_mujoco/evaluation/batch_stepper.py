"""Running whole episodes, one in each world of a batched env."""

from collections.abc import Callable

import torch

from safe_mujoco.envs.vec_env import ACTOR_GROUP, MeasuredVecEnv, Observations, Step
from safe_mujoco.evaluation.episodes import CostSpec, Episodes, build_cost_specs
from safe_mujoco.evaluation.loop import Transition, run_episodes
from safe_mujoco.policies.policy import Policy, prepare_policy
from safe_mujoco.utils.threads import limit_torch_threads
from safe_mujoco.wrappers.cost_layer import CostStep, StepMeasurements


@limit_torch_threads(1)
def run_batched_episodes(
    env: MeasuredVecEnv,
    observations: Observations,
    policy: Policy,
    on_step: Callable[[Step], None] | None = None,
) -> Episodes:
    """Run the episodes of `env` that start at `observations`, and pass each step to `on_step`."""
    stepper = _BatchStepper(env, observations, prepare_policy(policy, env.spaces), on_step)
    episodes = run_episodes(stepper)
    env.handle_overflow()
    return Episodes(episodes, stepper.get_cost_specs(), env.episode_steps)


class _BatchStepper:
    """An `EpisodeStepper` on a batched env."""

    def __init__(
        self,
        env: MeasuredVecEnv,
        observations: Observations,
        policy: Policy,
        on_step: Callable[[Step], None] | None,
    ) -> None:
        self._env, self._policy, self._on_step = env, policy, on_step
        self._observations, self._step_count = observations, 0
        self.world_shape: tuple[int, ...] = (env.world_count,)

    def take_step(self) -> Transition:
        env, action = self._env, self._policy(self._observations[ACTOR_GROUP].cpu().numpy())
        step = env.step(torch.from_numpy(env.spaces.normalize_action(action)).to(env.device))
        if self._on_step is not None:
            self._on_step(step)
        self._observations = step.observations
        self._step_count += 1
        reward, terminated, truncated, failed, cost = (
            values.cpu().numpy()
            for values in (step.reward, step.terminated, step.truncated, step.failed, step.cost)
        )
        measurements = StepMeasurements(env.cost_set.bound_costs, env.measurements, env.substep_dt)
        costs = dict(zip(env.budgets, cost.T.astype(float), strict=True))
        metrics = {name: values.cpu().numpy() for name, values in step.metrics.items()}
        reached_time_limit = self._step_count >= env.episode_steps
        cost_steps = [CostStep(costs, failed, measurements)]
        return Transition(
            reward, terminated, truncated, failed, reached_time_limit, metrics, cost_steps
        )

    def get_cost_specs(self) -> dict[str, CostSpec]:
        return build_cost_specs(self._env.costs, self._env.cost_set.bound_costs)
