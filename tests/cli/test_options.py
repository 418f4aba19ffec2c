import shlex

import pytest
from cyclopts import App
from waiting import run_python

from safe_mujoco.cli import main
from safe_mujoco.cli.options import make_settings_flags, merge_overrides
from safe_mujoco.cli.parser import COMMANDS, parse_command
from safe_mujoco.utils.options import Options


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--json", {}),
        ("--hidden [64,64]", {"train": {"hidden": [64, 64]}}),
        ("--aim '{energy=0.5}'", {"train": {"aim": {"energy": 0.5}}}),
        ("--agent my_module:MyAlgorithm", {"train": {"agent": "my_module:MyAlgorithm"}}),
        ("--seed 1 --seed=2 --train.my_option 3", {"train": {"seed": 2, "my_option": 3}}),
        ("--task.forward '[0, 1.5]'", {"task": {"forward": [0, 1.5]}}),
        ("--task.options.noise false", {"task": {"options": {"noise": False}}}),
        ("--costs.left-arm.budget=-1e3", {"costs": {"left-arm": {"budget": -1000}}}),
        ("--min-success-rate 0", {"eval": {"min_success_rate": 0}}),
    ],
)
def test_overrides_contain_only_given_flags_as_toml_values(flags, expected):
    arguments = parse_command(["train", *shlex.split(flags), "my-task"])[1].arguments
    overrides = merge_overrides(
        arguments["path_flags"], train=arguments["train_flags"], eval=arguments["eval_flags"]
    )
    assert (arguments["task"], overrides) == ("my-task", expected)


@pytest.mark.parametrize(("text", "expected"), [("true", True), ("false", False)])
def test_settings_flags_merge_inherited_fields_and_parse_booleans(text, expected):
    class SharedSettings(Options):
        normalize: bool = True

    class AlgorithmSettings(SharedSettings):
        clip_range: float = 0.2

    flags_type = make_settings_flags("Settings", (SharedSettings, AlgorithmSettings))

    def get_flags(*, flags: flags_type = None):
        return flags

    app = App(default_command=get_flags, result_action="return_value")
    flags = app(["--normalize", text, "--clip-range", "0.1"])
    assert flags == {"normalize": expected, "clip_range": 0.1}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_prints_command_usage(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"safe-mujoco {command}" in capsys.readouterr().out


def test_help_sets_openmp_wait_policy_and_imports_no_heavy_library():
    program = """
import os, sys
os.environ.pop("OMP_WAIT_POLICY", None)
from safe_mujoco.cli import main
main(["train", "--help"])
assert os.environ["OMP_WAIT_POLICY"] == "PASSIVE"
assert not sys.modules.keys() & {"torch", "matplotlib"}
"""
    assert "--price-rate" in run_python("-c", program).stdout
