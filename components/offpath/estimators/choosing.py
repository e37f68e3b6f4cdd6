"""Giving a loss the estimator that `make_value_estimator` asks for."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from tensordict import NestedKey
from torch import Tensor
from torchrl.objectives import LossModule
from torchrl.objectives.value import ValueEstimatorBase

from offpath._settings import checked
from offpath._torchrl import get_value_estimator_entry


def choose_estimator(
    loss: LossModule, supported: Sequence[Enum], asked: Any, gamma: Tensor, settings: dict[str, Any]
) -> tuple[Enum, ValueEstimatorBase]:
    """The estimator and its key. `gamma` is the default discount, in the dtype and on the device wanted."""
    classes = {key: get_value_estimator_entry(key).cls for key in supported}
    if not isinstance(asked, ValueEstimatorBase | type):
        asked = get_value_estimator_entry(asked or loss.default_value_estimator).cls
    kind: Any = asked if isinstance(asked, type) else type(asked)
    key = next((key for key, each in classes.items() if issubclass(kind, each)), None)
    if key is None:
        names = " or ".join(each.__name__ for each in classes.values())
        raise NotImplementedError(f"{type(loss).__name__} needs a {names}, got {kind.__name__}")
    if isinstance(asked, type):
        discount = float(checked("gamma", settings.get("gamma", gamma)))
        estimator = kind.for_loss(loss, **settings | {"gamma": discount})
        estimator.gamma = gamma.new_tensor(discount)
        return key, estimator
    if settings:
        raise TypeError(f"an estimator instance takes no further settings, got {sorted(settings)}")
    asked.gamma = asked.gamma.to(gamma)
    return key, asked


def hand_over_keys(keys: Mapping[str, NestedKey], estimator: ValueEstimatorBase) -> None:
    """Give the estimator those of a loss's keys that it has too. To it, a critic's Q is the value."""
    own = {name: key for name, key in keys.items() if hasattr(estimator.tensor_keys, name)}
    value = own.pop("value", keys.get("state_action_value"))
    # A network with another value key is legal until the loss is called: set_keys comes after __init__.
    if value is not None and value in getattr(estimator.value_network, "out_keys", [value]):
        own["value"] = value
    estimator.set_keys(**own)
