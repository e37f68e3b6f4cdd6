"""TorchRL's loss contract, kept once for every loss. TorchRL's private methods are used only here."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, ClassVar, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase, dispatch
from torch import Tensor, nn
from torchrl.objectives import LossModule
from torchrl.objectives.value import ValueEstimatorBase

from offpath._settings import RULES, Rule, checked, one_of
from offpath._torchrl import get_value_estimator_entry
from offpath.data.entries import entry, per_step, under_next
from offpath.data.guard import Guard, can_read_back

Terms = dict[str, Tensor]


class Loss(LossModule):
    """A subclass registers its networks and settings, calls `make_value_estimator` and defines `_terms`."""

    # The value estimators that the loss can use.
    _estimators: ClassVar[tuple[Enum, ...]]
    # Settings that the loss holds and `_bind` hands on.
    _estimator_settings: ClassVar[tuple[str, ...]] = ()
    _value_estimator: ValueEstimatorBase
    _rules: ClassVar[dict[str, Rule]] = RULES

    def __init__(self, network: nn.Module, reduction: str, use_prioritized_weights: str | bool) -> None:
        super().__init__()
        self.reduction = one_of("reduction", reduction, "none", "mean", "sum")
        self.use_prioritized_weights = one_of(
            "use_prioritized_weights", use_prioritized_weights, "auto", True, False
        )
        self._network_names: list[str] = []
        # Carries the dtype and device in which the settings are kept.
        weight = next(network.parameters(), torch.zeros(()))
        self.register_buffer("_zero", weight.new_zeros(()), persistent=False)

    def policy(self) -> TensorDictModuleBase:
        """A module that writes actions from the live parameters, for a collector or a rollout."""
        return self.actor_network

    @dispatch(auto_batch_size=False)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """The loss terms, then detached metrics. Writes each step's priority to `tensordict`."""
        terms = self._terms(self._as_batch(tensordict))
        tensordict.set(self.tensor_keys.priority, terms.pop("td_error"))
        out = TensorDict(terms)
        params = [f"{prefix}{name}_params" for name in self._network_names for prefix in ("", "target_")]
        self._clear_weakrefs(tensordict, out, *[name for name in params if name in self._modules])
        return out

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> Self:
        """Replace the estimator, given as an enum member, an alias, a class or an instance.

        What `hyperparams` leave out, `gamma` included, stays as it is.
        """
        supported = tuple(get_value_estimator_entry(key).cls for key in self._estimators)
        if isinstance(value_type, ValueEstimatorBase | type):
            chosen = value_type
        else:
            chosen = get_value_estimator_entry(value_type or self.default_value_estimator).cls
        kind: Any = chosen if isinstance(chosen, type) else type(chosen)
        if not issubclass(kind, supported):
            names = " or ".join(each.__name__ for each in supported)
            raise NotImplementedError(f"{type(self).__name__} needs a {names}, got {kind.__name__}")
        if isinstance(chosen, type):
            current = 0.99 if self._value_estimator is None else self.gamma.item()
            gamma = float(checked("gamma", hyperparams.pop("gamma", current)))
            estimator = kind.for_loss(self, gamma=gamma, **hyperparams)
            estimator.gamma = self._zero.new_tensor(gamma)
        elif hyperparams:
            raise TypeError(f"an estimator instance takes no further settings, got {sorted(hyperparams)}")
        else:
            estimator = chosen
            estimator.gamma = estimator.gamma.to(self._zero)
        for name in getattr(estimator, "given_settings", ()):
            setattr(self, name, getattr(estimator, name))
        self._value_estimator = estimator
        self.value_type = next(
            key for key, each in zip(self._estimators, supported, strict=True) if issubclass(kind, each)
        )
        self._forward_value_estimator_keys()
        return self

    @property
    def gamma(self) -> Tensor:
        """The estimator's discount. Assigning to it changes the estimator."""
        return self.value_estimator.gamma

    def set_keys(self, **kwargs: NestedKey | None) -> None:
        super().set_keys(**{name: None if key is None else unravel_key(key) for name, key in kwargs.items()})

    def train(self, mode: bool = True) -> Self:
        for network in (*self._networks(), self.actor_network):
            network.train(mode)
        return super().train(mode)

    def reset_parameters_recursive(self) -> None:
        for name in self._network_names:
            self._reset_network(name)
        for name in self._network_names:
            if (target := self._modules.get(f"target_{name}_params")) is not None:
                target.data.update_(getattr(self, f"{name}_params").data)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._rules and value is not None:
            value = checked(name, value, self._rules[name])
        if name == "gamma":
            self.gamma.fill_(value)
        elif name in self._all_schedulable_buffers and name in self._buffers:
            self._buffers[name].fill_(value)
        else:
            super().__setattr__(name, value)
            if name in self._estimator_settings and self._value_estimator is not None:
                self._bind()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A deep copy clones the networks and their parameter sets apart, which would strand the policy.
        for name in self._network_names:
            if getattr(self, f"{name}_params").ndim == 0:
                setattr(self, f"{name}_params", TensorDict.from_module(getattr(self, name), as_module=True))
        self._bind()

    def _terms(self, batch: TensorDictBase) -> Terms:
        """The entries of `out_keys`, and the priorities as "td_error"."""
        raise NotImplementedError

    def _bind(self) -> None:
        """Hand the loss's settings to the parts that use them, again after a copy or a change of device."""
        estimator = self.value_estimator
        for name in self._estimator_settings:
            if hasattr(estimator, name):
                setattr(estimator, name, getattr(self, name))

    def _add_network(
        self, network: Any, name: str, *, target: bool = False, copies: int | None = None
    ) -> None:
        for each in network if isinstance(network, list) else [network]:
            if not isinstance(each, TensorDictModuleBase):
                raise TypeError(f"{name} must be a TensorDictModule, got {type(each).__name__}")
        self.convert_to_functional(network, name, expand_dim=copies, create_target_params=target)
        self._network_names.append(name)

    def _add_coefficient(self, name: str, value: float) -> None:
        number = float(checked(name, value, self._rules[name]))
        self.register_coeff_buffer(name, number, device=self._zero.device, dtype=self._zero.dtype)

    def _networks(self) -> Iterator[nn.Module]:
        return (getattr(self, name) for name in self._network_names)

    def _reset_network(self, name: str) -> None:
        getattr(self, name).reset_parameters_recursive()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn)
        # TorchRL moves what a state dict holds; a network may have further buffers.
        for network in (*self._networks(), self.actor_network):
            for module in network.modules():
                for name in module._non_persistent_buffers_set:
                    if (buffer := module._buffers[name]) is not None:
                        module._buffers[name] = fn(buffer)
        self._bind()
        return self

    def _forward_value_estimator_keys(self, **kwargs: Any) -> None:
        self._bind()
        estimator = self.value_estimator
        keys = {
            name: key for name, key in self._estimator_keys().items() if hasattr(estimator.tensor_keys, name)
        }
        # A network with another value key is legal until the loss is called: set_keys comes after __init__.
        if "value" in keys and keys["value"] not in getattr(
            estimator.value_network, "out_keys", [keys["value"]]
        ):
            del keys["value"]
        estimator.set_keys(**keys)

    def _estimator_keys(self) -> dict[str, NestedKey]:
        return dict(vars(self.tensor_keys))

    def _as_batch(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Keyword calls come without a batch size, which the reward's shape gives."""
        if tensordict.ndim > 0:
            return tensordict
        key = under_next(self.tensor_keys.reward)
        reward = entry(tensordict, key)
        if reward.ndim < 2 or reward.shape[-1] != 1:
            raise ValueError(
                f"{key!r} has shape {tuple(reward.shape)}, expected a batch's shape followed by 1"
            )
        batch = tensordict.copy()
        batch.batch_size = reward.shape[:-1]
        return batch

    def _weights(self, batch: TensorDictBase, counted: Tensor | None) -> Tensor | None:
        if self._maybe_get_priority_weight(batch) is None:
            return None
        key = self.tensor_keys.priority_weight
        weights = per_step(batch, key).to(self._zero.dtype)
        if can_read_back(weights):
            Guard(counted).weights(key, weights)
        return masked(weights, counted)

    def _weight_keys(self) -> list[NestedKey]:
        return [self.tensor_keys.priority_weight] if self.use_prioritized_weights else []

    def _reduced(self, values: Tensor, counted: Tensor | None, weights: Tensor | None) -> Tensor:
        """A loss term under `reduction`. Rows that are not counted give 0, whatever they hold."""
        if self.reduction == "mean" and weights is not None:
            # TorchRL would divide by 0 if no row has any weight.
            total = weights.sum()
            return (masked(values, counted) * weights).sum() / torch.where(total == 0, 1, total)
        if self.reduction == "none":
            return self._reduce_loss(masked(values, counted), weights=weights)
        return self._reduce_loss(values, mask=counted, weights=weights)

    def _metric(self, values: Tensor, counted: Tensor | None) -> Tensor:
        return self._reduce_loss(values.detach(), mask=counted, reduction="mean")


def masked(values: Tensor, counted: Tensor | None) -> Tensor:
    return values if counted is None else torch.where(counted, values, 0)
