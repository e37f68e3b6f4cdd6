"""BCQ and discrete BCQ as plain eager PyTorch, from the papers, for actions within ±1.

They take the usual care: data on the device, in-place ReLU, fused Adam, one call for all the targets, and no
gradient that is thrown away.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, smooth_l1_loss

GAMMA, TARGET_RATE = 0.99, 0.005
# Observations, actions, rewards, next observations, and 1 where the episode has not terminated.
Transitions = Sequence[Tensor]


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for each in pairwise(sizes) for part in (nn.Linear(*each), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class _Loop(nn.Module):
    def __init__(self, data: Transitions, batch_size: int, trained: nn.ModuleDict, lagged: list[str]) -> None:
        super().__init__()
        self.data, self.batch_size, self.trained = data, batch_size, trained.to(data[0].device)
        self.lagged = nn.ModuleDict({name: deepcopy(trained[name]) for name in lagged}).requires_grad_(False)
        self.optimizer = torch.optim.Adam(trained.parameters(), fused=True)
        self.targets: list[Tensor] = list(self.lagged.parameters())
        self.sources: list[Tensor] = [weight for name in lagged for weight in trained[name].parameters()]

    def update(self) -> None:
        rows = torch.randint(len(self.data[0]), (self.batch_size,), device=self.data[0].device)
        losses = self(*(column[rows] for column in self.data))
        self.optimizer.zero_grad()
        torch.autograd.backward(list(losses.values()))
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(self.targets, self.sources, TARGET_RATE)


class PlainBCQ(_Loop):
    CANDIDATES, MIN_WEIGHT, MAX_SHIFT, LATENT_CLIP = 10, 0.75, 0.05, 0.5

    def __init__(self, data: Transitions, batch_size: int, hidden: Sequence[int] | None) -> None:
        states, actions = data[0].shape[1], data[1].shape[1]
        wide, narrow, latent = hidden or (750, 750), hidden or (400, 300), 2 * actions
        networks = {
            "encoder": mlp(states + actions, *wide, 2 * latent),
            "decoder": mlp(states + latent, *wide, actions),
            "shift": mlp(states + actions, *narrow, actions),
            "q1": mlp(states + actions, *narrow, 1),
            "q2": mlp(states + actions, *narrow, 1),
        }
        super().__init__(data, batch_size, nn.ModuleDict(networks), ["shift", "q1", "q2"])
        self.latent = latent

    def forward(
        self, state: Tensor, action: Tensor, reward: Tensor, following: Tensor, alive: Tensor
    ) -> dict[str, Tensor]:
        trained, lagged, pair = self.trained, self.lagged, torch.cat([state, action], 1)
        mean, log_std = trained["encoder"](pair).chunk(2, 1)
        log_std = log_std.clamp(-4, 15)
        std = log_std.exp()
        decoded = trained["decoder"](torch.cat([state, mean + std * self._noise(state)], 1)).tanh()
        kl = ((mean.square() + std.square() - 1) / 2 - log_std).mean()

        with torch.no_grad():
            proposed = self._proposed(following.repeat_interleave(self.CANDIDATES, 0), lagged["shift"])
            q1, q2 = lagged["q1"](proposed), lagged["q2"](proposed)
            mixed = self.MIN_WEIGHT * q1.minimum(q2) + (1 - self.MIN_WEIGHT) * q1.maximum(q2)
            target = reward + GAMMA * alive * mixed.view(-1, self.CANDIDATES).amax(1, keepdim=True)

        trained["q1"].requires_grad_(False)
        value = trained["q1"](self._proposed(state, trained["shift"]))
        trained["q1"].requires_grad_(True)
        return {
            "loss_vae": mse_loss(decoded, action) + kl / 2,
            "loss_qvalue": mse_loss(trained["q1"](pair), target) + mse_loss(trained["q2"](pair), target),
            "loss_actor": -value.mean(),
        }

    def _proposed(self, state: Tensor, shift: nn.Module) -> Tensor:
        """Each state beside a sampled and perturbed action."""
        with torch.no_grad():
            latent = self._noise(state).clamp_(-self.LATENT_CLIP, self.LATENT_CLIP)
            action = self.trained["decoder"](torch.cat([state, latent], 1)).tanh_()
        action = action + self.MAX_SHIFT * shift(torch.cat([state, action], 1)).tanh()
        return torch.cat([state, action.clamp(-1, 1)], 1)

    def _noise(self, state: Tensor) -> Tensor:
        return torch.randn(len(state), self.latent, device=state.device)


class PlainDiscreteBCQ(_Loop):
    THRESHOLD, LOGIT_PENALTY = 0.3, 0.01

    def __init__(self, data: Transitions, batch_size: int, hidden: Sequence[int]) -> None:
        sizes = data[0].shape[1], *hidden, int(data[1].max()) + 1
        super().__init__(data, batch_size, nn.ModuleDict({"q": mlp(*sizes), "logits": mlp(*sizes)}), ["q"])

    def forward(
        self, state: Tensor, action: Tensor, reward: Tensor, following: Tensor, alive: Tensor
    ) -> dict[str, Tensor]:
        q, imitation = self.trained["q"], self.trained["logits"]
        with torch.no_grad():
            likely = imitation(following).softmax(1)
            unlikely = likely <= self.THRESHOLD * likely.amax(1, keepdim=True)
            best = q(following).masked_fill_(unlikely, -torch.inf).argmax(1, keepdim=True)
            target = reward + GAMMA * alive * self.lagged["q"](following).gather(1, best)
        logits = imitation(state)
        return {
            "loss_qvalue": smooth_l1_loss(q(state).gather(1, action[:, None]), target),
            "loss_imitation": cross_entropy(logits, action) + self.LOGIT_PENALTY * logits.square().mean(),
        }
