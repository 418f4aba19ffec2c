import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import mujoco
import psutil
import pytest
from scenes import XmlEnv, build_rotor_xml
from waiting import PROCESS_TIMEOUT, list_worker_processes, run_python, wait_until

import safe_mujoco as sm
from safe_mujoco.utils.workers import Workers

SHORT_RUN_SETTINGS = {"worlds": 2, "horizon": 8, "updates": 2, "episodes": 2}
COSTS = {"energy": sm.Energy(budget=99)}

pytestmark = pytest.mark.skipif(
    os.cpu_count() == 1, reason="workers require more than one CPU core"
)


class ProcessProbe:
    def get_pid(self, _):
        print("output that must not corrupt the responses")
        return os.getpid()

    def close(self):
        Path(f"closed-{os.getpid()}").touch()


class CameraEnv(XmlEnv):
    observation_space = gym.spaces.Box(0, 255, (8, 8, 3), "uint8")

    def __init__(self):
        super().__init__(build_rotor_xml())
        del self.observation_space
        self.renderer = mujoco.Renderer(self.model, 8, 8)

    def render_observation(self):
        self.renderer.update_scene(self.data)
        return self.renderer.render()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.render_observation(), {}

    def step(self, action):
        _, *other_values = super().step(action)
        return self.render_observation(), *other_values

    def close(self):
        self.renderer.close()


def test_workers_run_in_subprocesses_and_close_objects():
    with contextlib.closing(Workers([lambda: ProcessProbe()] * 3)) as workers:
        pids = workers.call_method("get_pid", [None] * 3)
    assert pids[0] == os.getpid() and len(set(pids)) == 3
    assert {path.name for path in Path().iterdir()} == {f"closed-{pid}" for pid in pids}
    assert not any(map(psutil.pid_exists, pids[1:]))


def test_unpicklable_factory_runs_in_main_process(capsys):
    lock = threading.Lock()
    with contextlib.closing(Workers([lambda: lock and ProcessProbe()] * 2)) as workers:
        assert workers.call_method("get_pid", [None] * 2) == [os.getpid()] * 2
    assert "cannot be pickled" in capsys.readouterr().err


def test_script_without_main_guard_trains_registered_env_and_lambda():
    Path("script.py").write_text(f"""
import gymnasium as gym, safe_mujoco as sm
from scenes import XmlEnv, build_rotor_xml
print("script started")
class Wheel(XmlEnv):
    def __init__(self):
        super().__init__(build_rotor_xml())
gym.register("Wheel-v0", Wheel, max_episode_steps=5)
for task in ("Wheel-v0", lambda: gym.make("Wheel-v0")):
    print(sm.train(task, costs={{"e": sm.Energy(budget=9)}}, **{SHORT_RUN_SETTINGS}).report.length)
""")
    result = run_python("script.py")
    assert result.stdout.split("\n") == ["script started", "5.0", "5.0", ""]
    assert "on one core" not in result.stderr


def test_env_with_opengl_context_trains():
    program = f"""
import gymnasium as gym, safe_mujoco as sm, runpy
camera_env = runpy.run_path({__file__!r})["CameraEnv"]
open_env = camera_env()
open_env.reset()
make_env = lambda: gym.wrappers.TimeLimit(camera_env(), 5)
print(sm.train(make_env, costs={{"e": sm.Energy(budget=9)}}, **{SHORT_RUN_SETTINGS}).report.length)
"""
    assert run_python("-c", program, MUJOCO_GL="egl").stdout == "5.0\n"


def test_worker_killed_between_updates_raises_simulation_error():
    def kill_workers(_):
        for child in list_worker_processes():
            child.kill()
            wait_until(lambda child=child: child.status() == psutil.STATUS_ZOMBIE)

    with pytest.raises(sm.SimulationError, match="died with exit status -9"):
        sm.train("Reacher-v5", costs=COSTS, callback=kill_workers, **SHORT_RUN_SETTINGS)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_to_process_group_saves_checkpoint(signal_number):
    flags = "--costs.e.kind=energy --costs.e.budget=9 --worlds=2 --updates=9999 --out=run"
    command = [sys.executable, "-m", "safe_mujoco", "train", "Reacher-v5", *flags.split()]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            wait_until(Path("run/metrics.jsonl").exists)
            os.killpg(process.pid, signal_number)
            assert process.wait(PROCESS_TIMEOUT) == 128 + signal_number
        finally:
            process.kill()
    assert sm.load("run").evaluate(2).length == 50


