"""A batch cut into paths, and the networks' outputs on it."""

from dataclasses import dataclass

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Distribution
from torchrl.modules import set_recurrent_mode

from offpath.data.entries import per_step, under_next, widened
from offpath.data.guard import Guard, can_read_back
from offpath.modules.encoders import Encoder
from offpath.modules.images import ImageNetwork
from offpath.modules.scoring import stored_log_prob
from offpath.modules.wiring import state_keys


@dataclass
class PathBatch:
    """Time is the last dimension of everything here, and padding has been overwritten."""

    time_dim: int
    # What the networks read at each step, and the stored action.
    steps: TensorDictBase
    # The observations after each step, where `needs_next` says that they are used.
    following: TensorDictBase
    reward: Tensor
    terminated: Tensor
    # Row t + 1 is the state after row t.
    linked: Tensor
    # A path may go on from row t through row t + 1.
    continues: Tensor
    needs_next: Tensor
    # A path starts here.
    starts: Tensor
    # For the stored actions, if they are to be checked.
    guard: Guard | None

    def restore(self, values: Tensor) -> Tensor:
        """Values of each step, with time back where the caller had it."""
        return values.transpose(self.time_dim, self.reward.ndim - 1)

    def after_steps(self, tensordict: TensorDictBase, key: NestedKey) -> Tensor:
        """An entry under "next" of the caller's batch, in the order of the paths."""
        return per_step(tensordict, under_next(key)).transpose(self.time_dim, self.reward.ndim - 1)

    def run(self, network: TensorDictModuleBase) -> TensorDictBase:
        """All that a network writes."""
        with set_recurrent_mode(True):
            return network(self.steps.copy())

    def at_steps(self, outputs: TensorDictBase, key: NestedKey) -> Tensor:
        """One number of `outputs` for each step."""
        return widened(per_step(outputs, key))

    def log_prob(self, actor: TensorDictModuleBase, action_key: NestedKey) -> tuple[Tensor, TensorDictBase]:
        """log π of the stored actions, and all that the actor wrote."""
        outputs = self.steps.copy()
        return self.score(self.distribution(actor, outputs), action_key), outputs

    def distribution(self, actor: TensorDictModuleBase, outputs: TensorDictBase) -> Distribution:
        with set_recurrent_mode(True):
            return actor.get_dist(outputs)

    def score(self, distribution: Distribution, action_key: NestedKey) -> Tensor:
        return widened(stored_log_prob(distribution, self.steps, action_key, self.guard))

    def values(
        self, network: TensorDictModuleBase, key: NestedKey, outputs: TensorDictBase
    ) -> tuple[Tensor, Tensor]:
        """V before and after each step, given what the network wrote for the steps.

        Inside a path both come from one pass, so that one-step residuals telescope exactly.
        """
        value = self.at_steps(outputs, key)
        after = torch.where(self.needs_next, self._value_after(network, key, outputs), 0)
        return value, torch.where(self.linked, value.roll(-1, -1), after)

    def _value_after(self, network: TensorDictModuleBase, key: NestedKey, outputs: TensorDictBase) -> Tensor:
        states, value = state_keys(network), per_step(outputs, key)
        # A recurrent module reads back from the device anyway, so picking the few rows costs nothing.
        picks = bool(states) and not torch.compiler.is_compiling()
        picks = picks or (can_read_back(value) and _encodes_each_image_alone(network))
        if picks and not self.needs_next.any():
            return torch.zeros_like(value)
        following = self.following.copy()
        for state in states:
            # The fresh state at the end of each run of steps; a stored one would be stale.
            following.set(state, outputs.get(under_next(state)))
        if "is_init" in network.in_keys:
            following.set("is_init", torch.zeros_like(self.linked).unsqueeze(-1))
        with set_recurrent_mode(False):
            after = per_step(network(following[self.needs_next] if picks else following), key)
        return torch.zeros_like(value).masked_scatter(self.needs_next, after) if picks else after


def _encodes_each_image_alone(network: TensorDictModuleBase) -> bool:
    """Picking rows then saves far more than it costs. A batch norm would need them all."""
    layers = list(network.modules())
    has_encoder = any(isinstance(each, Encoder | ImageNetwork) for each in layers)
    return has_encoder and not any(hasattr(each, "running_mean") for each in layers)
