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
        log_prob, value = self.evaluate(symbols, action, mask)
        window = self.window[: reward.shape[1], : reward.shape[1]]
        end_value = pad(value, (0, self.PATH_LENGTH))[:, self.PATH_LENGTH :]
        path_log_prob = log_prob @ window
        soft_return = reward @ window - self.TEMPERATURE * path_log_prob.detach()
        residual = soft_return + self.GAMMA**self.PATH_LENGTH * end_value - value
        return {
            "loss_actor": -(residual.detach() * path_log_prob).sum(),
            "loss_value": residual.square().sum() / 2,
        }

    def evaluate(self, symbols: Tensor, action: Tensor, mask: Tensor) -> list[Tensor]:
        """log π and V, which are 0 in the padding."""
        memory, _ = self.lstm(self.encode(symbols))
        return [mask * each for each in self.heads(memory, action)]

    def encode(self, symbols: Tensor) -> Tensor:
        codes = [one_hot(each, count) for each, count in zip(symbols.unbind(-1), self.classes, strict=True)]
        return torch.cat(codes, -1).float()

    def heads(self, memory: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.policy(memory)
        log_prob = logits.log_softmax(-1).gather(-1, action[..., None])[..., 0]
        return log_prob, self.value(memory)[..., 0] if self.value else self.TEMPERATURE * logits.logsumexp(-1)

    def chances(self) -> Tensor:
        return 0.1 / len(self.returns) + 0.9 * (self.ALPHA * self.returns).softmax(0)

    def update(self) -> None:
        episodes = torch.multinomial(self.chances(), self.batch_size, replacement=True)
        self.learn([column[episodes] for column in self.data])

    def learn(self, episodes: Sequence[Tensor]) -> None:
        losses = self(*episodes)
        self.optimizer.zero_grad()
        ((losses["loss_actor"] + losses["loss_value"]) / self.batch_size).backward()
        nn.utils.clip_grad_norm_(self.parameters(), self.MAX_NORM)
        self.optimizer.step()


class PlainReverse:
    """One episode of Reverse for each row of `tape`, of which the first `length` symbols count."""

    SYMBOLS, ACTIONS = 2, 8

    def __init__(self, tape: Tensor, length: Tensor) -> None:
        self.tape, self.length, self.clock = tape, length, 0
        self.head, self.written = torch.zeros_like(length), torch.zeros_like(length)

    def observe(self) -> Tensor:
        return torch.where((self.head >= 0) & (self.head < self.length), self._read(self.head), self.SYMBOLS)

    def step(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """The rewards, and which episodes end. Both mean nothing for one that has ended before."""
        writes = (action & 2).bool()
        right = writes & (action >> 2 == self._read(self.length - 1 - self.written))
        wrong = writes ^ right
        self.head += 2 * (action & 1) - 1
        self.written += right
        self.clock += 1
        late = self.clock > 2 * self.length + 4
        reward = torch.where(late, -1.0, right.float() - 0.5 * wrong)
        return reward, wrong | late | (self.written == self.length)

    def _read(self, cell: Tensor) -> Tensor:
        return self.tape.gather(1, cell.clamp(0, self.tape.shape[1] - 1)[:, None])[:, 0]


class PlainOnlinePCL(PlainPCL):
    """The paper's whole iteration on Reverse at a fixed level. `data` is the replay.

    The LSTM goes step by step over the episodes that still run. On a CPU that beats `nn.LSTM`, padded or
    packed, most of all where lengths differ.
    """

    def __init__(
        self, level: int, batch_size: int, units: int, capacity: int, unified: bool, device: torch.device
    ) -> None:
        self.level, self.longest = level, 2 * (level + 2) + 5
        classes = [PlainReverse.SYMBOLS + 1, PlainReverse.ACTIONS + 1]
        super().__init__(
            self._blank(capacity, device), classes, PlainReverse.ACTIONS, batch_size, units, unified
        )
        self.returns = self.returns[:0]

    def iterate(self) -> None:
        device = self.returns.device
        length = self.level + torch.randint(3, (self.batch_size,), device=device)
        tape = torch.randint(PlainReverse.SYMBOLS, (self.batch_size, self.level + 2), device=device)
        episodes = self.collect(PlainReverse(tape, length))
        self.store(episodes)
        self.learn(episodes)
        self.update()

    @torch.no_grad()
    def collect(self, env: PlainReverse) -> list[Tensor]:
        count, device = len(env.length), env.length.device
        symbols, actions, rewards, mask = episodes = self._blank(count, device)
        running, state = torch.arange(count, device=device), self._first_state(count)
        action = torch.full_like(running, env.ACTIONS)
        for time in range(self.longest):
            symbols[:, time] = torch.stack([env.observe(), action], -1)
            state = self._cell(self.encode(symbols[running, time]), state)
            action[running] = torch.multinomial(self.policy(state[0]).softmax(-1), 1)[:, 0]
            reward, done = env.step(action)
            actions[:, time], rewards[:, time], mask[running, time] = action, reward, True
            kept = (~done[running]).nonzero()[:, 0]
            if len(kept) == 0:
                break
            if len(kept) < len(running):
                running, state = running[kept], [each.index_select(0, kept) for each in state]
        rewards *= mask
        return episodes

    def store(self, episodes: Sequence[Tensor]) -> None:
        """Fill the free places, and then overwrite random ones."""
        stored, count, device = len(self.returns), len(episodes[0]), self.returns.device
        size = min(stored + count, len(self.data[0]))
        places = torch.arange(stored, size, device=device)
        if len(places) < count:
            places = torch.cat([places, torch.randperm(stored, device=device)[: count - len(places)]])
        for column, new in zip(self.data, episodes, strict=True):
            column[places] = new
        self.returns = pad(self.returns, (0, size - stored)).index_copy_(0, places, episodes[2].sum(1))

    def evaluate(self, symbols: Tensor, action: Tensor, mask: Tensor) -> list[Tensor]:
        # With the longest first, the episodes that still run are the first rows.
        order = mask.sum(1).argsort(descending=True)
        time, rank = mask[order].T.nonzero(as_tuple=True)
        steps, state, memory = (order[rank], time), self._first_state(len(mask)), []
        for codes in self.encode(symbols[steps]).split(time.bincount().tolist()):
            state = self._cell(codes, [each[: len(codes)] for each in state])
            memory.append(state[0])
        outputs = self.heads(torch.cat(memory), action[steps])
        return [each.new_zeros(mask.shape).index_put(steps, each) for each in outputs]

    def _blank(self, count: int, device: torch.device) -> list[Tensor]:
        reward = torch.zeros(count, self.longest, device=device)
        return [torch.stack([reward.long()] * 2, -1), reward.long(), reward, reward.bool()]

    def _first_state(self, count: int) -> Sequence[Tensor]:
        return [self.policy.weight.new_zeros(count, self.lstm.hidden_size)] * 2

    def _cell(self, codes: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        return torch.lstm_cell(codes, list(state), *self.lstm.all_weights[0])
