"""PCL teaches a causal transformer to add, offline, from a mix of right and wrong answers.

It takes 80 seconds on one core, and docs/sequence_models.md has the accuracies to expect.
"""

import sys
from collections.abc import Callable
from copy import deepcopy

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.modules import ProbabilisticActor

from offpath import PCLLoss

# A text is two numbers of two digits, and then the three digits of an answer. Units come first.
PROMPT, LENGTH, WIDTH = 4, 7, 64


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.digits, self.positions = nn.Embedding(10, WIDTH), nn.Embedding(LENGTH, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.layers, self.logits, self.value = (
            nn.TransformerEncoder(layer, 2),
            nn.Linear(WIDTH, 10),
            nn.Linear(WIDTH, 1),
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        time = torch.arange(tokens.shape[-1])
        hidden = self.layers(self.digits(tokens) + self.positions(time), mask=time > time[:, None])
        return self.logits(hidden), self.value(hidden)


def written(a: Tensor, b: Tensor, answer: Tensor) -> Tensor:
    return torch.stack([a, a // 10, b, b // 10, answer, answer // 10, answer // 100], -1) % 10


def logged_answers(a: Tensor, b: Tensor) -> TensorDict:
    """By a writer who forgets the first carry 60% of the time, and gets a fifth of the sums wrong anyhow."""
    answer = a + b - 10 * ((a % 10 + b % 10 > 9) & (torch.rand(len(a)) < 0.6))
    answer = answer.where(torch.rand(len(a)) > 0.2, torch.randint(199, a.shape))
    tokens, step = written(a, b, answer), torch.arange(1, LENGTH).expand(len(a), -1)
    done = step == LENGTH - 1
    reward = (done & (answer == a + b)[:, None]).float()
    outcome = {"observation": tokens[:, 1:], "reward": reward[..., None], "done": done[..., None]}
    return TensorDict(
        observation=tokens[:, :-1],
        action=tokens[:, 1:],
        prompt_mask=step < PROMPT,
        next=outcome,
        batch_size=step.shape,
    )


def trained(
    model: Transformer, loss_of: Callable[[Transformer], Callable], data: TensorDict, updates: int
) -> Transformer:
    model = deepcopy(model)
    loss, optimizer = loss_of(model), torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=updates)
    for _ in range(updates):
        optimizer.zero_grad()
        loss(data[torch.randint(len(data), (128,))]).backward()
        optimizer.step()
        schedule.step()
    return model


def imitation(model: Transformer) -> Callable[[TensorDict], Tensor]:
    def loss(batch: TensorDict) -> Tensor:
        answer = ~batch["prompt_mask"]
        return nn.functional.cross_entropy(model(batch["observation"])[0][answer], batch["action"][answer])

    return loss


def pcl(model: Transformer) -> Callable[[TensorDict], Tensor]:
    """Reward, less 0.4 times the log-ratio to a frozen copy of the model as it is now."""
    network, frozen = (
        TensorDictModule(each, ["observation"], ["logits", "state_value"])
        for each in (model, deepcopy(model))
    )
    actor, reference = (
        ProbabilisticActor(each, ["logits"], distribution_class=torch.distributions.Categorical)
        for each in (network, frozen)
    )
    loss = PCLLoss(
        actor, network, sequence_model=True, prior_network=reference, prior_coeff=0.4, temperature=0.0
    )
    loss.make_value_estimator(gamma=1.0)
    return lambda batch: sum(loss(batch).select("loss_actor", "loss_value").values())


@torch.no_grad()
def accuracy(model: Transformer, right: Tensor) -> float:
    """A greedy answer is right if and only if each right digit is the likeliest after those before it."""
    return (model(right[:, :-1])[0].argmax(-1) == right[:, 1:])[:, PROMPT - 1 :].all(-1).float().mean().item()


def main(updates: int = 500, seed: int = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    seen, unseen = torch.randperm(100 * 100).split([8000, 2000])
    data = logged_answers(seen // 100, seen % 100)
    right = data[data["next", "reward"].sum((1, 2)) > 0]
    start = trained(Transformer(), imitation, data, 3 * updates)
    models = {
        "fine-tuning on all answers": trained(start, imitation, data, updates),
        "fine-tuning on the right answers": trained(start, imitation, right, updates),
        "PCL": trained(start, pcl, data, updates),
    }
    test = written(unseen // 100, unseen % 100, unseen // 100 + unseen % 100)
    return {"the logged answers": len(right) / len(data)} | {
        name: accuracy(each, test) for name, each in models.items()
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, share in main(seed=int(sys.argv[1]) if sys.argv[1:] else 0).items():
        print(f"{name}: {share:.1%} right")
