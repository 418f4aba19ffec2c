"""The `safe-mujoco inspect` subcommand."""


def inspect_model(target: str, /) -> None:
    """List a model's joints, bodies and geoms, and print a task file template.

    Args:
        target: An MJCF file, a Gymnasium id, a built-in task or a TOML task file.
    """
    from safe_mujoco.config.inspection import generate_task_file

    print(generate_task_file(target))
