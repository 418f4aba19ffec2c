"""Safety costs, constrained agents and violation videos for MuJoCo.

Names are imported on first use, so that costs and wrappers never load torch.
"""

import lazy_loader

from safe_mujoco.catalog import register_with_gymnasium

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_gymnasium()
