import gymnasium as gym
import pytest
from reference import assert_costs_match_reference

ENV_IDS = [
    env_id
    for env_id, spec in gym.registry.items()
    if "gymnasium.envs.mujoco" in str(spec.entry_point) and env_id != "Pusher-v4"  # needs MuJoCo 2
]
CONTACT_FREE_PREFIXES = ("Inverted", "Reacher", "Swimmer", "Pusher")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_costs_match_reference_and_trajectory_is_unchanged(env_id):
    assert_costs_match_reference(
        lambda: gym.make(env_id),
        torque_limit=1.5,
        has_contacts=not env_id.startswith(CONTACT_FREE_PREFIXES),
    )


def test_env_ids_cover_v4_and_v5():
    assert len(ENV_IDS) >= 21
