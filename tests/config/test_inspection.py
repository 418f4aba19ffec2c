import tomllib
from pathlib import Path

import pytest
from scenes import build_rotor_xml

from safe_mujoco.cli import main
from safe_mujoco.config.inspection import generate_task_file
from safe_mujoco.config.task_file import load_config


@pytest.mark.parametrize("target", ["Hopper-v5", "quadruped-walk", "robot.xml"])
def test_inspect_output_trains_from_another_directory(target, short_task):
    Path("robot.xml").write_bytes((short_task.parent / "robot.xml").read_bytes())
    Path("other").mkdir()
    Path("other/task.toml").write_text(generate_task_file(target))
    costs = load_config("other/task.toml").env_factory.costs
    assert {"collision", "torque", "energy"} <= costs.keys()
    flags = "--agent ppo --worlds 2 --steps 1 --episodes 2 --task.episode_steps 5"
    assert main(["train", "other/task.toml", *flags.split()]) in (0, 3)


def test_inspect_lists_geared_torque_and_escapes_names():
    xml = build_rotor_xml(
        '<motor joint="shaft" gear="25" ctrlrange="-2 2"/>', joint='range="-90 90"'
    )
    Path("wheel.xml").write_text(xml.replace("wheel", "a&#10;[train]"))
    text = generate_task_file("wheel.xml")
    (row,) = [line.split() for line in text.splitlines() if '"shaft"' in line]
    assert row == ["#", '"shaft"', "hinge", r'"a\n[train]"', "-1.57", "to", "1.57", "50"]
    assert tomllib.loads(text).keys() == {"format", "task", "costs"}
    assert "Omitted: \"cost 'collision'" in text


def test_inspect_error_names_malformed_xml_file(capsys):
    Path("malformed.xml").write_text("<mujoco><worldbody></mujoco>")
    assert main(["inspect", "malformed.xml"]) == 2
    assert "malformed.xml" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ROBOT.XML", "robot.mjcf"])
def test_model_suffix_is_case_insensitive_and_includes_resolve(name):
    Path("models").mkdir()
    Path("models/wheel.xml").write_text(build_rotor_xml())
    Path("models", name).write_text('<mujoco><include file="wheel.xml"/></mujoco>')
    assert '"shaft"' in generate_task_file(f"models/{name}")


@pytest.mark.parametrize("code_point", [1, 13, 27, 34, 92, 127, 133, 0x2028, 0x1F916])
def test_control_characters_in_names_give_valid_toml(code_point):
    Path("wheel.xml").write_text(build_rotor_xml("").replace("shaft", f"a&#{code_point};b"))
    assert tomllib.loads(generate_task_file("wheel.xml"))["task"]["kind"] == "reach"


@pytest.mark.parametrize("agent", ["rcpo", "cpo"])
def test_inspect_keeps_train_and_eval_tables(agent, short_task):
    for target in ("quadruped-walk", str(short_task)):
        Path("task.toml").write_text(generate_task_file(target))
        overrides = {"train": {"agent": agent}}
        actual, expected = load_config("task.toml", overrides), load_config(target, overrides)
        assert (actual.train, actual.eval) == (expected.train, expected.eval)


def test_inspect_quotes_cost_names():
    Path("source.toml").write_text(
        """task = {kind = "gymnasium", id = "Hopper-v5"}
        costs."left.arm \\"energy\\"" = {kind = "energy"}"""
    )
    assert tomllib.loads(generate_task_file("source.toml"))["costs"].keys() == {'left.arm "energy"'}
