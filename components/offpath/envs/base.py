"""What the tasks on tensors share."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Unbounded
from torchrl.envs import EnvBase

from offpath._settings import COUNT, checked


class TensorEnv(EnvBase):
    """A batch of envs of any shape, whose state a subclass keeps in flat tensors."""

    batch_locked = True

    def __init__(self, batch_size: int | Sequence[int], device: torch.device | str) -> None:
        shape = [batch_size] if isinstance(batch_size, int) else batch_size
        super().__init__(
            device=device, batch_size=torch.Size(checked("batch_size", size, COUNT) for size in shape)
        )
        self.reward_spec = Unbounded((*self.batch_size, 1))

    def _chosen(self, tensordict: TensorDictBase | None, key: str) -> Tensor:
        """The envs that a "_reset" or a "_step" concerns."""
        mask = None if tensordict is None else tensordict.get(key, None)
        if mask is None:
            return torch.ones(self.batch_size.numel(), dtype=torch.bool, device=self.device)
        return mask.reshape(-1)

    def _output(self, terminated: Tensor, **observations: Tensor) -> TensorDictBase:
        return TensorDict(
            **{name: value.reshape(self.batch_size).clone() for name, value in observations.items()},
            **{name: terminated.reshape(*self.batch_size, 1).clone() for name in ("done", "terminated")},
            batch_size=self.batch_size,
            device=self.device,
        )
