"""A slow reference implementation of the costs, and its comparison with `CostWrapper`."""

import copy
from collections import defaultdict
from unittest import mock

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import safe_mujoco as sm
from safe_mujoco.wrappers.adapters import convert_to_gymnasium


class ReferenceCosts:
    """Loops over every joint and contact in each substep. It shares no code with the package."""

    def __init__(self, joint_names, torque_limit):
        self.joint_names, self.torque_limit, self.tolerance = joint_names, torque_limit, 1e-9
        self.costs = defaultdict(float)

    def pop_costs(self):
        """Return the costs accumulated since the last call, and reset them."""
        costs, self.costs = self.costs, defaultdict(float)
        return costs

    def wrap_step_function(self, step_function):
        """Return a replacement for `step_function` that accumulates the costs of each substep."""

        def run_substeps(model, data, nstep=1):
            for _ in range(nstep):
                initial_qvel = data.qvel.copy()
                stages = step_and_copy_stages(step_function, model, data)
                if len(stages) > 1:  # the solver converges from slightly different states
                    self.tolerance = 1e-5
                torques = sum(weight * stage.qfrc_actuator for weight, stage in stages)
                contact_forces = [
                    (pair, weight * force)
                    for weight, stage in stages
                    for pair, force in iterate_contact_forces(model, stage)
                ]
                torques = torques + compute_implicit_torque(model, data, data.qvel - initial_qvel)
                self.add_substep(model, torques, initial_qvel, data.qvel, contact_forces)

        return run_substeps

    def add_substep(self, model, torques, initial_qvel, final_qvel, contact_forces):
        """Accumulate one substep. `contact_forces` holds `(geom_pair, force)` for each contact."""
        dt, costs = model.opt.timestep, self.costs
        dofs = [model.joint(name).dofadr[0] for name in self.joint_names] or range(model.nv)
        for dof in dofs:
            torque = torques[dof]
            costs["energy"] += abs(torque * (initial_qvel[dof] + final_qvel[dof]) / 2) * dt
            costs["excess"] += max(0, abs(torque) - self.torque_limit) * dt
            costs["torque"] = max(costs["torque"], abs(torque) > self.torque_limit)
        net_forces = defaultdict(float)
        for pair, force in contact_forces:
            net_forces[pair] += force
        magnitudes = [np.linalg.norm(force) for force in net_forces.values()]
        costs["impulse"] += sum(magnitudes) * dt
        costs["collision"] = max(costs["collision"], any(magnitudes))


def step_and_copy_stages(step_function, model, data):
    """Call `step_function` once, and return `(weight, MjData)` for each integrator stage."""
    is_rk4 = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
    if not is_rk4 or step_function.__name__ == "mj_step2":
        step_function(model, data)
        return [(1, data)]
    states = []
    mujoco.set_mjcb_control(lambda _, stage: states.append((stage.qpos.copy(), stage.qvel.copy())))
    stages = [copy.copy(data) for _ in range(4)]
    step_function(model, data)
    mujoco.set_mjcb_control(None)
    for stage, state in zip(stages, states, strict=True):
        stage.qpos, stage.qvel = state
        mujoco.mj_forward(model, stage)
    return list(zip([1 / 6, 1 / 3, 1 / 3, 1 / 6], stages, strict=True))


def compute_implicit_torque(model, data, velocity_change):
    """Return the change in the damping torque of unsaturated joint servos over a substep."""
    torques, integrators = np.zeros(model.nv), mujoco.mjtIntegrator
    if int(model.opt.integrator) in map(int, (integrators.mjINT_EULER, integrators.mjINT_RK4)):
        return torques
    for index in np.flatnonzero(model.actuator_biasprm[:, 2]):
        low, high = model.actuator_forcerange[index]
        if not model.actuator_forcelimited[index] or low < data.actuator_force[index] < high:
            dof = model.jnt_dofadr[model.actuator_trnid[index, 0]]
            gear = model.actuator_gear[index, 0]
            torques[dof] += gear**2 * model.actuator_biasprm[index, 2] * velocity_change[dof]
    return torques


def iterate_contact_forces(model, data):
    """Yield the geom pair and the world-frame force of each contact in `data`."""
    for index, contact in enumerate(data.contact):
        wrench = np.zeros(6)
        mujoco.mj_contactForce(model, data, index, wrench)
        yield (contact.geom1, contact.geom2), contact.frame.reshape(3, 3).T @ wrench[:3]


def assert_costs_match_reference(
    make_env, torque_limit, joint_names=(), has_contacts=True, step_count=40, action_bias=0
):
    """Assert that `CostWrapper` preserves the trajectory, and that its costs match the reference.

    It runs two episodes of `step_count` random actions, to cover a model that is rebuilt on reset.
    Every cost must be nonzero in at least one step.
    """
    joint_options = {"joints": joint_names} if joint_names else {}
    costs = {
        "torque": sm.JointTorque(limit=torque_limit, **joint_options),
        "excess": sm.JointTorque(limit=torque_limit, measure="excess", **joint_options),
        "energy": sm.Energy(**joint_options),
    }
    if has_contacts:
        costs |= {"collision": sm.Collision(), "impulse": sm.Collision(measure="impulse")}

    def iterate_steps(env, read_costs):
        env.action_space.seed(0)
        for seed in (0, 1):
            np.random.seed(seed)  # noqa: NPY002 - some suites use the global generator
            env.reset(seed=seed)
            read_costs({"costs": None})  # discards the reference costs of the reset
            for _ in range(step_count):
                space = env.action_space
                *result, info = env.step((space.sample() + action_bias).clip(space.low, space.high))
                yield result, read_costs(info)
        env.close()

    wrapped_steps = list(
        iterate_steps(sm.CostWrapper(make_env(), costs), lambda info: info["costs"])
    )
    unwrapped_steps = list(iterate_steps(convert_to_gymnasium(make_env()), lambda _: None))
    reference = ReferenceCosts(joint_names, torque_limit)
    patches = {
        name: reference.wrap_step_function(getattr(mujoco._functions, name))
        for name in ("mj_step", "mj_step2")
    }
    with mock.patch.multiple(mujoco, **patches):
        reference_steps = list(
            iterate_steps(convert_to_gymnasium(make_env()), lambda _: reference.pop_costs())
        )

    for (actual_result, actual_costs), (expected_result, _), (_, expected_costs) in zip(
        wrapped_steps, unwrapped_steps, reference_steps, strict=True
    ):
        assert data_equivalence(actual_result, expected_result, exact=True)
        assert actual_costs == pytest.approx(
            {name: float(expected_costs[name]) for name in costs}, rel=reference.tolerance
        )
    for name in costs:
        assert any(step_costs[name] for _, step_costs in wrapped_steps), (
            f"cost {name!r} was always 0"
        )
