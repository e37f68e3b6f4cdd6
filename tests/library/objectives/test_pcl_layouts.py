"""PCL on what TorchRL's collectors and samplers really yield, with observations of (episode, step)."""

import itertools

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import (
    Categorical,
    Composite,
    LazyTensorStorage,
    MultiStep,
    PrioritizedSliceSampler,
    ReplayBuffer,
    SliceSampler,
    TensorDictReplayBuffer,
    Unbounded,
)
from torchrl.data.replay_buffers.sample_units import Sequence
from torchrl.envs import EnvBase, InitTracker, SerialEnv, StepCounter
from torchrl.envs.transforms import NextStateReconstructor

from offpath import PCLLoss, SoftPathEstimator
from tests.library.support import gradient, total

pytestmark = pytest.mark.filterwarnings(
    "ignore:split_trajs=True produces", "ignore:SliceSampler returned a short"
)
LENGTHS, LONGER_THAN_ANY = (9, 2, 6, 1, 12, 5), 50


class Numbered(EnvBase):
    """Odd episodes are truncated. "symbol" never changes, like the worst of discrete observations."""

    def __init__(self, first=0):
        super().__init__()
        self.observation_spec = Composite(observation=Unbounded(2), symbol=Unbounded(1))
        self.action_spec, self.reward_spec = Categorical(2), Unbounded(1)
        flag = Categorical(2, (1,), dtype=torch.bool)
        self.done_spec = Composite(done=flag.clone(), terminated=flag.clone(), truncated=flag.clone())
        self.episodes = itertools.count(first)

    def _observe(self):
        return TensorDict(observation=torch.tensor([self.episode, self.clock]).float(), symbol=torch.zeros(1))

    def _reset(self, tensordict=None):
        self.episode, self.clock = next(self.episodes), 0
        return self._observe()

    def _step(self, tensordict):
        self.clock += 1
        done, odd = torch.tensor([self.clock == LENGTHS[self.episode % len(LENGTHS)]]), self.episode % 2 == 1
        flags = {"done": done, "terminated": done & (not odd), "truncated": done & odd}
        return self._observe().update({"reward": torch.ones(1), **flags})

    def _set_seed(self, seed):
        pass


def three_envs():
    return SerialEnv(3, [lambda first=first: Numbered(first) for first in (0, 101, 202)])


def collect(env=None, frames=120, batches=1, **options):
    collector = Collector(env or Numbered(), frames_per_batch=frames, **options)
    return torch.cat([batch.clone() for batch in itertools.islice(collector, batches)], dim=-1)


def sample(data, size=60, buffer=TensorDictReplayBuffer, ndim=1, **options):
    replay = buffer(storage=LazyTensorStorage(data.numel() if ndim > 1 else len(data), ndim=ndim), **options)
    replay.extend(data)
    return replay.sample(size)


def slices(data=None, buffer=TensorDictReplayBuffer, ndim=1, kind=SliceSampler, **options):
    return sample(
        collect() if data is None else data, buffer=buffer, ndim=ndim, sampler=kind(slice_len=4, **options)
    )


def interleaved():
    return collect(three_envs().append_transform(StepCounter())).transpose(0, 1).reshape(-1)


