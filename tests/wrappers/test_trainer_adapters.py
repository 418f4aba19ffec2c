import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from scenes import XmlEnv, build_rotor_xml

import safe_mujoco as sm

COSTS = {"torque": sm.JointTorque(limit=1, budget=2), "energy": sm.Energy()}


def make_three_step_env():
    return gym.wrappers.TimeLimit(sm.CostWrapper(XmlEnv(build_rotor_xml()), COSTS), 3)


@pytest.mark.parametrize("vector_env_class", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_costs_sum_to_episode_totals_in_every_autoreset_mode(vector_env_class, mode):
    envs = sm.VectorCosts(vector_env_class([make_three_step_env] * 2, autoreset_mode=mode))
    envs.reset(seed=0)
    cost_sum, episode_totals = np.zeros(2), []
    while len(episode_totals) < 3:
        *_, truncated, info = envs.step(np.ones((2, 1)))
        cost_sum += info["costs"]["torque"]
        if truncated.all():
            assert info.get("final_info", info)["episode_costs"]["torque"].tolist() == [3, 3]
            episode_totals.append(info["episode_costs"]["torque"].tolist())
            if mode is AutoresetMode.DISABLED:
                envs.reset(options={"reset_mask": truncated})
    envs.close()
    assert episode_totals == [[3, 3]] * 3
    assert cost_sum.tolist() == [9, 9]


def test_six_value_step_returns_scalar_or_named_cost():
    for name, expected in [(None, 0.5), ("energy", 0.02)]:
        env = sm.SixValueStep(make_three_step_env(), name)
        env.reset()
        _, reward, cost, terminated, truncated, _ = env.step([1.0])
        assert (reward, cost, terminated, truncated) == pytest.approx((0.2, expected, False, False))


def test_fixed_penalty_subtracts_weighted_costs_from_reward():
    env = sm.FixedPenalty(make_three_step_env(), {"torque": 3, "energy": 10})
    env.reset()
    assert env.step([1.0])[1] == pytest.approx(0.2 - 3 - 10 * 0.02)


def test_adapters_reject_invalid_arguments():
    with pytest.raises(sm.InputError, match="unknown cost 'enrgy'; closest: energy"):
        sm.FixedPenalty(make_three_step_env(), {"enrgy": 1})
    with pytest.raises(sm.InputError, match=r"prices\['energy'\].*non-negative; got -1"):
        sm.FixedPenalty(make_three_step_env(), {"energy": -1})
    with pytest.raises(sm.InputError, match="CostWrapper first"):
        sm.SixValueStep(XmlEnv(build_rotor_xml()))
