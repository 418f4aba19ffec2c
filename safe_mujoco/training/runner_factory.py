"""Building a `Runner` and its env from a config."""

from dataclasses import replace

from safe_mujoco.config.task_file import Config
from safe_mujoco.physics.devices import Device
from safe_mujoco.policies.actor_policy import ActorPolicy
from safe_mujoco.training.memory import check_memory
from safe_mujoco.training.runner import Runner
from safe_mujoco.utils import distributed
from safe_mujoco.utils.seeds import Stream


def resolve_config(config: Config, device: Device) -> Config:
    """Return `config` with every setting that depends on `device` or on the length of the run."""
    is_gpu = device.torch_device.type == "cuda"
    train = config.train.resolve_sizes(is_gpu, distributed.get_world_size())
    return replace(config, train=train, algorithm=config.algorithm.scale_to_run(train.updates))


def build_runner(
    config: Config, device: Device, seed_offset: int = 0, initial_policy: ActorPolicy | None = None
) -> Runner:
    """Return the runner of `config` on `device`. The caller closes its `env`.

    A `seed_offset` gives other episodes, for a resumed run whose episodes were not stored.
    The actor starts as `initial_policy`, if that is given.
    """
    config = resolve_config(config, device)
    settings, factory = config.train, config.env_factory
    assert settings.worlds is not None
    check_memory(factory, settings, device)
    env_seed = Stream.TRAINING.derive_seed(settings.seed, distributed.get_rank(), seed_offset)
    env = factory.make_training_env(
        settings.worlds // distributed.get_world_size(), device, env_seed
    )
    try:
        seed = Stream.AGENT.derive_seed(settings.seed, seed_offset)
        runner = Runner(env, settings, config.algorithm, seed)
        if initial_policy is not None:
            runner.load_policy(initial_policy)
        return runner
    except BaseException:
        env.close()
        raise
