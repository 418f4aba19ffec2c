from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
import torch
from reference import ReferenceCosts, compute_implicit_torque

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU

GO1, YAM = "Mjlab-Velocity-Flat-Unitree-Go1", "Mjlab-Lift-Cube-Yam"
COSTS = {
    "torque": sm.JointTorque(limit=5),
    "excess": sm.JointTorque(limit=5, measure="excess"),
    "energy": sm.Energy(budget=1000),
    "collision": sm.Collision(),
    "impulse": sm.Collision(measure="impulse"),
}


def iterate_contact_forces(model, data, world_index):
    """Yield the geom pair and force of each contact in `world_index`, decoded from `efc.force`."""
    for index in range(data.nacon.numpy()[0]):
        contact_world, rows, dim, friction, frame, geoms = (
            getattr(data.contact, name).numpy()[index]
            for name in ("worldid", "efc_address", "dim", "friction", "frame", "geom")
        )
        if contact_world == world_index and rows[0] >= 0:
            efc_force, force = data.efc.force.numpy()[world_index].astype(float), np.zeros(6)
            if model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC or dim == 1:
                force[:dim] = efc_force[rows[:dim]]
            else:
                edges = efc_force[rows[: 2 * (dim - 1)]].reshape(-1, 2)
                force[:dim] = edges.sum(), *(edges[:, 0] - edges[:, 1]) * friction[: dim - 1]
            yield tuple(geoms), frame.T @ force[:3]


def write_task_file(directory, name):
    (path := directory / "task.toml").write_text(f'[task]\nkind = "mjlab"\nid = "{name}"')
    return path


@pytest.mark.parametrize("name", [GO1, YAM])
def test_costs_match_reference_and_trajectory_is_unchanged(name, tmp_path):
    env_factory = load_config(write_task_file(tmp_path, name), {"costs": COSTS}).env_factory
    measured_env = env_factory.make_training_env(2, CPU, seed=0)
    actions = torch.empty(15, 2, measured_env.spaces.action_size).uniform_(
        -1, 1, generator=torch.Generator()
    )
    measured_env.reset()
    steps = [measured_env.step(action) for action in actions]

    reference_env = env_factory._make_mjlab_env(2, torch.device("cpu"), seed=0)
    sim, reference = reference_env.sim, ReferenceCosts((), torque_limit=5)
    data, run_substep = sim.wp_data, sim.step
    force_range = sim.mj_model.actuator_forcerange
    force_range[:] = force_range.astype(np.float32)  # the values at which Warp saturates

    def step_and_measure_second_world():
        initial_qvel = data.qvel.numpy()[1].copy()
        run_substep()
        torques, final_qvel = data.qfrc_actuator.numpy()[1], data.qvel.numpy()[1]
        forces = SimpleNamespace(actuator_force=data.actuator_force.numpy()[1])
        torques = torques + compute_implicit_torque(sim.mj_model, forces, final_qvel - initial_qvel)
        reference.add_substep(
            sim.mj_model,
            torques,
            initial_qvel,
            final_qvel,
            iterate_contact_forces(sim.mj_model, data, 1),
        )

    sim.step = step_and_measure_second_world
    reference_env.reset()
    for action, step in zip(actions, steps, strict=True):
        observations, reward, *_ = reference_env.step(3 * action)
        assert torch.equal(observations["actor"], step.observations["actor"])
        assert torch.equal(reward, step.reward)
        expected = reference.pop_costs()
        assert step.cost[1].tolist() == pytest.approx(
            [float(expected[key]) for key in COSTS], rel=1e-4
        )
        if step.terminated.any():
            break
    assert (sum(step.cost[1] for step in steps) > 0).all()


def test_train_continues_across_episode_resets(tmp_path):
    task_path = write_task_file(tmp_path, "Mjlab-Cartpole-Balance")
    run = sm.train(task_path, costs={"energy": COSTS["energy"]}, worlds=64, updates=2, episodes=2)
    assert run.report.costs["energy"].mean > 0
    assert sm.load(run.path).policy.spaces.high == [3]