# Each is (its maker, whether its markers alone show every boundary).
LAYOUTS = {
    "collector": (collect, True),
    "batched collector": (lambda: collect(three_envs()), True),
    "flattened collector": (lambda: collect(three_envs()).reshape(-1), True),
    "time first": (lambda: collect(three_envs()).transpose(0, 1), True),
    "reset_at_each_iter": (lambda: collect(frames=4, batches=6, reset_at_each_iter=True), True),
    "max_frames_per_traj": (lambda: collect(max_frames_per_traj=4), True),
    "rollout": (lambda: Numbered().rollout(60, break_when_any_done=False), True),
    "flattened rollout": (lambda: three_envs().rollout(20, break_when_any_done=False).reshape(-1), False),
    "split_trajs": (lambda: collect(split_trajs=True), True),
    "trajs_per_batch": (lambda: collect(trajs_per_batch=6, traj_format="padded"), True),
    "concatenated trajs": (lambda: collect(trajs_per_batch=6, traj_format="cat"), True),
    "slices": (slices, True),
    "reshaped slices": (lambda: slices().reshape(-1, 4), True),
    "ragged slices": (lambda: slices(strict_length=False), True),
    "spanning slices": (lambda: slices(span=(True, True), strict_length=False), True),
    "padded slices": (lambda: slices(strict_length=False, pad_output=True), True),
    "batch_time": (lambda: slices(strict_length=False, output_layout="batch_time"), True),
    "flattened batch_time": (
        lambda: slices(strict_length=False, output_layout="batch_time").reshape(-1),
        True,
    ),
    "slices of a 2-D storage": (lambda: slices(collect(three_envs()), ndim=2), True),
    "fragmented slices": (
        lambda: slices(interleaved(), fragmented=True, traj_key=("collector", "traj_ids")),
        True,
    ),
    "slices of a plain buffer": (lambda: slices(buffer=ReplayBuffer), False),
    "prioritized slices": (
        lambda: slices(kind=PrioritizedSliceSampler, max_capacity=120, alpha=1, beta=1),
        True,
    ),
    "sequences": (lambda: sample(collect(), 15, sample_unit=Sequence(4)), True),
    "sequences with burn-in": (
        lambda: sample(collect(), 15, sample_unit=Sequence(2, burn_in=1, bootstrap=2)),
        True,
    ),
    "stored rows": (lambda: sample(collect(three_envs()), 4), True),
    "flattened stored rows": (lambda: sample(collect(three_envs()), 4).reshape(-1), False),
    "random rows": (lambda: sample(collect(), 400), True),
    "random rows of a plain buffer": (lambda: sample(collect(), 400, buffer=ReplayBuffer), False),
}


def counting_loss(key="observation", **options):
    """With no values, no entropy and a reward of 1, each path's residual is its length."""
    specs = Composite({key: Numbered().observation_spec[key]}), Categorical(2)
    loss = PCLLoss.from_specs(*specs, hidden=(4,), temperature=0.0, path_length=LONGER_THAN_ANY, **options)
    loss.value_network_params.data.zero_()
    return loss.make_value_estimator(gamma=1.0)


def as_rows(batch, values):
    values = values.transpose(0, 1) if batch.names[0] == "time" and batch.ndim == 2 else values
    return values.reshape(-1, values.shape[-1]).tolist()


def true_lengths(batch):
    """The longest run of consecutive steps from each row; and the same, stopping at a slice's end."""
    everywhere = torch.ones(batch.shape, dtype=torch.bool)
    real = batch.get(("collector", "mask"), everywhere) & batch.get("validity_mask", everywhere)
    sliced = batch["next", "done"][..., 0] | batch.get(("collector", "slice_end"), ~everywhere).reshape(
        batch.shape
    )
    if "sequence_id" in batch:
        sliced = sliced | (batch["sequence_id"] != batch["sequence_id"].roll(-1))
    code = (1000 * batch["observation"][..., 0] + batch["observation"][..., 1]).long()
    lengths = {False: [], True: []}
    for codes, reals, ends in zip(*(as_rows(batch, each) for each in (code, real, sliced)), strict=True):
        for stop_at_slices, found in lengths.items():
            row = [int(each) for each in reals]
            for t in reversed(range(len(row) - 1)):
                if reals[t] and codes[t + 1] == codes[t] + 1 and not (stop_at_slices and ends[t]):
                    row[t] += row[t + 1]
            found += row
    starts = torch.tensor(as_rows(batch, batch.get("learning_mask", everywhere))).flatten()
    return starts * torch.tensor(lengths[False]), starts * torch.tensor(lengths[True])


def found_lengths(loss, batch):
    out = loss(batch)
    return torch.tensor(as_rows(batch, batch["td_error"].sqrt())).flatten().round().long(), out


@pytest.mark.parametrize("name", LAYOUTS)
def test_steps_are_joined_exactly_where_one_follows_the_other(name):
    batch = LAYOUTS[name][0]()
    longest, within_slices = true_lengths(batch)
    lengths, out = found_lengths(counting_loss(), batch)
    assert (within_slices <= lengths).all() and (lengths <= longest).all()
    assert_close(out["path_length"], lengths[lengths > 0].float().mean())
    assert out["path_length"] < 1.1 if "random" in name else out["path_length"] > 1.5


