from .costs import Collision as Collision
from .costs import Custom as Custom
from .costs import Energy as Energy
from .costs import JointRange as JointRange
from .costs import JointTorque as JointTorque
from .costs import JointVelocity as JointVelocity
from .costs import KeepOut as KeepOut
from .costs import Power as Power
from .costs import Readings as Readings
from .costs import Reported as Reported
from .costs import Speed as Speed
from .envs.task import Outcome as Outcome
from .envs.task import Task as Task
from .errors import InputError as InputError
from .errors import SimulationError as SimulationError
from .evaluation.audit import evaluate as evaluate
from .training.loop import train as train
from .training.run import load as load
from .wrappers.cost_wrapper import CostWrapper as CostWrapper
from .wrappers.monitor import CostMonitor as CostMonitor
from .wrappers.outward import FixedPenalty as FixedPenalty
from .wrappers.outward import SixValueStep as SixValueStep
from .wrappers.outward import VectorCosts as VectorCosts

__version__: str
