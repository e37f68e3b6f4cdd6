"""What `LossModule` leaves to each loss, where it is the same for all of ours. It holds no maths."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, ClassVar, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.objectives import LossModule
from torchrl.objectives.value import ValueEstimatorBase

from offpath._settings import RULES, Rule, checked, one_of
from offpath.data.entries import widened
from offpath.estimators.choosing import choose_estimator, hand_over_keys
from offpath.modules.encoders import refuse_flat_weights
from offpath.objectives.casting import cast_unsaved_buffers, compact_recurrent_weights, keeping_precision

Terms = dict[str, Tensor]


class Loss(LossModule):
    # The value estimators that the loss can use.
    _estimators: ClassVar[tuple[Enum, ...]]
    # Settings that the loss holds and `_bind` hands to its estimator.
    _estimator_settings: ClassVar[tuple[str, ...]] = ()
    _value_estimator: ValueEstimatorBase

    def __init__(self, network: nn.Module, reduction: str, use_prioritized_weights: str | bool) -> None:
        super().__init__()
        self.reduction = one_of("reduction", reduction, "none", "mean", "sum")
        self.use_prioritized_weights = one_of(
            "use_prioritized_weights", use_prioritized_weights, "auto", True, False
        )
        self._network_names: list[str] = []
        self.register_load_state_dict_pre_hook(refuse_flat_weights)
        # Carries the dtype and device of the settings. In bfloat16, a discount of 0.99 would be 0.988.
        weight = next(network.parameters(), torch.zeros(()))
        self.register_buffer("_zero", widened(weight.new_zeros(())), persistent=False)

    def policy(self) -> TensorDictModuleBase:
        """A module that writes actions from the live parameters, for a collector or a rollout."""
        return self.actor_network

    @property
    def gamma(self) -> Tensor:
        """The estimator's discount. Assigning to it changes the estimator."""
        return self.value_estimator.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self.value_estimator.gamma.fill_(value)

    def make_value_estimator(self, value_type: Any = None, **hyperparams: Any) -> Self:
        """Replace the estimator, given as an enum member, an alias, a class or an instance.

        What `hyperparams` leave out, `gamma` included, stays as it is.
        """
        gamma = self._zero + (0.99 if self._value_estimator is None else self.gamma)
        self.value_type, estimator = choose_estimator(self, self._estimators, value_type, gamma, hyperparams)
        for name in getattr(estimator, "given_settings", ()):
            setattr(self, name, getattr(estimator, name))
        self._value_estimator = estimator
        self._forward_value_estimator_keys()
        return self

    def set_keys(self, **kwargs: NestedKey | None) -> None:
        """Rename entries that the loss reads or writes. None restores a default."""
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

    def _add_network(
        self, network: Any, name: str, *, target: bool = False, copies: int | None = None
    ) -> None:
        for each in network if isinstance(network, list) else [network]:
            if not isinstance(each, TensorDictModuleBase):
                raise TypeError(f"{name} must be a TensorDictModule, got {type(each).__name__}")
        self.convert_to_functional(network, name, expand_dim=copies, create_target_params=target)
        self._network_names.append(name)

    def _add_coefficient(self, name: str, value: float) -> None:
        number = float(checked(name, value, self._rule(name)))
        self.register_coeff_buffer(name, number, device=self._zero.device, dtype=self._zero.dtype)

    def _output(self, tensordict: TensorDictBase, terms: Terms) -> TensorDictBase:
        """What `forward` returns. The priorities, "td_error" among the terms, go to the caller's batch."""
        tensordict.set(self.tensor_keys.priority, terms.pop("td_error"))
        out = TensorDict(terms)
        params = [f"{prefix}{name}_params" for name in self._network_names for prefix in ("", "target_")]
        self._clear_weakrefs(tensordict, out, *[name for name in params if name in self._modules])
        return out

    def _networks(self) -> Iterator[nn.Module]:
        return (getattr(self, name) for name in self._network_names)

    def _frozen_networks(self) -> list[TensorDictModuleBase]:
        """Those that the loss runs, and neither trains nor saves."""
        return []

    def _reset_network(self, name: str) -> None:
        getattr(self, name).reset_parameters_recursive()

    def _rule(self, name: str) -> Rule:
        return RULES[name]

    def _forward_value_estimator_keys(self, **kwargs: Any) -> None:
        self._bind()
        hand_over_keys(vars(self.tensor_keys), self.value_estimator)

    def _bind(self) -> None:
        """Hand the loss's settings and weights to its estimator and its policy.

        An assignment, a copy and a change of device each undo that, and torch has no hook for them but the
        three methods below.
        """
        for name in self._estimator_settings:
            if hasattr(self.value_estimator, name):
                setattr(self.value_estimator, name, getattr(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in RULES and value is not None:
            value = checked(name, value, self._rule(name))
        # TorchRL writes a Python float in place, so that all who share a schedulable setting see it.
        is_scheduled = name in self._all_schedulable_buffers and name in self._buffers
        super().__setattr__(name, float(value) if is_scheduled else value)
        if name in self._estimator_settings and not is_scheduled and self._value_estimator is not None:
            self._bind()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # A deep copy clones the networks and their parameter sets apart.
        for name in self._network_names:
            if getattr(self, f"{name}_params").ndim == 0:
                setattr(self, f"{name}_params", TensorDict.from_module(getattr(self, name), as_module=True))
        self._bind()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        with keeping_precision(self, self.value_estimator):
            super()._apply(fn)
        cast_unsaved_buffers([*self._networks(), self.actor_network], fn)
        compact_recurrent_weights(self._networks())
        for network in self._frozen_networks():
            network._apply(fn)
        self._bind()
        return self
