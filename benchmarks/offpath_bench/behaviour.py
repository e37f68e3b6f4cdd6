"""The policies that collect data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.data import TensorSpec

from offpath_bench.regimes import Mixture


class BehaviourPolicy(TensorDictModuleBase):
    """An expert's action plus Gaussian noise, replaced now and then by a uniformly random one."""

    def __init__(
        self, action_spec: TensorSpec, mixture: Mixture, expert: TensorDictModuleBase | None = None
    ) -> None:
        super().__init__()
        self.in_keys = [] if expert is None else expert.in_keys
        self.out_keys = ["action"]
        self.action_spec = action_spec
        self.mixture = mixture
        self.expert = expert

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        uniform = self.action_spec.rand(tensordict.shape)
        if self.expert is None:
            return tensordict.set("action", uniform)
        low, high = self.action_spec.low, self.action_spec.high
        noise = self.mixture.noise * (high - low) / 2 * torch.randn_like(uniform)
        noisy = (self.expert(tensordict)["action"] + noise).clamp(low, high)
        replaced = torch.rand_like(uniform[..., :1]) < self.mixture.random_share
        return tensordict.set("action", torch.where(replaced, uniform, noisy))
