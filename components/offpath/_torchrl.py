"""The names that TorchRL keeps private or does not re-export. No other module imports them from there."""

from torchrl.objectives.utils import _vmap_func as vmap_over_params
from torchrl.objectives.utils import get_value_estimator_entry, register_value_estimator

__all__ = ["get_value_estimator_entry", "register_value_estimator", "vmap_over_params"]
