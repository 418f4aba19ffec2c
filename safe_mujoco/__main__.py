"""The entry point of `python -m safe_mujoco`."""

from safe_mujoco.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
