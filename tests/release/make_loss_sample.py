"""Stores each loss's `state_dict`, with a batch and what the loss and its policy made of it.

`python -m tests.release.make_loss_sample VERSION` adds the installed release's.
"""

import sys
from pathlib import Path

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Unbounded
from torchrl.objectives import SoftUpdate

from offpath import AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss, PCLLoss, UnifiedPCLLoss

SAMPLES = Path(__file__).parent / "samples" / "losses"
CHOICE, VECTOR, STEPS = Categorical(3), Bounded(-1, 2, (2,)), 6
LOSSES = {
    "trust_pcl": (PCLLoss, VECTOR, {"delay_actor": True, "delay_value": True}),
    "recurrent_pcl": (PCLLoss, CHOICE, {"recurrent": True}),
    "unified_pcl": (UnifiedPCLLoss, CHOICE, {"delay_value": True}),
    "bcq": (BCQLoss, VECTOR, {"num_candidates": 3}),
    "discrete_bcq": (DiscreteBCQLoss, CHOICE, {}),
    "anchored_pcl": (AnchoredPCLLoss, VECTOR, {}),
    "discrete_anchored_pcl": (AnchoredPCLLoss, CHOICE, {}),
}


def build(name):
    kind, action_spec, options = LOSSES[name]
    loss = kind.from_specs(Unbounded(2), action_spec, hidden=(3,), **options)
    if name != "recurrent_pcl":
        SoftUpdate(loss, tau=0.5)
    return loss


def behaviour(loss, entries):
    batch = TensorDict(entries, STEPS)
    found = loss(batch.copy()).set("acted", loss.policy()(batch.copy())["action"])
    return found.detach().to_dict()


def _sample(name):
    loss, states = build(name).make_value_estimator(gamma=0.8), torch.randn(STEPS + 1, 2)
    for tensor in loss.parameters():
        tensor.data += 0.3 * torch.randn_like(tensor)
    noise = {"vae_noise": (4,), "actor_noise": (4,), "target_noise": (3, 4), "candidate_noise": (3, 4)}
    entries = {key: torch.randn(STEPS, *shape) for key, shape in noise.items()} | {
        "observation": states[:-1].clone(),
        "action": LOSSES[name][1].rand((STEPS,)),
        "is_init": (torch.arange(STEPS) == 0)[:, None],
        "next": {
            "observation": states[1:].clone(),
            "reward": torch.randn(STEPS, 1),
            "done": torch.zeros(STEPS, 1).bool(),
        },
    }
    return {"state_dict": loss.state_dict(), "batch": entries, "behaviour": behaviour(loss, entries)}


if __name__ == "__main__":
    torch.manual_seed(0)
    SAMPLES.mkdir(exist_ok=True)
    torch.save({name: _sample(name) for name in LOSSES}, SAMPLES / f"{sys.argv[1]}.pt")
