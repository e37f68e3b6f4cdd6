"""A batch read as single transitions, as both BCQ losses read it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.objectives import LossModule

from offpath.data.entries import (
    as_batch,
    column,
    end_flags,
    entries,
    next_entries,
    require_steps,
    under_next,
    unique,
)
from offpath.data.guard import Guard, can_read_back, is_numeric
from offpath.data.masks import fill_padding, mask_keys, numeric_mask_keys, read_masks
from offpath.estimators.base import using
from offpath.modules.wiring import encode, observation_keys, state_keys
from offpath.objectives.reduction import Reduction, weight_keys


@dataclass
class Transitions:
    """A batch with its padding overwritten."""

    # Every entry that the loss reads.
    rows: TensorDictBase
    # The states before and after each step, as the encoder gives them if there is one.
    observations: TensorDictBase
    following: TensorDictBase
    reduce: Reduction
    # None where values cannot be checked.
    guard: Guard | None
    # The states after each step, as the encoder's lagged copy gives them.
    lagged: TensorDictBase | None = None


@dataclass
class TransitionReader:
    """Which entries make up the transitions of a batch, under the keys and the mask of `loss`."""

    loss: LossModule
    observed: Sequence[NestedKey]
    # The networks that come after the encoder, if there is one.
    heads: Sequence[TensorDictModuleBase]
    # These are used if the batch has them: action masks before and after each step, the others at it.
    action_masks: Sequence[NestedKey] = ()
    extra_keys: Sequence[NestedKey] = ()

    @property
    def in_keys(self) -> list[NestedKey]:
        return unique([*self._row_keys(), *mask_keys(self.loss.loss_mask_key), *weight_keys(self.loss)])

    def read(self, tensordict: TensorDictBase) -> Transitions:
        loss = self.loss
        batch = as_batch(tensordict, loss.tensor_keys.reward)
        require_steps(batch)
        _, counted = read_masks(batch, loss.loss_mask_key)
        guard = Guard(counted) if can_read_back(loss.gamma) else None
        if guard is not None:
            self._check_flags(batch, guard)
        rows = fill_padding(batch.select(*self._row_keys(), strict=False), counted)
        observed = unique(
            [*self.observed, *(key for key in self.action_masks if rows.get(key, None) is not None)]
        )
        reduce = Reduction.of(loss, batch, counted)
        before, after = entries(rows, observed), next_entries(rows, observed)
        if (encoder := loss.encoder_network) is None:
            return Transitions(rows, before, after, reduce, guard)
        kept = [*observation_keys(self.heads), *self.action_masks]
        with using(loss.encoder_network_params, encoder):
            before = encode(encoder, before, kept)
            with torch.no_grad():
                following = encode(encoder, after, kept)
        with torch.no_grad(), using(loss.target_encoder_network_params, encoder):
            return Transitions(rows, before, following, reduce, guard, encode(encoder, after, kept))

    def _row_keys(self) -> list[NestedKey]:
        keys, observed, masks = self.loss.tensor_keys, self.observed, self.action_masks
        outcome = map(under_next, (*observed, keys.reward, keys.done, keys.terminated, *masks))
        return [*observed, keys.action, *outcome, *masks, "steps_to_next_obs", *self.extra_keys]

    def _check_flags(self, batch: TensorDictBase, guard: Guard) -> None:
        keys = self.loss.tensor_keys
        ends = map(under_next, (keys.done, keys.terminated))
        guard.flags(batch, [*ends, *numeric_mask_keys(self.loss.loss_mask_key), *self.action_masks])
        for after in map(under_next, self.action_masks):
            if is_numeric(batch.get(after, None)):
                # Nothing after a terminal step is used.
                goes_on = ~end_flags(batch, keys.done, keys.terminated)[1]
                Guard(goes_on if guard.rows is None else goes_on & guard.rows).flags(batch, [after])


def td0_target(loss: LossModule, rows: TensorDictBase, next_value: Tensor) -> Tensor:
    """r + γ · `next_value`, by the loss's TD(0) estimator. Both values have the batch's shape."""
    keys = loss.tensor_keys
    done, terminated = (flag.unsqueeze(-1) for flag in end_flags(rows, keys.done, keys.terminated))
    reward = column(rows, under_next(keys.reward)).to(next_value.dtype).unsqueeze(-1)
    after = rows.empty().set(keys.reward, reward).set(keys.done, done).set(keys.terminated, terminated)
    outcome = rows.select("steps_to_next_obs", strict=False).set("next", after)
    # TD0 multiplies by the flag, which would let a NaN after a terminal step through.
    next_value = next_value.unsqueeze(-1).masked_fill(terminated, 0)
    return loss.value_estimator.value_estimate(outcome, next_value=next_value).squeeze(-1)


def refuse_recurrent(**networks: TensorDictModuleBase) -> None:
    for name, network in networks.items():
        if states := state_keys(network):
            raise ValueError(f"{name} is recurrent (it carries {states}), and BCQ learns from single steps")
