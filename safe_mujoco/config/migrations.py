"""Migrations of `run.json` and `checkpoint.npz` from earlier formats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from safe_mujoco.config.train_settings import count_default_episodes

# The terms of `walk` and `navigate` before format 4, when they were not settings.
_FIXED_OBSERVATIONS = [
    *("command", "trunk_velocity", "up", "height"),
    *("joint_offsets", "trunk_spin", "joint_velocities", "last_action"),
]
_FIXED_LEGGED_SETTINGS = {
    "critic_observations": [],
    "rewards": {"velocity": 0.7, "turn": 0.2, "upright": 0.1, "gait": 0, "posture": 0, "fall": -20},
    "ground_height": 0,
    "observed_joints": "all",
    "velocity_scale": 0.5,
    "turn_scale": 1.0,
    "tilt_scale": 0.5,
}
_FIXED_SETTINGS_BY_KIND = {
    "walk": _FIXED_LEGGED_SETTINGS
    | {"observations": _FIXED_OBSERVATIONS, "zero_probability": 0, "command_acceleration": 1e9},
    "navigate": _FIXED_LEGGED_SETTINGS
    | {"observations": [*_FIXED_OBSERVATIONS, "obstacle_closeness"]},
}


def migrate_run_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of `run.json` in format 4, if it is in an earlier format."""
    if record["format"] not in (1, 2, 3):
        return record
    config = record["config"]
    train, costs = config["train"], config["costs"].values()
    # Format 1 stored the default number of episodes as if it had been given.
    default_count = count_default_episodes(cost.get("chance") for cost in costs)
    if record["format"] == 1 and train.get("episodes") == default_count:
        train["episodes"] = None
    # Before format 3, the costs that a table of aims left out had an aim of 0.85.
    if isinstance(train.get("aim"), Mapping):
        train["aim"] = {"*": 0.85, **train["aim"]}
    config["train"] = {"observation_history": 1, "critic_warmup": 0} | train
    config["task"] |= _FIXED_SETTINGS_BY_KIND.get(config["task"]["kind"], {})
    return record | {"format": 4}


def migrate_checkpoint(values: dict[str, Any]) -> dict[str, Any]:
    """Return the content of `checkpoint.npz` in format 3, if it is in an earlier format."""
    if values["format"] == 1:
        values = _migrate_checkpoint_keys(values)
    if values["format"] != 2:
        return values
    for episodes in values["episodes"].values():  # `...` keeps the value that a new env has
        env = episodes["env"]
        env |= {"randomization": ..., "observation_delay": ...}
        env["task"] = dict.fromkeys(("tracking", "gait_end_time"), ...) | env["task"]
        env["task"].setdefault("target_command", env["task"].get("command"))
        env["physics"]["derived"].setdefault("geom_xpos", ...)
    return values | {"format": 3}


def _migrate_checkpoint_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of format 1 in format 2."""
    trainer, best_score = values["trainer"], values["selection"]["best"]
    agent = trainer["agent"]
    if trainer["updates"] != values["updates"]:
        raise ValueError("its update counts differ")
    estimator, schedule = agent["estimator"], agent["schedule"]
    learner = {
        "networks": {
            "actor": _select_prefix(agent["actor"], "layers."),
            "action_std": agent["noise"],
            "critic": _select_prefix(agent["critic"], "standardised."),
            "return_normalizer": _migrate_normalizer(agent["critic"]),
            "normalizers": {"actor": _migrate_normalizer(agent["actor"])},
        },
        "critic_optimizer": _migrate_optimizer(agent["fitter"]["descent"]),
        "algorithm": _migrate_algorithm(agent),
        "cost_targets": {
            "final_targets": schedule["aims"],
            "initial_targets": schedule["opening_costs"],
            "recent_costs": schedule["recent_costs"],
        },
        "episode_estimator": {
            "is_initialized": estimator["costs"] is not None,
            "termination_means": estimator["terminations"],
            "costs": estimator["costs"],
        },
        "failed_rollout_count": trainer["broken_rollouts"],
    }
    return {
        "format": 2,
        "update_count": values["updates"],
        "seconds": values["seconds"],
        "learner": learner,
        "best_score": best_score,
        "policy": values["policy"],
        "episodes": {name: _migrate_episodes(each) for name, each in values["worlds"].items()},
    }


def _select_prefix(table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): table[key] for key in table if key.startswith(prefix)}


def _migrate_normalizer(module: Mapping[str, Any]) -> dict[str, Any]:
    moments = _select_prefix(module, "moments.")
    return {"mean": moments["mean"], "std": moments["std"], "batch_count": moments["batches"]}


def _migrate_optimizer(descent: Mapping[str, Any]) -> dict[str, Any]:
    parameters = {str(index): each for index, each in enumerate(descent["moments"].values())}
    return {"learning_rates": np.reshape(descent["rate"], 1), "parameters": parameters}


def _migrate_algorithm(agent: Mapping[str, Any]) -> dict[str, Any]:
    if "descent" in agent:  # RCPO or PPO
        optimizer = _migrate_optimizer(agent["descent"])
        return {"optimizer": optimizer, "multiplier_integrals": agent["prices"]["integral"]}
    return {
        "margins": agent["margins"],
        "recovery_radius": agent["reach"],
        "previous_costs": agent["last_spent"],
        "has_previous_costs": agent["last_spent"] is not None,
    }


def _migrate_episodes(worlds: Mapping[str, Any]) -> dict[str, Any]:
    agent, fitter = worlds["agent"], worlds["agent"]["fitter"]
    return {
        "env": worlds["env"],
        "generator": agent["generator"],
        "observations": {"actor": agent["observation"]},
        "episode_ages": agent["estimator"]["ages"],
        "next_weights": agent["rollout"]["signals"]["next_weight"],
        "critic_buffer": {
            "features": fitter["features"],
            "returns": fitter["returns"],
            "rollout_count": fitter["rollouts"],
        },
    }
