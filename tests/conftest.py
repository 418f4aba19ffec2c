import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command line does
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import functools

import pytest
from scenes import BatchedSimulation, MonitoredSimulation

import safe_mujoco as sm


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    """Change to `tmp_path`, since default run directories and MuJoCo's log go there."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["monitor", "cpu", "warp-cpu"])
def simulate(request):
    """Return the constructor of each of the three simulations that measure costs."""
    if request.param == "monitor":
        return MonitoredSimulation
    return functools.partial(BatchedSimulation, device=request.param)


@pytest.fixture(scope="session")
def short_task(tmp_path_factory):
    """Return a copy of the quadruped's task file, with one-second episodes and a few worlds."""
    from safe_mujoco.catalog import list_built_in_tasks

    built_in_path = list_built_in_tasks()["quadruped-walk"]
    directory = tmp_path_factory.mktemp("my tasks")
    (directory / "robot.xml").write_bytes(
        (built_in_path.parent / "../assets/quadruped.xml").read_bytes()
    )
    text = built_in_path.read_text().split("[train]")[0]
    text = text.replace('"../assets/quadruped.xml"', '"robot.xml"\nepisode_steps = 50')
    text = text.replace("budget = 15 ", "budget = 99 ")  # above what an episode can cost
    path = directory / "short.toml"
    text += "[eval]\nmin_success_rate = 0\n"
    path.write_text(
        text
        + "[train]\nworlds = 16\nupdates = 3\ncritic_warmup = 0\nepisodes = 8\ndevice = 'cpu'\n"
    )
    return path


@pytest.fixture(scope="session")
def short_run(short_task, tmp_path_factory):
    return sm.train(short_task, out=tmp_path_factory.mktemp("run"))
