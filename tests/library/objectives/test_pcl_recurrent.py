"""Recurrent policies against a step-by-step unroll of each run of steps."""

import pytest
import torch
from tensordict import pad_sequence
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch.distributions import Categorical
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, SliceSampler, TensorDictReplayBuffer
from torchrl.data.replay_buffers.sample_units import Sequence
from torchrl.envs import Compose, GymEnv, InitTracker, StepCounter
from torchrl.modules import GRUModule, LSTMModule, ProbabilisticActor

from offpath import PCLLoss
from tests.library.support import CHOICES, episodes, gradient, mlp, slow_paths, total, value_network

SETTINGS = {"temperature": 0.5, "path_length": 3}


def recurrent_loss(kind, features=3, **options):
    memory = kind(features, 3, in_key="observation", out_key="memory", **options)
    logits = TensorDictModule(mlp(2 if features == 4 else CHOICES), ["memory"], ["logits"])
    actor = ProbabilisticActor(
        TensorDictSequential(memory, logits), ["logits"], distribution_class=Categorical
    )
    value = TensorDictSequential(memory, value_network("memory"))
    return PCLLoss(actor, value, reduction="sum", **SETTINGS), memory


def unrolled(loss, memory, steps):
    """The slow paths of consecutive steps, from their stored first state, one observation at a time."""
    states, carried = memory.in_keys[1:-1], steps[0].select(*memory.in_keys[1:-1], strict=False)
    log_probs, values = [], []
    for observation, action in zip(
        [*steps["observation"], steps["next", "observation"][-1]], [*steps["action"], None], strict=True
    ):
        row = carried.set("observation", observation).set("is_init", torch.tensor([False]))
        if action is not None:
            log_probs.append(loss.actor_network.get_dist(row.copy()).log_prob(action))
        values.append(loss.value_network(row)["state_value"][0])
        carried = row["next"].select(*states)
    ended = steps.clone()
    ended["next", "done"][-1] = True
    return slow_paths(ended, log_probs, values, values[1:], gamma=0.99, **SETTINGS)


def assert_matches_unroll(loss, memory, batch, runs):
    residual, log_probs, drop = (
        torch.cat(each) for each in zip(*(unrolled(loss, memory, run) for run in runs), strict=True)
    )
    out, parameters = loss(batch), list(loss.parameters())
    assert_close(batch["td_error"][batch["td_error"] > 0], residual.detach().square(), atol=1e-4, rtol=1e-4)
    expected = gradient((residual.detach() * (log_probs + drop)).sum(), parameters)
    assert_close(-gradient(total(out), parameters), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [LSTMModule, GRUModule])
@pytest.mark.parametrize("layout", ["flat", "padded"])
def test_whole_episodes_need_no_markers_and_no_stored_states(kind, layout):
    loss, memory = recurrent_loss(kind)
    batch = episodes([5, 1, 4, 2], terminal=[False, False, True, False])
    runs = batch.split([5, 1, 4, 2])
    if layout == "padded":
        batch = pad_sequence(runs, padding_value=0, return_mask=False)
        batch["collector", "mask"] = real = torch.arange(5) < torch.tensor([5, 1, 4, 2])[:, None]
        batch["observation"][~real] = batch["next", "observation"][~real] = torch.nan
    assert_matches_unroll(loss, memory, batch, runs)


def collected(loss, memory):
    """Steps whose stored states come from earlier weights."""
    env = GymEnv("CartPole-v1", categorical_action_encoding=True)
    env = env.append_transform(Compose(InitTracker(), StepCounter(14), memory.make_tensordict_primer()))
    env.set_seed(0)
    steps = next(iter(Collector(env, loss.policy(), frames_per_batch=80)))
    for weight in loss.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return steps


@pytest.mark.parametrize("kind", [LSTMModule, GRUModule])
@pytest.mark.parametrize("source", ["collector", "slices", "batch_time", "sequences"])
def test_slices_start_from_their_stored_state_and_leak_none(kind, source):
    loss, memory = recurrent_loss(kind, features=4)
    batch = collected(loss, memory)
    if source == "collector":
        runs = batch.split(batch["collector", "traj_ids"].bincount().tolist())
    else:
        layout = {"output_layout": "batch_time"} if source == "batch_time" else {}
        how = (
            {"sample_unit": Sequence(5)}
            if source == "sequences"
            else {"sampler": SliceSampler(slice_len=5, **layout)}
        )
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(80), **how)
        buffer.extend(batch)
        batch = buffer.sample(12 if source == "sequences" else 60)
        runs = [
            run[run["validity_mask"]] if source == "sequences" else run
            for run in batch.reshape(-1, 5).unbind(0)
        ]
    assert len(runs) > 3
    assert_matches_unroll(loss, memory, batch, runs)


@pytest.mark.parametrize("kind", [LSTMModule, GRUModule])
def test_the_scan_backend_agrees(kind):
    loss, memory = recurrent_loss(kind, recurrent_backend="scan")
    batch = episodes([5, 1, 4], terminal=[False, False, True])
    assert_matches_unroll(loss, memory, batch, batch.split([5, 1, 4]))


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:RNN module weights are not part")
@pytest.mark.parametrize("kind", [LSTMModule, GRUModule])
def test_a_loss_that_is_moved_to_a_gpu_trains_as_on_the_cpu(kind):
    def weights_after_training(device):
        torch.manual_seed(0)
        loss = recurrent_loss(kind)[0].to(device)
        batch = episodes([5, 1, 4], terminal=[False, False, True]).to(device)
        optimizer = torch.optim.SGD(loss.parameters(), 0.01)
        for _ in range(3):
            optimizer.zero_grad()
            total(loss(batch.copy())).backward()
            optimizer.step()
        return list(loss.policy().cpu().parameters())

    assert_close(weights_after_training("cuda"), weights_after_training("cpu"), atol=1e-3, rtol=1e-3)


def test_a_slice_from_inside_an_episode_needs_its_state():
    loss, memory = recurrent_loss(LSTMModule, features=4)
    batch = collected(loss, memory).exclude(*memory.in_keys[1:-1])
    assert total(loss(batch)).isfinite() and total(loss(batch[2:].exclude("is_init"))).isfinite()
    with pytest.raises(KeyError, match="starts inside an episode"):
        loss(batch[2:])
