"""The trained policy that `init_from` names, from which a new run starts."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from safe_mujoco.catalog import find_pretrained_policy
from safe_mujoco.config.task_file import Config, TaskName, read_task
from safe_mujoco.config.train_settings import TrainSettings
from safe_mujoco.errors import InputError
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.policies.numpy_mlp import NumpyMLP
from safe_mujoco.policies.torch_network import TorchNetwork
from safe_mujoco.training.run import load, read_policy
from safe_mujoco.training.run_directory import INITIAL_POLICY_FILE, RUN_FILE, read_config
from safe_mujoco.training.trust import check_trusted
from safe_mujoco.utils.user_code import get_code_name

INTERFACE_OPTIONS = ("observations", "action_scale")


def load_initial_policy(
    task: TaskName, overrides: Mapping[str, Any], config: Config, trust_code: bool
) -> ActorPolicy | None:
    """Return the policy that `init_from` names in `config`, or None if it is not set.

    Args:
        task: The argument of `load_config`. A path in a task file is relative to that file.
        overrides: The other argument of `load_config`.
        config: The result of `load_config`.
        trust_code: Whether to import the network that the source run names.
    """
    settings = config.train
    if settings.init_from is None:
        return None
    path, train = Path(settings.init_from), overrides.get("train", {})
    is_override = "init_from" in {*train, *train.get(config.algorithm.name, ())}
    if not is_override and find_pretrained_policy(settings.init_from) is None:
        path = read_task(task)[2] / path
    try:
        network = None
        if (path / RUN_FILE).is_file():
            source = read_config(path, {})
            _check_setting(settings, "network", source.train.network)
            network = settings.network or source.train.network
            if network is not None and settings.network is None and not trust_code:
                check_trusted(source)
        source_run = load(path, network=network)
        _check_interface(config, source_run.config)
        policy = source_run.policy
        assert isinstance(policy, ActorPolicy)
        for name, value in _get_architecture(policy).items():
            _check_setting(settings, name, value)
    except InputError as error:
        raise InputError(f"init_from = {settings.init_from!r}: {error}") from None
    return policy


def apply_architecture(config: Config, policy: ActorPolicy | None) -> Config:
    """Return `config` with the actor architecture of `policy`, or unchanged if that is None."""
    if policy is None:
        return config
    return replace(config, train=config.train.model_copy(update=_get_architecture(policy)))


def read_stored_initial_policy(run_directory: Path, settings: TrainSettings) -> ActorPolicy | None:
    """Return the run's own copy of its initial policy, or None if `init_from` is not set."""
    if settings.init_from is None:
        return None
    if not (path := run_directory / INITIAL_POLICY_FILE).is_file():
        raise InputError(f"{path} is missing, so the run cannot start; restore it, or train again")
    return read_policy(path, settings)


def _get_architecture(policy: ActorPolicy) -> dict[str, Any]:
    """Return the values of `ARCHITECTURE_OPTIONS` that `policy` was trained with."""
    if isinstance(network := policy.network, TorchNetwork):
        network_class, hidden_sizes = network.network_class, network.hidden_sizes
    else:
        assert isinstance(network, NumpyMLP)
        network_class, hidden_sizes = None, [layer.shape[1] for layer in network.layers[:-1]]
    return {
        "network": network_class,
        "hidden": tuple(hidden_sizes),
        "observation_history": len(policy.mean) // policy.spaces.observation_size,
    }


def _check_setting(settings: TrainSettings, name: str, source_value: Any) -> None:
    """Raise `InputError` if the option `name` was given, and differs from `source_value`."""
    given, expected = map(_format_setting, (getattr(settings, name), source_value))
    if name in settings.model_fields_set and given != expected:
        raise InputError(
            f"its policy has {name} = {expected}, but this run has {name} = {given};"
            f" omit `{name}`, or give the same value"
        )


def _check_interface(config: Config, source: Config) -> None:
    """Raise `InputError` if both tasks have a setting of `INTERFACE_OPTIONS`, and they differ."""
    for name in INTERFACE_OPTIONS:
        given, expected = (getattr(each.env_factory.task, name, None) for each in (config, source))
        if given and expected and given != expected:
            raise InputError(
                f"its policy was trained with other `{name}`; in [task], set"
                f" {name} = {json.dumps(expected)}"
            )


def _format_setting(value: Any) -> str:
    if callable(value):
        return repr(get_code_name(value))
    return str(list(value) if isinstance(value, tuple) else value)
