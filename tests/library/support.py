"""Batches, small networks and slow reference loops for the library's tests."""

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.distributions import Categorical
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator

from offpath import PCLLoss

FEATURES, CHOICES = 3, 4


def episodes(lengths, *, terminal=None, draw_action=None):
    """Whole episodes one after the other. Those not flagged in `terminal` end by truncation."""
    parts = []
    for number, length in enumerate(lengths):
        states = torch.randn(length + 1, FEATURES)
        done = (torch.arange(length) == length - 1).unsqueeze(-1)
        ends = terminal is None or terminal[number]
        outcome = {
            "observation": states[1:],
            "reward": torch.randn(length, 1),
            "done": done,
            "terminated": done & ends,
        }
        action = draw_action(length) if draw_action else torch.randint(CHOICES, (length,))
        parts.append(TensorDict(observation=states[:-1], action=action, next=outcome, batch_size=length))
    return torch.cat(parts)


def doubled(batch):
    return batch.apply(lambda value: value.double() if value.is_floating_point() else value)


def mlp(outputs, inputs=FEATURES):
    return MLP(inputs, outputs, num_cells=[8], activation_class=nn.Tanh)


def categorical_actor(observation="observation", action="action", distribution=Categorical):
    logits = TensorDictModule(mlp(CHOICES), [observation], ["logits"])
    return ProbabilisticActor(logits, in_keys=["logits"], out_keys=[action], distribution_class=distribution)


def value_network(observation="observation", value="state_value"):
    return ValueOperator(mlp(1), in_keys=[observation], out_keys=[value])


def pcl(**options):
    return PCLLoss(categorical_actor(), value_network(), **options)


def total(out):
    return sum(term.sum() for name, term in out.items() if name.startswith("loss"))


def gradient(value, parameters):
    """The gradient as one vector, with zeros for parameters that `value` does not depend on."""
    parts = torch.autograd.grad(value, list(parameters), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def slow_paths(batch, log_prob, value, next_value, *, gamma, temperature, path_length):
    """For each step of whole episodes: the residual C, Σ γ^j log π, and V(start) - γ^n V(end)."""
    reward, done, terminated = (batch["next", key].flatten() for key in ("reward", "done", "terminated"))
    paths = []
    for start in range(len(reward)):
        rewards = log_probs = 0
        for j in range(path_length):
            step = start + j
            rewards = rewards + gamma**j * reward[step]
            log_probs = log_probs + gamma**j * log_prob[step]
            if done[step]:
                break
        drop = value[start] - (0 if terminated[step] else gamma ** (j + 1) * next_value[step])
        paths.append((rewards - temperature * log_probs - drop, log_probs, drop))
    return [torch.stack(column) for column in zip(*paths, strict=True)]


def outputs_of(loss, batch):
    """log π, V(s) and V(s') straight from the networks of `pcl()`."""
    log_prob = loss.actor_network.get_dist(batch.copy()).log_prob(batch["action"])
    value, next_value = (
        loss.value_network(each.copy())["state_value"][:, 0] for each in (batch, batch["next"])
    )
    return log_prob, value, next_value


def assert_frequencies(counts, probabilities):
    """Each count lies within four standard deviations of what is expected."""
    expected = counts.sum() * probabilities
    assert ((counts - expected).abs() <= 4 * (expected * (1 - probabilities)).sqrt()).all(), (
        counts,
        expected,
    )
