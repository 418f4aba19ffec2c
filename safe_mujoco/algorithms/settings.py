"""The `[train]` options that belong to an algorithm. No torch."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, override

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from safe_mujoco.errors import make_unknown_name_error
from safe_mujoco.utils.options import Options

OTHER_COSTS = "*"
"""In a table of values by cost name, the key of the value for all costs that are not named."""

DEFAULT_AIM = 0.85
MULTIPLIER_SETTLING_UPDATES = 300  # at the default `price_rate`
MAX_RATE_MULTIPLIER = 5

Fraction = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(gt=0, le=10_000)]
_Fractions = Annotated[
    Mapping[str, Fraction], AfterValidator(lambda table: {OTHER_COSTS: DEFAULT_AIM, **table})
]


class AlgorithmSettings(Options):
    """The options of one algorithm."""

    train_defaults: ClassVar[Mapping[str, Any]] = {}
    """Of a built-in algorithm: its defaults for the options that all algorithms share."""

    def find_unused_options(self) -> dict[str, str]:
        """Return the options that have no effect, each with the setting that disables it."""
        return {}

    def scale_to_run(self, update_count: int) -> Self:
        """Return a copy with the defaults that suit a run of `update_count` updates."""
        return self


class ConstrainedSettings(AlgorithmSettings):
    """The options of every algorithm that trains against the budgets."""

    aim: Fraction | _Fractions = DEFAULT_AIM
    """Cost target as a fraction of each budget, or of those named, as in {collision = 0.3}."""
    ease: Annotated[float, Field(ge=0, lt=1)] = 0.6
    """Fraction of training over which a cost target is annealed from the initial policy's cost."""

    def get_target_fractions(self, cost_names: Collection[str]) -> dict[str, float]:
        """Return `aim` for each of `cost_names`."""
        table = self.aim if isinstance(self.aim, Mapping) else {OTHER_COSTS: self.aim}
        for name in table.keys() - {OTHER_COSTS, *cost_names}:
            raise make_unknown_name_error("cost in aim", name, cost_names)
        return {name: table.get(name, table[OTHER_COSTS]) for name in cost_names}


class PPOSettings(AlgorithmSettings):
    """The options of PPO."""

    kl: PositiveFloat = 0.03
    """Initial KL divergence of one update: the target of PPO and RCPO, and CPO's trust region."""
    learning_rate: PositiveFloat = 1e-3
    """PPO and RCPO: initial learning rate of the actor."""
    adaptive_learning_rate: bool = True
    """PPO and RCPO: adapt the learning rate to the target `kl`; with false, keep it constant."""
    clip_range: PositiveFloat = 0.2
    """PPO and RCPO: the probability ratio is clipped to 1 plus or minus this."""

    @override
    def find_unused_options(self) -> dict[str, str]:
        return {} if self.adaptive_learning_rate else {"kl": "adaptive_learning_rate = false"}


class RCPOSettings(PPOSettings, ConstrainedSettings):
    """The options of RCPO."""

    price_rule: Literal["scaled", "plain"] = "scaled"
    """RCPO: update rule of the Lagrange multipliers: scaled (PI control), or plain (the paper)."""
    price_rate: PositiveFloat = 0.02
    """RCPO: learning rate of the Lagrange multipliers."""
    fixed_price: NonNegativeFloat | Mapping[str, NonNegativeFloat] | None = None
    """RCPO: a constant Lagrange multiplier, or one for each cost named, as in {energy = 0.1}."""

    @override
    def find_unused_options(self) -> dict[str, str]:
        unused = ("aim", "ease") if self.price_rule == "plain" else ()
        return super().find_unused_options() | dict.fromkeys(unused, 'price_rule = "plain"')

    @override
    def scale_to_run(self, update_count: int) -> Self:
        if "price_rate" in self.model_fields_set or self.price_rule == "plain":
            return self
        rate_multiplier = max(MULTIPLIER_SETTLING_UPDATES / update_count, 1)
        price_rate = min(rate_multiplier, MAX_RATE_MULTIPLIER) * self.price_rate
        return self.model_copy(update={"price_rate": price_rate})


class CPOSettings(ConstrainedSettings):
    """The options of CPO, which takes one step per update and uses about half of its `kl`."""

    train_defaults: ClassVar = {"updates": 500}

    kl: PositiveFloat = 0.06
    """Initial KL divergence of one update: the target of PPO and RCPO, and CPO's trust region."""
    fisher_stride: Count = 5
    """CPO: the Fisher matrix is estimated on one sample in this many."""
    cg_iterations: Count = 10
    """CPO: conjugate-gradient iterations for each natural gradient."""


BUILT_IN_SETTINGS: dict[str, type[AlgorithmSettings]] = {
    "rcpo": RCPOSettings,
    "cpo": CPOSettings,
    "ppo": PPOSettings,
}
"""By the name of the algorithm, which is also that of its module."""
