"""The policies that collect data."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torchrl.data import Bounded, TensorSpec

from offpath_bench.tasks.envs import uniform_spec
from offpath_bench.tasks.mixture import Mixture
from offpath_bench.tasks.rounding import Rounding


class BehaviourPolicy(TensorDictModuleBase):
    """An expert's action, replaced now and then by a uniformly random one; noisy too if it is continuous."""

    def __init__(
        self,
        action_spec: TensorSpec,
        mixture: Mixture,
        expert: TensorDictModuleBase | None = None,
        rounding: Rounding | None = None,
    ) -> None:
        super().__init__()
        self.in_keys = [] if expert is None else expert.in_keys
        self.out_keys = ["action"] if expert is None else expert.out_keys
        self.action_spec = action_spec
        self.uniform = uniform_spec(rounding).to(action_spec.device or "cpu") if rounding else action_spec
        self.mixture = mixture
        self.expert = expert

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        uniform = self.uniform.rand(tensordict.shape)
        if self.expert is None:
            return tensordict.set("action", uniform)
        action, shape = self.expert(tensordict)["action"], tensordict.shape
        if isinstance(self.action_spec, Bounded):
            low, high = self.action_spec.low, self.action_spec.high
            noise = self.mixture.noise * (high - low) / 2 * torch.randn_like(uniform)
            action, shape = (action + noise).clamp(low, high), (*shape, 1)
        replaced = torch.rand(shape, device=action.device) < self.mixture.random_share
        return tensordict.set("action", torch.where(replaced, uniform, action))
