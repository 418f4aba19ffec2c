"""gym-hil's envs create an OpenGL context when they are constructed."""

from waiting import run_python

PROGRAM = """
import safe_mujoco as sm

costs = {"energy": sm.Energy(budget=500)}
run = sm.train("gym_hil:gym_hil/PandaPickCubeBase-v0", costs=costs, worlds=2, updates=3, episodes=2)
print(len(run.read_metrics()), run.report.costs["energy"].mean > 0)
"""


def test_train_supports_env_with_opengl_context():
    assert run_python("-c", PROGRAM, MUJOCO_GL="egl").stdout.endswith("3 True\n")
