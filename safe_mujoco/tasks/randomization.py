"""Domain randomization: the model's parameters, the delay of actions, and pushes."""

import math
from typing import Annotated

import mujoco
import numpy as np
import torch
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from safe_mujoco.mjcf.actuators import find_history_controls, get_actuator_count
from safe_mujoco.physics.base import Physics, assign_masked
from safe_mujoco.tasks.motor_scaling import (
    compute_motor_exponents,
    compute_servo_dampings,
    compute_stiffness_exponents,
    find_feedforward_inputs,
)
from safe_mujoco.tasks.sampling import fill_random
from safe_mujoco.utils.options import KindSettings, check_ascending

FactorRange = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(check_ascending)]
MassRange = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(check_ascending)]
_Delay = Annotated[float, Field(ge=0, le=0.5)]
DelayRange = Annotated[tuple[_Delay, _Delay], AfterValidator(check_ascending)]


class RandomizationSettings(KindSettings):
    """The domain randomization options of the `[task]` table. Each episode samples every range."""

    mass_scale: FactorRange | None = None
    """Range of the random factor on mass and inertia, sampled per body."""
    friction_scale: FactorRange | None = None
    """Range of the random factor on all friction coefficients."""
    motor_scale: FactorRange | None = None
    """Range of the random factor on all motor torques."""
    stiffness_scale: FactorRange | None = None
    """Range of the random factor on the stiffness of position servos, sampled per servo."""
    damping_scale: FactorRange | None = None
    """Range of the random factor on the damping of position servos, sampled per servo."""
    payload: MassRange | None = None
    """Range of a point mass at the center of mass of the trunk or the hand, in kg."""
    action_delay: DelayRange | None = None
    """Range of the time from an action to its effect, in s; rounded to physics steps."""
    push_impulse: NonNegativeFloat = 0.0
    """Maximum impulse of a horizontal push on the trunk or the hand, in N s."""
    push_steps: PositiveInt = 100
    """Mean number of control steps between pushes."""

    def add_control_history(self, spec: mujoco.MjSpec) -> None:
        """Give each actuator of `spec` the buffer that `action_delay` needs."""
        if self.action_delay is None:
            return
        for actuator in spec.actuators:
            actuator.nsample = max(1, math.ceil(self.action_delay[1] / spec.option.timestep))
            actuator.delay, actuator.interp = 0, 0


