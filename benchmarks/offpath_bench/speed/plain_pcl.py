"""PCL and Unified PCL as plain eager PyTorch, from the paper, on padded episodes that all terminate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad


class PlainPCL(nn.Module):
    """`data` holds symbols as [episodes, T, kinds], and actions, rewards and a mask as [episodes, T]."""

    GAMMA, TEMPERATURE, PATH_LENGTH, ALPHA, MAX_NORM = 0.9, 0.025, 10, 0.5, 10.0

    def __init__(
        self,
        data: Sequence[Tensor],
        classes: list[int],
        actions: int,
        batch_size: int,
        units: int,
        unified: bool,
    ) -> None:
        super().__init__()
        self.data, self.classes, self.batch_size = data, classes, batch_size
        self.returns = data[2].sum(1)
        self.lstm = nn.LSTM(sum(classes), units, batch_first=True)
        self.policy = nn.Linear(units, actions)
        self.value = None if unified else nn.Linear(units, 1)
        # Every path's discounted sum is then one matrix product.
        steps = torch.arange(data[1].shape[1], device=data[1].device)
        ahead = steps[:, None] - steps
        self.window = torch.where((ahead >= 0) & (ahead < self.PATH_LENGTH), self.GAMMA**ahead, 0)
        self.optimizer = torch.optim.Adam(self.to(steps.device).parameters(), 0.01, eps=2e-4, fused=True)

    def forward(self, symbols: Tensor, action: Tensor, reward: Tensor, mask: Tensor) -> dict[str, Tensor]:
        codes = [one_hot(each, count) for each, count in zip(symbols.unbind(-1), self.classes, strict=True)]
        memory, _ = self.lstm(torch.cat(codes, -1).float())
        logits = self.policy(memory)
        log_prob = mask * logits.log_softmax(-1).gather(-1, action[..., None])[..., 0]
        value = mask * (self.value(memory)[..., 0] if self.value else self.TEMPERATURE * logits.logsumexp(-1))
        end_value = pad(value, (0, self.PATH_LENGTH))[:, self.PATH_LENGTH :]
        path_log_prob = log_prob @ self.window
        soft_return = reward @ self.window - self.TEMPERATURE * path_log_prob.detach()
        residual = soft_return + self.GAMMA**self.PATH_LENGTH * end_value - value
        return {
            "loss_actor": -(residual.detach() * path_log_prob).sum(),
            "loss_value": residual.square().sum() / 2,
        }

    def update(self) -> None:
        chances = 0.1 / len(self.returns) + 0.9 * (self.ALPHA * self.returns).softmax(0)
        episodes = torch.multinomial(chances, self.batch_size, replacement=True)
        losses = self(*(column[episodes] for column in self.data))
        self.optimizer.zero_grad()
        ((losses["loss_actor"] + losses["loss_value"]) / self.batch_size).backward()
        nn.utils.clip_grad_norm_(self.parameters(), self.MAX_NORM)
        self.optimizer.step()
