"""On seeded random models, work matches the energy balance and impulse matches momentum."""

import mujoco
import numpy as np
import pytest
from scenes import FLOOR, build_scene_xml

import safe_mujoco as sm

INTEGRATORS = ["Euler", "RK4", "implicitfast", "implicit", "discrete"]
TIMESTEP, SUBSTEP_COUNT = 0.001, 5
ACTUATORS = {
    "motor": '<motor {target} gear="{gear}"/>',
    "position": '<position {target} gear="{gear}" kp="6" kv="3"/>',
    "saturated": '<position {target} gear="{gear}" kp="20" kv="3" forcerange="-1.5 1.5"/>',
    "velocity": '<velocity {target} gear="{gear}" kv="4"/>',
    "filtered": '<general {target} gear="{gear}" dyntype="filter" dynprm="0.02" gainprm="2"/>',
    "pid": '<pid {target} gear="{gear}" input="pos vel" kp="5" kv="2"/>',
    "affine": """<general {target} gear="{gear}" gaintype="affine" gainprm="2 0 -1"
        ctrlrange="0 1"/>""",
    "dcmotor": '<dcmotor {target} gear="{gear}" motorconst="1" resistance="0.4"/>',
}
WARP_DISCRETE_ACTUATORS = ["motor", "position", "saturated", "velocity", "filtered", "pid"]


def sample_chain_xml(rng, integrator, is_warp):
    """Return a lossless chain of three links. Only its actuators and gravity do work."""
    is_restricted = is_warp and integrator == "discrete"  # Warp supports only some actuators
    gravcomp = rng.choice([0, 0.5, 1])
    bodies, actuators = "", ""
    joint_types = [rng.choice(["hinge", "slide"]), "hinge", rng.choice(["hinge", "ball"])]
    for index, joint_type in enumerate(joint_types):
        axis = " ".join(map(str, rng.normal(size=3)))
        bodies += f"""<body pos="0.2 0 0" gravcomp="{gravcomp}">
            <joint name="j{index}" type="{joint_type}" axis="{axis}" armature="0.01"/>
            <geom size="0.08" pos="0.1 0.03 0" mass="0.5" contype="0"/>
            <site name="s{index}" pos="0.1 0 0.1"/>"""
        targets = [f'joint="j{index}"', 'tendon="fixed"', 'tendon="spatial"', f'site="s{index}"']
        kind = rng.choice(WARP_DISCRETE_ACTUATORS if is_restricted else list(ACTUATORS))
        is_direct = index == 0 or is_restricted or rng.random() < 0.5
        target = targets[0] if is_direct else rng.choice(targets[1:])
        kind = "motor" if is_restricted and joint_type == "ball" else kind
        actuators += ACTUATORS[kind].format(target=target, gear=rng.uniform(0.7, 1.5))
        actuators += f'<motor joint="j{index}" gear="0.2"/>'
    tendons = """<tendon>
        <fixed name="fixed"><joint joint="j0" coef="0.5"/><joint joint="j1" coef="-1"/></fixed>
        <spatial name="spatial"><site site="s0"/><site site="s2"/></spatial></tendon>"""
    option = f'integrator="{integrator}" timestep="{TIMESTEP}"'
    return build_scene_xml(
        bodies + "</body>" * 3, f"{tendons}<actuator>{actuators}</actuator>", option
    )


def compute_mechanical_energy(model, qpos, qvel):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    mujoco.mj_forward(model, data)
    mujoco.mj_energyPos(model, data)
    mujoco.mj_energyVel(model, data)
    return data.energy.sum()


def list_seeds(simulate, seed_count):
    """Return `(is_warp, seeds)`. Warp compiles kernels for each model, so it gets only 2 seeds."""
    is_warp = "warp" in repr(simulate) or "cuda" in repr(simulate)
    return is_warp, range(100, 100 + (2 if is_warp else seed_count))


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_net_work_matches_energy_balance(simulate, integrator):
    costs = {"net": sm.Energy(braking=-1), "gross": sm.Energy()}
    is_warp, seeds = list_seeds(simulate, 15)
    for seed in seeds:
        rng = np.random.default_rng([seed, INTEGRATORS.index(integrator)])
        sim = simulate(sample_chain_xml(rng, integrator, is_warp), costs, SUBSTEP_COUNT)
        initial_energy = compute_mechanical_energy(sim.model, sim.qpos, sim.qvel)
        net_work = gross_work = 0.0
        for _ in range(20):
            sim.ctrl[:] = rng.uniform(-1, 1, sim.model.nu)
            step_costs = sim.step()
            net_work, gross_work = net_work + step_costs["net"], gross_work + step_costs["gross"]
        energy_gain = compute_mechanical_energy(sim.model, sim.qpos, sim.qvel) - initial_energy
        # Semi-implicit Euler loses g * dt / 2 of height per m/s of fall velocity.
        assert net_work == pytest.approx(energy_gain, abs=0.015 * gross_work + 0.008), seed


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_torque_matches_change_in_angular_momentum(simulate, integrator):
    """On single rotors the balance is exact, so it tests each integrator's implicit terms."""
    is_warp, _ = list_seeds(simulate, 0)
    kinds = WARP_DISCRETE_ACTUATORS if is_warp and integrator == "discrete" else ACTUATORS
    for actuator_names in (["position", "saturated", "pid"], kinds):
        rotor = """<body><joint name="{0}" actuatorfrcrange="-4 4"/>
            <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/></body>"""
        actuators = [
            ACTUATORS[kind].format(target=f'joint="{kind}"', gear=1.3) for kind in actuator_names
        ]
        xml = build_scene_xml(
            "".join(map(rotor.format, actuator_names)),
            f"<actuator>{''.join(actuators)}</actuator>",
            f'integrator="{integrator}" timestep="0.002"',
        )
        sim = simulate(xml, {"torque": sm.Custom(function=lambda readings: readings.torque)}, 4)
        rng = np.random.default_rng(100)
        for _ in range(10):
            sim.ctrl[:], initial_qvel = rng.uniform(-1, 1, sim.model.nu), np.array(sim.qvel)
            sim.step()
            impulse = 0.002 * sim.measurements["torque"].sum(axis=0)
            assert impulse == pytest.approx(0.01 * (sim.qvel - initial_qvel), abs=1e-6)


@pytest.mark.parametrize("integrator", INTEGRATORS)
def test_impulse_matches_momentum(simulate, integrator):
    for seed in list_seeds(simulate, 15)[1]:
        rng = np.random.default_rng([seed, INTEGRATORS.index(integrator)])
        mass, gravcomp = rng.uniform(0.5, 5), rng.choice([0, 0.5])
        shape = rng.choice(["sphere", "capsule", "box"])
        body = f"""<body pos="0 0 {rng.uniform(0.2, 0.3)}" gravcomp="{gravcomp}"
            euler="{rng.uniform(0, 90)} {rng.uniform(0, 90)} 0"><freejoint/>
            <geom type="{shape}" size="0.05 0.06 0.07" mass="{mass}" condim="1" priority="1"
                  solref="{rng.uniform(0.008, 0.02)} {rng.uniform(0.3, 1)}"/></body>"""
        xml = build_scene_xml(FLOOR + body, option=f'integrator="{integrator}" timestep="0.004"')
        sim = simulate(xml, {"impulse": sm.Collision(measure="impulse")}, SUBSTEP_COUNT)
        impulse = sum(sim.step()["impulse"] for _ in range(25))
        expected = mass * (sim.qvel[2] + (1 - gravcomp) * 9.81 * 0.5)
        assert impulse == pytest.approx(expected, rel=2e-3) and impulse > 0, seed
