"""The valid range of every numeric setting, shared by the losses, estimators and modules."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from torch import Tensor

Rule = tuple[str, Callable[[Any], bool]]

COUNT: Rule = ("a whole number of at least 1", lambda x: isinstance(x, Integral) and int(x) >= 1)
WHOLE: Rule = ("a whole number of at least 0", lambda x: isinstance(x, Integral) and int(x) >= 0)
FRACTION: Rule = ("between 0 and 1", lambda x: 0 <= x <= 1)
NON_NEGATIVE: Rule = ("finite and at least 0", lambda x: 0 <= x < math.inf)
POSITIVE: Rule = ("finite and above 0", lambda x: 0 < x < math.inf)

RULES: dict[str, Rule] = {
    "gamma": FRACTION,
    "temperature": NON_NEGATIVE,
    "path_length": COUNT,
    "critic_coeff": NON_NEGATIVE,
    "prior_coeff": NON_NEGATIVE,
    "anchor_coeff": NON_NEGATIVE,
    "clip_residual": POSITIVE,
    "num_candidates": COUNT,
    "num_qvalue_nets": COUNT,
    "min_q_weight": FRACTION,
    "max_perturbation": NON_NEGATIVE,
    "latent_dim": COUNT,
    "latent_clip": ("at least 0", lambda x: x >= 0),
    "kl_coeff": NON_NEGATIVE,
    "threshold": ("at least 0 and below 1, where no action would be allowed", lambda x: 0 <= x < 1),
    "logit_penalty": NON_NEGATIVE,
}


def checked(name: str, value: Any, rule: Rule | None = None) -> Any:
    """`value` as a Python number, or a `ValueError` if the setting `name` cannot take it."""
    description, holds = rule or RULES[name]
    number = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
    if isinstance(number, bool) or not isinstance(number, Real) or not holds(number):
        raise ValueError(f"{name} must be {description}, got {value!r}")
    return number


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value
