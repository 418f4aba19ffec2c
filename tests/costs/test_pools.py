"""Pooled contact sensors must detect every forbidden contact, and no other."""

import mujoco
import numpy as np
import pytest
import torch
from scenes import (
    FLOOR,
    BatchedSimulation,
    MonitoredSimulation,
    build_free_body_xml,
    build_scene_xml,
)

import safe_mujoco as sm
from safe_mujoco.config.task_file import load_config
from safe_mujoco.physics.devices import CPU


def sample_tree_xml(rng):
    """Return random trees of hinged spheres that can collide with each other and fixed spheres."""
    spec = mujoco.MjSpec()
    bodies = [spec.worldbody]
    for index in range(8):
        parent = bodies[rng.integers(len(bodies))]
        bodies.append(parent.add_body(name=f"b{index}", pos=rng.normal(size=3) / 5))
        if index < 4 or rng.random() < 0.7:
            bodies[-1].add_joint(axis=rng.normal(size=3), armature=0.1)
    for index, body in enumerate(bodies + bodies[::3]):
        body.add_geom(name=f"g{index}", size=[0.07, 0, 0], pos=rng.normal(size=3) / 8)
    spec.add_pair(geomname1="g0", geomname2="g1")
    return spec.to_xml()


@pytest.mark.parametrize("seed", range(8))
def test_pooled_costs_match_per_pair_costs(seed):
    rng = np.random.default_rng(seed)
    xml, names = sample_tree_xml(rng), [f"g{index}" for index in range(12)]
    costs = {"any": sm.Collision()}
    for index in range(6):
        geoms, allow = rng.choice(names, 7).tolist(), rng.choice(names, (3, 2)).tolist()
        costs[f"subset{index}"] = sm.Collision(geoms=geoms, allow=allow)
    reference, pooled = (
        MonitoredSimulation(xml, costs, 2),
        BatchedSimulation(xml, costs, 2, pooled=True),
    )
    observed_costs = set()
    for _ in range(200):
        pooled.qpos[:] = reference.qpos[:] = rng.uniform(-3, 3, reference.model.nq)
        pooled.qvel[:] = reference.qvel[:] = 0
        step_costs = reference.step()
        assert pooled.step() == step_costs
        observed_costs.add(tuple(step_costs.values()))
    assert len(observed_costs) > 1
    assert len(pooled.bound_costs["any"].elements) < len(reference.bound_costs["any"].elements)


def test_pool_opposing_forces_do_not_cancel():
    walls = "".join(f'<geom size="0.1" pos="{x} 0 1"/>' for x in (-0.19, 0.19))
    xml = build_scene_xml(walls + build_free_body_xml("ball", 1), option='gravity="0 0 0"')
    sim = BatchedSimulation(xml, {"hit": sm.Collision()}, 1, pooled=True)
    assert sim.step() == {"hit": 1}
    assert len(sim.bound_costs["hit"].elements) == 1


def test_pooled_threshold_and_impulse_use_net_pair_force():
    """Each of the box's four corners carries less than the threshold."""
    xml = build_scene_xml(FLOOR + build_free_body_xml("box", 0.1, 'type="box" size="0.1 0.1 0.1"'))
    costs = {"threshold": sm.Collision(threshold=5), "impulse": sm.Collision(measure="impulse")}
    sim = BatchedSimulation(xml, costs, 200, pooled=True)
    sim.step()
    assert sim.step() == pytest.approx({"threshold": 1, "impulse": 9.81 * 0.4}, rel=1e-3)


@pytest.mark.parametrize(
    "task", ["quadruped-walk", "quadruped-navigate", "arm-reach", "arm-push", "arm-lift"]
)
def test_training_costs_match_evaluation_costs(task):
    env_factory = load_config(task, {"task": {"episode_steps": 41}}).env_factory
    training_env, evaluation_env = (
        env_factory.make_training_env(16, CPU, 0),
        env_factory.make_episode_env(16, 0),
    )
    assert torch.equal(training_env.reset()["actor"], evaluation_env.reset()["actor"])
    actions = torch.randn(4, 16, training_env.spaces.action_size, generator=torch.manual_seed(0))
    is_active, collision_costs = torch.ones(16, dtype=torch.bool), []
    for action in actions.repeat_interleave(10, dim=0):
        training_step, evaluation_step = training_env.step(action), evaluation_env.step(action)
        assert torch.equal(training_step.cost[is_active], evaluation_step.cost[is_active])
        collision_costs += evaluation_step.cost[is_active, 0].tolist()
        is_active &= ~evaluation_step.terminated
    assert set(collision_costs) == {0, 1}
