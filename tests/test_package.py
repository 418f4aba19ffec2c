"""Tests of the built wheel, outside the source checkout, and of the benchmark scripts."""

import runpy
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from waiting import run_python

ROOT = Path(__file__).parents[1]
USER_SCRIPT = """
import sys
sys.path.insert(0, "site")
import safe_mujoco as sm
assert "site" in sm.__file__
run = sm.train("arm-lift", worlds=4, updates=1, episodes=2, device="cpu")
print(sm.load("arm-lift").evaluate(2).metrics["success"], sm.write_report(run).stat().st_size > 0)
"""


def test_wheel_has_one_package_that_trains_evaluates_and_renders():
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(Path.cwd()), versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    assert [path.name for path in Path("site").iterdir() if not path.suffix] == ["safe_mujoco"]
    assert len(list(Path("site").iterdir())) == 2  # the package and its .dist-info
    assert Path("site/safe_mujoco/py.typed").is_file()
    assert run_python("-c", USER_SCRIPT).stdout == "1.0 True\n"


@pytest.mark.parametrize("name", ["gait", "render", "speed", "suite", "velocity", "wrapper"])
def test_benchmark_script_imports(name, monkeypatch):
    directory = ROOT / "benchmarks"
    monkeypatch.syspath_prepend(directory)
    assert callable(runpy.run_path(str(directory / f"{name}.py"))["main"])