@pytest.mark.parametrize(
    "statement",
    [
        "settings.GRAVITY = -1.62",
        "settings.Planet.gravity = -1.62",
        "settings.Planet.get_gravity = lambda *_: -1.62",
        "gymnasium.core.Env.render = lambda _: -1.62",
    ],
)
def test_modified_module_attribute_applies_to_every_object(statement):
    Path("settings.py").write_text(
        "import gymnasium\n"
        "GRAVITY = -9.81\n"
        "class Planet:\n"
        "    gravity = -9.81\n"
        "    def get_gravity(self, _):\n"
        "        is_patched = gymnasium.Env.render.__name__ != 'render'\n"
        "        return gymnasium.Env().render() if is_patched else max(GRAVITY, self.gravity)\n"
        "    def close(self): pass\n"
    )
    script = (
        f"import gymnasium, settings; {statement}\n"
        "from safe_mujoco.utils.workers import Workers\n"
        "print(Workers([settings.Planet] * 2).call_method('get_gravity', [0, 0]))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "[-1.62, -1.62]"
    assert statement.partition(" ")[0] in result.stderr


def test_factory_failing_in_worker_runs_in_main_process():
    parent_pid = os.getpid()

    def make_probe():
        assert os.getpid() == parent_pid
        return ProcessProbe()

    with contextlib.closing(Workers([make_probe] * 2)) as workers:
        assert workers.call_method("get_pid", [None] * 2) == [parent_pid] * 2


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("dependency.SETTINGS['gear'][0] = 3", "a seeded rollout differs"),
        ("dependency.options.gear = 3", "a seeded rollout differs"),
        ("suite.LATE_GEARS['factor'] = 3", "suite.LATE_GEARS has a different value"),
    ],
)
def test_modified_data_of_installed_package_applies_to_every_episode(statement, reason):
    directory = Path("site-packages")
    directory.mkdir()
    (directory / "dependency.py").write_text(
        "import types\nSETTINGS = {'gear': [1]}\noptions = types.SimpleNamespace(gear=1)\n"
    )
    (directory / "suite.py").write_text("""
import dependency, gymnasium as gym
from scenes import XmlEnv, build_rotor_xml
LATE_GEARS = {"factor": 1}
NAMES = list({"a", "b", "c", "d", "e", "f"})
class Wheel(XmlEnv):
    def __init__(self):
        super().__init__(build_rotor_xml())
    def reset(self, **keywords):
        self.step_count = 0
        return super().reset(**keywords)
    def step(self, action):
        self.step_count += 1
        observation, _, *rest = super().step(action)
        gear = dependency.SETTINGS["gear"][0] * dependency.options.gear
        return observation, gear * (LATE_GEARS["factor"] if self.step_count > 55 else 1), *rest
def make_env():
    return gym.wrappers.TimeLimit(Wheel(), 60)
""")
    script = f"""
import sys; sys.path.insert(0, "site-packages")
import dependency, suite, safe_mujoco as sm
run = sm.train(suite.make_env, costs={{"e": sm.Energy(budget=9)}}, **{SHORT_RUN_SETTINGS})
print("unmodified", file=sys.stderr)
{statement}
print(run.report.reward, run.evaluate(2).reward)
"""
    result = run_python("-c", script)
    expected = 55 + 5 * 3 if "LATE" in statement else 60 * 3
    assert result.stdout.split() == ["60.0", f"{expected:.1f}"]
    before, _, after = result.stderr.partition("unmodified")
    assert "on one core" not in before and reason in after
