"""Small models whose physics can be calculated by hand, and simulations that measure costs."""

import gymnasium as gym
import mujoco
import numpy as np

from safe_mujoco.costs import CostSet
from safe_mujoco.physics.sensors import compile_with_contact_sensors
from safe_mujoco.wrappers.monitor import CostMonitor

FLOOR = '<geom name="floor" type="plane" size="5 5 1"/>'


def build_scene_xml(bodies, extra="", option=""):
    return f"<mujoco><option {option}/><worldbody>{bodies}</worldbody>{extra}</mujoco>"


def build_free_body_xml(name, height, geom='size="0.1"', x=0):
    """A free body of 1 kg."""
    return f'<body pos="{x} 0 {height}"><freejoint/><geom name="{name}" mass="1" {geom}/></body>'


def build_rotor_xml(actuator='<motor joint="shaft" gear="25"/>', inertia=1.0, joint=""):
    """A wheel on a vertical shaft, so gravity does nothing."""
    body = f"""<body name="wheel"><joint name="shaft" {joint}/><geom size="0.1"/>
        <inertial pos="0 0 0" mass="1" diaginertia="{inertia} {inertia} {inertia}"/></body>"""
    return build_scene_xml(body, f"<actuator>{actuator}</actuator>")


BOX = build_scene_xml(FLOOR + build_free_body_xml("box", 0.1, 'type="box" size="0.1 0.1 0.1"'))


class FunctionPolicy:
    """A stateless `Policy` for `env`, from a function that returns normalized actions."""

    def __init__(self, env, compute_action):
        self.spaces, self.state, self._compute_action = env.spaces, {}, compute_action

    def __call__(self, observations):
        return self.spaces.scale_action(self._compute_action(observations))

    def reset(self, world_mask=None):
        pass


def get_height(readings):
    return readings.qpos[..., 2]


class MonitoredSimulation:
    """One `MjData` under the monitor that wrapped envs use."""

    def __init__(self, xml, costs, substeps):
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data = mujoco.MjData(self.model)
        self.qpos, self.qvel, self.ctrl = self.data.qpos, self.data.qvel, self.data.ctrl
        self.monitor, self.substeps = CostMonitor(self.model, self.data, costs), substeps
        self.bound_costs = self.monitor.cost_set.bound_costs

    def step(self):
        costs = self.monitor.step(self.substeps)
        self.measurements = self.monitor.measurements
        return costs


class BatchedSimulation:
    """The first of two worlds on a physics back end."""

    def __init__(self, xml, costs, substeps, device="cpu", pooled=False):
        from safe_mujoco.physics.devices import choose_device  # workers then start without torch

        spec, device = mujoco.MjSpec.from_string(xml), choose_device(device)
        self.cost_set = CostSet(costs, spec.compile(), device.to_tensor, pooled=pooled)
        self.model = compile_with_contact_sensors(spec, self.cost_set.contacts)
        self.physics = physics = device.make_physics(self.model, self.cost_set, 2, substeps)
        self.qpos, self.qvel, self.ctrl = (
            values[0].numpy() for values in (physics.qpos, physics.qvel, physics.ctrl)
        )
        self.bound_costs = self.cost_set.bound_costs

    def step(self):
        self.physics.step()
        costs, measurements = self.cost_set.measure_costs(self.physics.get_readings())
        self.measurements = {name: values[0].numpy() for name, values in measurements.items()}
        return {name: float(cost[0]) for name, cost in costs.items()}

    def reset(self, mask):
        start = self.physics.qpos.new_tensor(self.model.qpos0)
        self.physics.reset(start.new_tensor(mask).bool(), start, start.new_zeros(self.model.nv))


class XmlEnv(gym.Env):
    """A user's own env: it holds a model and data, and calls `mujoco.mj_step`."""

    def __init__(self, xml, substeps=4):
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data, self.substeps = mujoco.MjData(self.model), substeps
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.model.nv,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (self.model.nu,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        return self.data.qvel.copy(), {}

    def step(self, action):
        self.data.ctrl[:] = action
        self.advance_physics()
        return self.data.qvel.copy(), float(self.data.qvel[0]), False, False, {}

    def advance_physics(self):
        mujoco.mj_step(self.model, self.data, nstep=self.substeps)


class SelfReportingEnv(XmlEnv):
    """Earns its action and reports its square as a cost, in `info` or as one of six values."""

    def __init__(self, six_values=False):
        super().__init__(build_rotor_xml())
        self.six_values = six_values

    def step(self, action):
        observation, reward, cost = super().step(action)[0], float(action[0]), float(action[0]) ** 2
        if self.six_values:
            return observation, reward, cost, False, False, {}
        return observation, reward, False, False, {"cost": cost}
