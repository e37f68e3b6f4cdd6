"""Small causal networks over tokens, batches for them, and a loop that runs them on one prefix at a time."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.distributions import Categorical
from torchrl.modules import ProbabilisticActor

TOKENS, WIDTH = 7, 8


class Causal(nn.Module):
    def __init__(self, tokens=TOKENS, positions=12, dropout=0.0):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(tokens, WIDTH), nn.Embedding(positions, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, dropout, batch_first=True)

    def forward(self, tokens):
        time = torch.arange(tokens.shape[-1])
        return self.layer(self.tokens(tokens) + self.positions(time), time > time[:, None])


class RunningSum(nn.Embedding):
    """A causal network that compiles quickly."""

    def __init__(self):
        super().__init__(TOKENS, WIDTH)

    def forward(self, tokens):
        return super().forward(tokens).cumsum(-2)


def trunk(network=None):
    return TensorDictModule(network or Causal(), ["observation"], ["hidden"])


def reading(trunk, key, size):
    return TensorDictSequential(trunk, TensorDictModule(nn.Linear(WIDTH, size), ["hidden"], [key]))


def actor(trunk, tokens=TOKENS):
    return ProbabilisticActor(reading(trunk, "logits", tokens), ["logits"], distribution_class=Categorical)


def text(steps, *, terminal=True, prompt=None, tokens=TOKENS):
    """One episode. `prompt` has a 1 for each step whose token was given."""
    words, done = torch.randint(tokens, (steps + 1,)), (torch.arange(steps) == steps - 1).unsqueeze(-1)
    outcome = {"observation": words[1:], "reward": torch.randn(steps, 1), "done": done}
    return TensorDict(
        observation=words[:-1],
        action=words[1:].clone(),
        prompt_mask=torch.tensor(prompt or [0] * steps).bool(),
        next=outcome | {"terminated": done & terminal},
        batch_size=steps,
    )


def padded(episodes, left=False):
    """With numbers in the padding that no network could read."""
    longest = max(map(len, episodes))
    junk = episodes[0][:1].apply(lambda x: torch.full_like(x, torch.nan if x.is_floating_point() else -100))
    rows = []
    for episode in episodes:
        filler = [junk.clone().set("mask", torch.tensor([False]))] * (longest - len(episode))
        real = episode.clone().set("mask", torch.ones(len(episode), dtype=torch.bool))
        rows.append(torch.cat([*filler, real] if left else [real, *filler]))
    return torch.stack(rows)


def by_prefixes(network, key, episode):
    """The network's last output for each prefix of the episode, the whole of it with its final token too."""
    words = torch.cat([episode["observation"], episode["next", "observation"][-1:]])
    prefixes = [words[None, : end + 1] for end in range(len(words))]
    return torch.stack(
        [network(TensorDict(observation=each, batch_size=each.shape))[key][0, -1] for each in prefixes]
    )


def slow_paths(episode, log_policy, value, *, gamma, temperature, path_length, prior=None, end_value=None):
    """For each action: C, Σ γ^j log π, and V(start) - γ^n V(end). `prior` is λ and the prior's log π."""
    actions = [step for step in range(len(episode)) if not episode["prompt_mask"][step]]
    ends, end_value = [*actions[1:], len(episode)], value if end_value is None else end_value
    for start in range(len(actions)):
        gained = log_probs = 0
        for j, (step, end) in enumerate(list(zip(actions, ends, strict=True))[start:][:path_length]):
            log_prob = log_policy[step, episode["action"][step]]
            penalty = 0 if prior is None else prior[0] * (log_prob - prior[1][step, episode["action"][step]])
            reward = episode["next", "reward"][step:end].sum()
            gained = gained + gamma**j * (reward - temperature * log_prob - penalty)
            log_probs = log_probs + gamma**j * log_prob
        ended = episode["next", "terminated"][end - 1]
        drop = value[actions[start]] - (0 if ended else gamma ** (j + 1) * end_value[end])
        yield gained - drop, log_probs, drop
