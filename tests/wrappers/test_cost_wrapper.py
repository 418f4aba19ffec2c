import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from scenes import BOX, SelfReportingEnv, XmlEnv, build_rotor_xml
from waiting import run_python

import safe_mujoco as sm

COSTS = {
    "collision": sm.Collision(against="floor", budget=2),
    "torque": sm.JointTorque(limit=100, budget=25),
    "energy": sm.Energy(budget=4000),
}


def run_random_steps(env, step_count=40, seed=0):
    env.reset(seed=seed)
    env.action_space.seed(seed)
    return [env.step(env.action_space.sample()) for _ in range(step_count)]


def collect_step_costs(env, seed=0):
    return [step[4]["costs"] for step in run_random_steps(env, seed=seed)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_wrapper_passes_check_env_and_recreates_from_spec():
    env = sm.CostWrapper(gym.make("Ant-v5"), COSTS)
    check_env(env, skip_render_check=True)
    assert collect_step_costs(gym.make(env.spec)) == collect_step_costs(env)


def test_info_contains_float_costs_totals_and_budget_fraction_sum():
    infos = [step[4] for step in run_random_steps(sm.CostWrapper(gym.make("Ant-v5"), COSTS))]
    for info in infos:
        costs = info["costs"]
        assert {type(value) for value in (*costs.values(), info["cost"])} == {float}
        budget_fraction_sum = costs["collision"] / 2 + costs["torque"] / 25 + costs["energy"] / 4000
        assert info["cost"] == pytest.approx(budget_fraction_sum)
    totals = {name: sum(info["costs"][name] for info in infos) for name in COSTS}
    assert infos[-1]["episode_costs"] == pytest.approx(totals)
    assert min(totals.values()) > 0


def test_single_cost_equals_scalar_cost_and_reset_clears_total():
    env = sm.CostWrapper(XmlEnv(build_rotor_xml()), {"energy": sm.Energy(budget=7)})
    for _ in range(2):
        assert env.reset()[1]["episode_costs"] == {"energy": 0}
        info = env.step([1.0])[4]
        assert info["cost"] == info["episode_costs"]["energy"] == pytest.approx(0.5 * 0.2**2)


@pytest.mark.parametrize("clone_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copied_wrapper_measures_copied_simulation(clone_env):
    env = sm.CostWrapper(gym.make("Ant-v5"), COSTS)
    expected = collect_step_costs(env)
    assert collect_step_costs(clone_env(env)) == expected


def test_wrapper_costs_are_isolated_between_threads():
    def collect_seed_costs(seed):
        return collect_step_costs(sm.CostWrapper(gym.make("Ant-v5"), COSTS), seed)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(collect_seed_costs, range(4))) == [
            collect_seed_costs(seed) for seed in range(4)
        ]


def test_wrapper_rebinds_model_rebuilt_on_reset():
    class RebuildingEnv(XmlEnv):
        def reset(self, *, seed=None, options=None):
            self.__init__(build_rotor_xml(inertia=options["inertia"]))
            return super().reset()

    env = sm.CostWrapper(RebuildingEnv(build_rotor_xml()), {"energy": sm.Energy()})
    for inertia in (2, 4):
        env.reset(options={"inertia": inertia})
        assert env.step([1.0])[4]["cost"] == pytest.approx(0.2**2 / inertia / 2)


def test_wrapper_rebinds_after_contype_change():
    probe_xml = '<geom name="probe" size="0.05" pos="0 0 0.24" contype="2" conaffinity="2"/>'
    xml = BOX.replace("<worldbody>", f"<worldbody>{probe_xml}")
    env = sm.CostWrapper(XmlEnv(xml), {"hit": sm.Collision(geoms="box", threshold=50)})
    env.reset()
    assert env.step([])[4]["cost"] == 0
    env.unwrapped.model.geom("probe").contype = 1
    env.step([])
    assert env.get_step_measurements().measurements["hit"][:, 0].min() > 0
    assert env.get_step_measurements().bound_costs["hit"].elements[0] == "box on probe"


def test_unrecorded_substep_raises_simulation_error():
    class UnpatchedStepEnv(XmlEnv):
        def advance_physics(self):
            mujoco._functions.mj_step(self.model, self.data)

    env = sm.CostWrapper(UnpatchedStepEnv(build_rotor_xml()), {"energy": sm.Energy()})
    env.reset()
    with pytest.raises(sm.SimulationError, match="outside the recorded substeps"):
        env.step([1.0])


def test_wrapper_ignores_substeps_on_copied_data():
    class PlanningEnv(XmlEnv):
        def advance_physics(self):
            mujoco.mj_step(self.model, copy.copy(self.data), 50)
            super().advance_physics()

    env = sm.CostWrapper(PlanningEnv(build_rotor_xml()), {"energy": sm.Energy()})
    env.reset()
    assert env.step([1.0])[4]["cost"] == pytest.approx(0.5 * 0.2**2)


@pytest.mark.parametrize("failure_mode", ["nan action", "divergence"])
def test_physics_failure_terminates_episode_with_failure_costs(failure_mode):
    env = sm.CostWrapper(gym.make("HalfCheetah-v5"), COSTS)
    env.reset(seed=0)
    for _ in range(2):  # MuJoCo's warning counter does not increase on a second divergence
        action = np.zeros(6)
        assert not env.step(action)[4]["physics_failed"]
        if failure_mode == "divergence":
            env.unwrapped.data.qvel[3] = 1e12
        else:
            action[0] = np.nan
        _, _, terminated, _, info = env.step(action)
        assert terminated and info["physics_failed"]
        assert info["costs"] == {"collision": 2, "torque": 25, "energy": 4000}


def test_wrapper_rejects_invalid_arguments():
    with pytest.raises(
        sm.InputError, match="cost 'c': no geom matches 'torso'; closest: torso_geom"
    ):
        sm.CostWrapper(gym.make("Ant-v5"), {"c": sm.Collision(geoms="torso")})
    with pytest.raises(sm.InputError, match=r"has no mujoco\.MjData"):
        sm.CostWrapper(gym.make("CartPole-v1"), COSTS)
    with pytest.raises(sm.InputError, match="must be a dict"):
        sm.CostWrapper(gym.make("Ant-v5"), [sm.Energy()])


def test_wrapper_does_not_import_torch():
    program = """if True:
        import sys, gymnasium as gym, safe_mujoco as sm
        env = sm.CostWrapper(gym.make("Ant-v5"), {"energy": sm.Energy()})
        env.reset()
        print(env.step(env.action_space.sample())[4]["cost"] > 0, "torch" in sys.modules)
    """
    result = run_python("-c", program)
    assert result.stdout.split() == ["True", "False"], result.stderr


def test_step_without_substeps_raises_only_if_state_changes():
    class KinematicEnv(XmlEnv):
        def advance_physics(self):
            self.data.qvel += self.data.ctrl

    env = sm.CostWrapper(
        KinematicEnv(build_rotor_xml()), {"energy": sm.Energy(), "fast": sm.JointVelocity(limit=1)}
    )
    env.reset()
    assert env.step([0.0])[4]["costs"] == {"energy": 0, "fast": 0}
    with pytest.raises(sm.SimulationError, match="costs are unknown"):
        env.step([1.0])


def test_outer_wrapper_inherits_and_overrides_inner_costs():
    inner_costs = {"energy": sm.Energy(), "torque": sm.JointTorque(limit=1)}
    env = sm.CostWrapper(
        sm.CostWrapper(XmlEnv(build_rotor_xml()), inner_costs), {"torque": sm.JointTorque(limit=99)}
    )
    env.reset()
    assert env.step([1.0])[4]["costs"] == pytest.approx({"energy": 0.02, "torque": 0})


@pytest.mark.parametrize("six_values", [False, True])
def test_reported_cost_preserves_env_cost_and_applies_budget(six_values):
    costs = {"own": sm.Reported(budget=4), "energy": sm.Energy(budget=1)}
    env = sm.CostWrapper(SelfReportingEnv(six_values), costs)
    env.reset()
    info = env.step([1.0])[4]
    assert (info["env_cost"], info["costs"]["own"]) == (1, 1)
    assert info["cost"] == pytest.approx(1 / 4 + 0.02)
    missing_key_env = sm.CostWrapper(
        SelfReportingEnv(six_values), {"own": sm.Reported(key="hazard")}
    )
    with pytest.raises(sm.InputError, match="reported no 'hazard'"):
        missing_key_env.step([1.0])


def test_spec_json_round_trip_preserves_costs():
    costs = COSTS | {"own": sm.Custom(function="scenes:get_height", contacts=sm.Collision())}
    env = sm.CostWrapper(gym.make("Ant-v5"), costs)
    assert collect_step_costs(
        gym.make(EnvSpec.from_json(env.spec.to_json()))
    ) == collect_step_costs(env)


def test_spec_recreates_lambda_cost():
    env = sm.CostWrapper(
        gym.make("Ant-v5"), {"own": sm.Custom(function=lambda readings: readings.qvel)}
    )
    assert collect_step_costs(gym.make(env.spec)) == collect_step_costs(env)


def test_exception_is_physics_failure_only_after_divergence():
    class RaisingEnv(XmlEnv):
        def advance_physics(self):
            super().advance_physics()
            raise RuntimeError("raised by the env")

    env = sm.CostWrapper(
        RaisingEnv(build_rotor_xml()), {"energy": sm.Energy(budget=7), "own": sm.Reported()}
    )
    env.reset()
    _, reward, terminated, _, info = env.step([np.nan])
    assert (reward, terminated, info["physics_failed"]) == (0, True, True)
    assert info["costs"] == {"energy": 7, "own": 1}
    env.reset()
    with pytest.raises(RuntimeError, match="raised by the env"):
        env.step([1.0])
