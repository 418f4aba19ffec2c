"""Tests that Mesa and Triton, which each load their own LLVM, work in one process."""

from pathlib import Path

import pytest
from waiting import run_python

STATEMENTS = {
    "render": """
import gymnasium as gym, safe_mujoco as sm
env = sm.CostWrapper(gym.make("Hopper-v5"), {"energy": sm.Energy()})
env = sm.ViolationRecorder(env, "videos", format="png", backend="opengl")
env.reset(); env.step(env.action_space.sample()); env.close()""",
    "create_optimizer": "import torch; torch.optim.Adam([torch.zeros(1, requires_grad=True)])",
    "create_gl_context": "import mujoco; mujoco.Renderer(mujoco.MjSpec().compile(), 8, 8).close()",
    "check_no_torch": "import sys; assert 'torch' not in sys.modules",
    "block_torch": "import sys; sys.modules['torch'] = sys.modules['triton'] = None",
}


@pytest.mark.parametrize(
    "order",
    [
        "render check_no_torch create_optimizer render",
        "create_optimizer render",
        "create_gl_context render create_optimizer",
        "block_torch render",
    ],
)
def test_rendering_and_torch_work_in_any_import_order(order):
    run_python("-c", "\n".join(STATEMENTS[name] for name in order.split()), MUJOCO_GL="egl")
    assert len(list(Path("videos").glob("*.png"))) == order.count("render")