@pytest.mark.parametrize("name", [name for name, (_, marked) in LAYOUTS.items() if marked])
def test_markers_alone_are_enough_where_observations_tell_nothing(name):
    batch = LAYOUTS[name][0]()
    longest, within_slices = true_lengths(batch)
    lengths, _ = found_lengths(counting_loss("symbol"), batch)
    assert (within_slices <= lengths).all() and (lengths <= longest).all()


def test_a_plain_buffer_is_told_apart_by_its_observations_alone():
    batch = slices(collect(frames=9), buffer=ReplayBuffer)
    assert (found_lengths(counting_loss(), batch)[0] <= true_lengths(batch)[0]).all()
    lengths, _ = found_lengths(counting_loss(compare_observations=False), batch)
    assert (lengths > true_lengths(batch)[0]).any()


def test_a_step_counter_makes_a_plain_buffer_safe_for_discrete_observations():
    batch = sample(collect(Numbered().append_transform(StepCounter())), 400, buffer=ReplayBuffer)
    assert_close(found_lengths(counting_loss("symbol"), batch)[0], true_lengths(batch)[0])


@pytest.mark.parametrize("marked", [False, True])
def test_the_repeated_last_steps_of_a_rollout_to_every_end_are_padding(marked):
    env = SerialEnv(6, [lambda first=first: Numbered(first) for first in range(6)])
    batch = (env.append_transform(InitTracker()) if marked else env).rollout(20, break_when_all_done=True)
    counting_loss()(batch)
    lengths = [LENGTHS[int(episode) % len(LENGTHS)] for episode in batch["observation"][:, 0, 0]]
    assert set(lengths) == set(LENGTHS) and (batch["td_error"] > 0).sum(-1).tolist() == lengths


def test_time_can_be_any_dimension():
    batch = collect(three_envs())
    loss = PCLLoss.from_specs(Unbounded(2), Categorical(2), hidden=(4,), reduction="none")
    expected = loss(batch)["loss_value"]
    unnamed = batch.transpose(0, 1).clone().rename(None, None)
    loss.time_dim = 0
    assert_close(loss(unnamed)["loss_value"], expected.T)
    assert_close(unnamed["td_error"], batch["td_error"].T)
    assert_close(loss.value_estimator(unnamed)["advantage"][..., 0].square(), batch["td_error"].T)


def test_changing_one_slice_leaves_its_neighbours_from_the_same_episode_alone():
    batch = slices(collect(frames=9))
    loss = PCLLoss.from_specs(Unbounded(2), Categorical(2), hidden=(4,))
    changed = batch.clone()
    changed["next", "reward"][4:8] += 1
    loss(batch), loss(changed)
    assert (batch["td_error"] != changed["td_error"]).nonzero().flatten().tolist() == [4, 5, 6, 7]


def test_a_truncation_flag_on_every_step_cuts_nothing():
    batch, loss = collect(), counting_loss()
    flagged = batch.clone().set(("next", "truncated"), torch.ones_like(batch["next", "done"]))
    assert loss(flagged)["path_length"] == loss(batch)["path_length"] > 1


def test_compact_observations_need_the_reconstructor_and_then_work():
    compact = collect(compact_obs=True)
    with pytest.raises(KeyError, match="NextStateReconstructor"):
        counting_loss()(compact)
    batch, loss = NextStateReconstructor()(compact), counting_loss()
    unknown = batch["next", "observation"].isnan().all(-1) & ~batch["next", "terminated"][:, 0]
    lengths, out = found_lengths(loss, batch)
    # A step whose outcome is unknown ends its paths instead of being part of them.
    assert unknown.any()
    assert_close(lengths, true_lengths(batch.clone().set("validity_mask", ~unknown))[0])
    assert gradient(total(out), loss.parameters()).isfinite().all()


@pytest.mark.parametrize("reader", [counting_loss, SoftPathEstimator])
def test_multi_step_data_is_refused_with_the_reason(reader):
    with pytest.raises(ValueError, match=r"MultiStep.*log-probabilities of the skipped steps"):
        reader()(collect(postproc=MultiStep(gamma=0.9, n_steps=3)))


def test_an_empty_batch_is_refused():
    with pytest.raises(ValueError, match=r"batch size of \(0,\)"):
        counting_loss()(collect()[:0])