class DomainRandomizer:
    """Applies `RandomizationSettings` to the worlds of `physics`.

    Body `body_id` gets the pushes and the payload. With default settings it changes nothing and
    does not advance `generator`. All methods but `update_constants` can be captured in a graph.
    """

    def __init__(
        self,
        settings: RandomizationSettings,
        physics: Physics,
        generator: torch.Generator,
        body_id: int,
    ) -> None:
        self._settings, self._physics, self._generator = settings, physics, generator
        self._push_force = physics.state["xfrc_applied"][:, body_id, :2]
        model, to_tensor = physics.model, physics.qpos.new_tensor
        actuator_count = get_actuator_count(model)
        sizes = {"mass_scale": model.nbody, "friction_scale": 1, "motor_scale": 1, "payload": 1}
        sizes |= {"stiffness_scale": actuator_count, "damping_scale": actuator_count}
        self.parameters = {
            name: physics.qpos.new_full((physics.world_count, size), value_range[0])
            for name, size in (sizes | {"action_delay": 1}).items()
            if (value_range := getattr(settings, name)) is not None
        }
        """Each world's current sample, `[world, element or 1]`, keyed by setting name."""
        self._exponents = {
            name: {field: to_tensor(each) for field, each in _get_exponents(name, model).items()}
            for name in self.parameters
        }
        fields = {"body_mass", "actuator_biasprm"}.union(*self._exponents.values())
        self._nominal = {field: to_tensor(getattr(model, field)) for field in fields}
        self._payload_mask = to_tensor(np.arange(model.nbody) == body_id)
        self._subtree_matrix = to_tensor(_build_subtree_matrix(model))
        self._feedforward_mask = None
        if settings.motor_scale is not None and (mask := find_feedforward_inputs(model)).any():
            self._feedforward_mask = to_tensor(mask)
        if settings.damping_scale is not None:
            self._servo_dampings = to_tensor(compute_servo_dampings(model))
        if settings.action_delay is not None:
            self._history_indices = to_tensor(find_history_controls(model)).long()
        # This allocates each world's fields, which a graph cannot do.
        self.apply_parameters(torch.ones_like(physics.qpos[:, 0], dtype=torch.bool))

    def resample_model(self, world_mask: Tensor) -> None:
        """Sample and apply new parameters for the worlds in `world_mask`."""
        for name, values in self.parameters.items():
            low, high = getattr(self._settings, name)
            assign_masked(values, world_mask, self._sample_uniform(low, high, values.shape[1]))
        self.apply_parameters(world_mask)

    def apply_parameters(self, world_mask: Tensor) -> None:
        """Write `parameters` to the models of the worlds in `world_mask`."""
        parameters, nominal, fields = self.parameters, self._nominal, dict[str, Tensor]()
        if "damping_scale" in parameters:
            changes = (parameters["damping_scale"][..., None] - 1) * self._servo_dampings
            fields["actuator_biasprm"] = nominal["actuator_biasprm"] - changes
        for name, exponents_by_field in self._exponents.items():
            for field, exponents in exponents_by_field.items():
                factors = parameters[name][..., *[None] * (exponents.ndim - 1)]
                fields[field] = fields.get(field, nominal[field]) * factors**exponents
        if "payload" in parameters:
            masses = fields.get("body_mass", nominal["body_mass"])
            fields["body_mass"] = masses + parameters["payload"] * self._payload_mask
        if "body_mass" in fields:
            fields["body_subtreemass"] = fields["body_mass"] @ self._subtree_matrix
        if "action_delay" in parameters:
            # A buffer read holds the earlier sample, so half a step less is safe from rounding.
            timestep = self._physics.model.opt.timestep
            delays = ((parameters["action_delay"] / timestep).round() - 0.5).clamp(min=0) * timestep
            fields["actuator_delay"] = delays.expand(-1, len(nominal["actuator_biasprm"]))
        self._physics.set_model_fields(world_mask, fields)

    def update_constants(self, world_mask: Tensor) -> None:
        """Adapt the solver's scaling of constraints to the masses of the worlds in `world_mask`."""
        if self.parameters.keys() & {"mass_scale", "payload"}:
            self._physics.set_constants(world_mask)

    def adapt_controls(self) -> None:
        """Apply the settings that act on `ctrl`. Call it once after each action."""
        ctrl = self._physics.ctrl
        if self._feedforward_mask is not None:  # controls that no gain multiplies
            ctrl.mul_(self.parameters["motor_scale"] ** self._feedforward_mask)
        if "action_delay" in self.parameters:  # an episode's first action has no predecessor
            state, (history_indices, ctrl_indices) = self._physics.state, self._history_indices
            filled = state["history"].index_copy(1, history_indices, ctrl[:, ctrl_indices])
            assign_masked(state["history"], state["time"] == 0, filled)

    def apply_random_push(self) -> None:
        """Set the push force of the next step; it is nonzero with probability `1 / push_steps`."""
        if max_force := self._settings.push_impulse / self._physics.control_dt:
            trigger, force_fraction, angle_fraction = self._sample_uniform(0, 1, 3).T
            force = max_force * force_fraction * (trigger < 1 / self._settings.push_steps)
            angle = 2 * torch.pi * angle_fraction
            self._push_force.copy_(force[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1))

    def _sample_uniform(self, low: float, high: float, size: int) -> Tensor:
        values = self._physics.qpos.new_empty(self._physics.world_count, size)
        return fill_random(values, Tensor.uniform_, self._generator, low, high)


def _get_exponents(setting_name: str, model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Return the exponent of a setting's factor for each element of the fields that it scales."""
    match setting_name:
        case "motor_scale":
            return compute_motor_exponents(model)
        case "stiffness_scale":
            return compute_stiffness_exponents(model)
        case "mass_scale":
            fields = ("body_mass", "body_inertia")
        case "friction_scale":
            fields = ("geom_friction", "pair_friction")
        case _:
            fields = ()
    return {name: np.ones_like(each) for name in fields if (each := getattr(model, name)).size}


def _build_subtree_matrix(model: mujoco.MjModel) -> np.ndarray:
    """Return a 0/1 matrix `[body, body]` of whether the first is in the subtree of the second."""
    matrix = np.eye(model.nbody)
    for body_id in range(1, model.nbody):
        matrix[body_id] += matrix[model.body_parentid[body_id]]
    return matrix
