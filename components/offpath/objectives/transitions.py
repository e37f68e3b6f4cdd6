"""What the losses on single transitions share."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.objectives import distance_loss

from offpath._settings import one_of
from offpath.data.entries import column, end_flags, entries, next_entries, require_steps, under_next, unique
from offpath.data.guard import Guard, can_read_back
from offpath.data.masks import fill_padding, mask_keys, numeric_mask_keys, read_masks
from offpath.modules.wiring import observation_keys, state_keys
from offpath.objectives.base import Loss, Terms, masked


@dataclass
class Transitions:
    """A batch with its padding overwritten."""

    # Every entry that the loss reads.
    rows: TensorDictBase
    observations: TensorDictBase
    following: TensorDictBase
    counted: Tensor | None
    weights: Tensor | None
    # None where values cannot be checked.
    guard: Guard | None


class TransitionLoss(Loss):
    _observed: list[NestedKey]

    def __init__(
        self, network: nn.Module, loss_function: str, reduction: str, use_prioritized_weights: str | bool
    ) -> None:
        super().__init__(network, reduction, use_prioritized_weights)
        self.loss_function = one_of("loss_function", loss_function, "l2", "l1", "smooth_l1")

    @property
    def in_keys(self) -> list[NestedKey]:
        return unique([*self._row_keys(), *mask_keys(self.loss_mask_key), *self._weight_keys()])

    def _bind(self) -> None:
        super()._bind()
        self._observed = self._observation_keys()

    def _observation_keys(self) -> list[NestedKey]:
        return observation_keys(self._networks())

    def _optional_observations(self) -> Sequence[NestedKey]:
        return ()

    def _noise_keys(self) -> Sequence[NestedKey]:
        return ()

    def _row_keys(self) -> list[NestedKey]:
        keys, observed, optional = self.tensor_keys, self._observed, self._optional_observations()
        outcome = map(under_next, (*observed, keys.reward, keys.done, keys.terminated, *optional))
        return [*observed, keys.action, *outcome, *optional, "steps_to_next_obs", *self._noise_keys()]

    def _refuse_recurrent(self) -> None:
        for name in self._network_names:
            if states := state_keys(getattr(self, name)):
                raise ValueError(
                    f"{name} is recurrent (it carries {states}), and BCQ learns from single steps"
                )

    def _read(self, batch: TensorDictBase) -> Transitions:
        batch = self._as_batch(batch)
        require_steps(batch)
        _, counted = read_masks(batch, self.loss_mask_key)
        guard = Guard(counted) if can_read_back(self._zero) else None
        if guard is not None:
            self._check_flags(batch, guard)
        rows = fill_padding(batch.select(*self._row_keys(), strict=False), counted)
        present = [key for key in self._optional_observations() if rows.get(key, None) is not None]
        observed = unique([*self._observed, *present])
        weights = self._weights(batch, counted)
        return Transitions(
            rows, entries(rows, observed), next_entries(rows, observed), counted, weights, guard
        )

    def _check_flags(self, batch: TensorDictBase, guard: Guard) -> None:
        ends = map(under_next, (self.tensor_keys.done, self.tensor_keys.terminated))
        guard.flags(batch, [*ends, *numeric_mask_keys(self.loss_mask_key)])

    def _target(self, rows: TensorDictBase, next_value: Tensor) -> Tensor:
        """TorchRL's TD0 target in the batch's shape, from `next_value` of shape [*batch, 1]."""
        keys = self.tensor_keys
        done, terminated = (flag.unsqueeze(-1) for flag in end_flags(rows, keys.done, keys.terminated))
        reward = column(rows, under_next(keys.reward)).to(next_value.dtype).unsqueeze(-1)
        after = rows.empty().set(keys.reward, reward).set(keys.done, done).set(keys.terminated, terminated)
        outcome = rows.select("steps_to_next_obs", strict=False).set("next", after)
        # TD0 multiplies by the flag, which would let a NaN after a terminal step through.
        next_value = next_value.masked_fill(terminated, 0)
        return self.value_estimator.value_estimate(outcome, next_value=next_value).squeeze(-1)

    def _regression(self, batch: Transitions, qvalues: Tensor, target: Tensor) -> tuple[Tensor, Terms]:
        """The critics' term and its metrics, from `qvalues` of shape [critics, *batch]."""
        error = distance_loss(qvalues, target.expand_as(qvalues), self.loss_function)
        qvalues = qvalues.detach()
        return self._reduced(error.sum(0), batch.counted, batch.weights), {
            "pred_value": self._metric(qvalues[0], batch.counted),
            "target_value": self._metric(target, batch.counted),
            "td_error": masked((qvalues - target).square().amax(0), batch.counted),
        }
