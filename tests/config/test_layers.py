"""Settings resolve from defaults, then the task file, then overrides."""

from pathlib import Path

import pytest

import safe_mujoco as sm
from safe_mujoco.cli import main
from safe_mujoco.config.task_file import load_config
from safe_mujoco.config.train_settings import TrainSettings


def write_task_file(tables):
    Path("task.toml").write_text(f'[task]\nkind = "gymnasium"\nid = "Hopper-v5"\n{tables}')
    return "task.toml"


def get_aims(task, **train):
    config = load_config(task, {"train": train})
    return config.algorithm.settings.get_target_fractions(config.env_factory.costs)


def test_aim_flag_merges_with_task_file_table():
    flags = ["--aim", "{collision=0.5}", "--ease=0", "--updates=1", "--worlds=2", "--episodes=1"]
    main(["train", "quadruped-walk", *flags, "--task.episode_steps=5", "--out=run"])
    aims = sm.load("run").read_metrics()[0]["aims"]
    assert aims == pytest.approx({"collision": 0.5 * 15, "torque": 0.85 * 25, "energy": 0.9 * 500})


def test_aim_table_keeps_earlier_number_for_other_costs():
    assert set(get_aims("arm-lift").values()) == {0.65}
    aims = get_aims("arm-lift", aim={"energy": 0.5})
    assert aims.pop("energy") == 0.5 and set(aims.values()) == {0.65}


def test_aim_number_replaces_earlier_table():
    assert set(get_aims("quadruped-walk", aim=0.4).values()) == {0.4}


def test_nested_task_and_cost_tables_merge():
    tables = 'options = {a = 1, b = true}\n[costs.t]\nkind = "joint_torque"\nlimit = {x = 1, y = 2}'
    overrides = {"task": {"options": {"b": False}}, "costs": {"t": {"limit": {"y": 3}}}}
    factory = load_config(write_task_file(tables), overrides).env_factory
    assert factory.task.options == {"a": 1, "b": False}
    assert factory.costs["t"].limit == {"x": 1, "y": 3}


def test_agent_table_overrides_shared_table_and_flags_override_both():
    path = write_task_file("[train]\nkl = 0.5\nsteps = 9\n[train.cpo]\nkl = 0.25\nupdates = 7\n")
    overrides = ({}, {"agent": "cpo"}, {"agent": "cpo", "kl": 1})
    configs = [load_config(path, {"train": each}) for each in overrides]
    actual = [(config.algorithm.settings.kl, config.train.steps) for config in configs]
    assert actual == [(0.5, 9), (0.25, None), (1, None)]
    with pytest.raises(sm.InputError, match=r"\[train.cpo\] unknown option 'kll'"):
        load_config(path, {"train": {"cpo": {"kll": 1}}})


@pytest.mark.parametrize(
    ("agent", "option", "value"),
    [
        ("cpo", "price_rate", 1),
        ("cpo", "learning_rate", 0.1),
        ("cpo", "clip_range", 0.1),
        ("rcpo", "cg_iterations", 3),
        ("ppo", "aim", 0.5),
        ("ppo", "fixed_price", 1),
    ],
)
def test_ignored_option_is_refused_except_in_shared_table(agent, option, value, capsys):
    message = f"`{option}` requires agent = "
    assert (
        main(["train", "quadruped-walk", "--agent", agent, f"--{option.replace('_', '-')}={value}"])
        == 2
    )
    assert message in capsys.readouterr().err
    with pytest.raises(sm.InputError, match=message):
        sm.train("quadruped-walk", agent=agent, **{option: value})
    with pytest.raises(sm.InputError, match=rf"\[train.{agent}\] {message}"):
        load_config(write_task_file(f"[train.{agent}]\n{option} = {value}"))
    config = load_config(write_task_file(f'[train]\nagent = "{agent}"\n{option} = {value}'))
    assert option not in config.dump_train_table()


def test_boolean_is_accepted_only_for_boolean_option(short_task):
    main(["train", str(short_task), "--adaptive-learning-rate", "false", "--out=run"])
    run = sm.load("run")
    assert run.config.algorithm.settings.adaptive_learning_rate is False
    assert [row["learning_rate"] for row in run.read_metrics()] == pytest.approx([1e-3] * 3)
    with pytest.raises(sm.InputError, match="cannot be true or false"):
        load_config(short_task, {"train": {"kl": True}})


@pytest.mark.parametrize(
    ("options", "is_gpu", "worlds", "updates"),
    [
        ({}, False, 512, 100),
        ({}, True, 4096, 100),
        ({"steps": 2_400_000}, True, 1000, 100),
        ({"steps": 2_400_000, "worlds": 100}, True, 100, 1000),
        ({"steps": 1}, False, 512, 1),
    ],
)
def test_worlds_and_updates_follow_device_and_steps(options, is_gpu, worlds, updates):
    settings = TrainSettings(updates=100, **options).resolve_sizes(is_gpu)
    assert (settings.worlds, settings.updates) == (worlds, updates)
    assert settings.steps == worlds * updates * 24


@pytest.mark.parametrize(
    ("options", "is_gpu", "expected_shape"),
    [
        ({}, False, (1024, 6)),
        ({"agent": "cpo"}, False, (1024, 6)),
        ({"horizon": 10}, False, (1024, 10)),
        ({"worlds": 64}, False, (64, 24)),
        ({"cpu_worlds": 64}, False, (64, 24)),
        ({}, True, (4096, 24)),
        ({"steps": 1}, True, (256, 24)),
    ],
)
def test_cpu_horizon_applies_only_with_its_cpu_worlds(options, is_gpu, expected_shape):
    settings = load_config("arm-reach", {"train": options}).train.resolve_sizes(is_gpu)
    assert (settings.worlds, settings.horizon) == expected_shape
    assert settings.resolve_sizes(not is_gpu) == settings


@pytest.mark.parametrize(
    ("setting", "option"),
    [({"price_rule": "plain"}, "aim"), ({"adaptive_learning_rate": False}, "kl")],
)
def test_override_disabled_by_another_setting_is_refused(setting, option):
    load_config("quadruped-walk", {"train": setting})
    with pytest.raises(sm.InputError, match=f"`{option}` has no effect"):
        load_config("quadruped-walk", {"train": setting | {option: 0.5}})
