import pickle

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ListStorage, TensorDictReplayBuffer

from offpath import EpisodeReplayBuffer
from offpath.data import RandomEvictionWriter, ReturnSampler
from offpath.envs import Copy
from tests.library.support import assert_frequencies


def labelled(returns, first=0):
    """Episodes of two steps, which hold their number."""
    reward = torch.tensor(returns).float()[:, None, None].expand(-1, 2, 1) / 2
    done = torch.tensor([[False], [True]]).expand_as(reward)
    label = torch.arange(first, first + len(returns))[:, None].expand(-1, 2)
    return TensorDict(label=label, next={"reward": reward, "done": done}, batch_size=label.shape).clone()


def formula(returns, alpha):
    weights = (alpha * torch.tensor(returns).double()).exp()
    return 0.1 / len(returns) + 0.9 * weights / weights.sum()


def probabilities(buffer):
    return buffer.sampler.probabilities(buffer.storage)


def stored_labels(buffer):
    return [int(episode["label"][0]) for episode in buffer.storage[:]]


@pytest.mark.parametrize("alpha", [0.0, 0.5, 2.0])
def test_frequencies_match_the_papers_formula(alpha):
    returns, draws = [0.0, 1.0, 3.0, -5.0, 2.5], 20_000
    buffer = EpisodeReplayBuffer(10, alpha=alpha)
    buffer.extend(labelled(returns))
    assert_close(probabilities(buffer), formula(returns, alpha))
    assert_frequencies(buffer.sample(draws)["label"][::2].bincount(), formula(returns, alpha))


def test_large_returns_do_not_overflow():
    buffer = EpisodeReplayBuffer(10, alpha=1.0)
    buffer.extend(labelled([1e6, 1e6 + 1, -1e6]))
    assert_close(probabilities(buffer), formula([0, 1, -1e3], 1.0))


def test_eviction_is_uniform_and_priorities_follow_it():
    evicted = torch.zeros(4).long()
    for _ in range(400):
        buffer = EpisodeReplayBuffer(4)
        buffer.extend(labelled([0, 1, 2, 3]))
        buffer.sample(1)
        buffer.extend(labelled([4], first=4))
        evicted[stored_labels(buffer).index(4)] += 1
        assert_close(probabilities(buffer), formula(stored_labels(buffer), 0.5))
    assert_frequencies(evicted, torch.full((4,), 0.25))


def test_a_batch_that_overfills_the_buffer_is_kept_whole():
    buffer = EpisodeReplayBuffer(5)
    buffer.extend(labelled([0] * 3))
    buffer.extend(labelled([0] * 4, first=3))
    assert len(buffer) == 5 and {3, 4, 5, 6} < set(stored_labels(buffer))
    with pytest.raises(ValueError, match="6 items at once to a storage with room for 5"):
        buffer.extend(labelled([0] * 6))


def test_the_parts_work_in_a_buffer_of_padded_rows():
    rows = labelled([2.0, 4.0, 6.0])
    rows["collector", "mask"] = torch.tensor([[True, True], [True, False], [True, True]])
    rows["next", "reward"][1, 1] = torch.nan
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(3), sampler=ReturnSampler(), writer=RandomEvictionWriter()
    )
    buffer.extend(rows[:2])
    buffer.add(rows[2])
    assert_close(probabilities(buffer), formula([2, 2, 6], 0.5))
    assert buffer.sample(5).shape == (5, 2)


@pytest.mark.parametrize("layout", ["padded", "cat"])
def test_a_collectors_episodes_are_stored_whole(layout):
    batch = next(iter(Collector(Copy(4), frames_per_batch=16, trajs_per_batch=7, traj_format=layout)))
    buffer = EpisodeReplayBuffer(10)
    buffer.extend(batch)
    assert len(buffer) == 7
    for episode in buffer.storage[:]:
        assert episode["next", "done"].flatten().tolist() == [False] * (len(episode) - 1) + [True]
        assert episode["previous_action"][0] == 20


def test_a_restored_buffer_samples_alike():
    first, second = (EpisodeReplayBuffer(4, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))
    first.extend(labelled([0, 1, 2]))
    second.load_state_dict(first.state_dict())
    assert torch.equal(first.sample(20)["label"], second.sample(20)["label"])


def test_unfinished_episodes_and_nan_returns_are_refused():
    buffer = EpisodeReplayBuffer(4)
    with pytest.raises(ValueError, match="cut off"):
        buffer.extend(labelled([1.0])[:, :1])
    buffer.extend(labelled([1.0, torch.nan]))
    with pytest.raises(ValueError, match="episode 1 has no finite return"):
        buffer.sample(1)


def test_demonstrations_are_never_evicted_and_share_the_top_priority():
    buffer = EpisodeReplayBuffer(5, demonstrations=labelled([1.0, 2.0]))
    for first in range(2, 62, 3):
        buffer.extend(labelled([0.0, 7.0, 3.0], first))
    labels = stored_labels(buffer)
    assert labels[:2] == [0, 1] and sorted(labels[2:]) == [59, 60, 61]
    assert_close(
        probabilities(buffer), formula([7, 7, *({59: 0, 60: 7, 61: 3}[each] for each in labels[2:])], 0.5)
    )
    with pytest.raises(ValueError, match="room for 3"):
        buffer.extend(labelled([0.0] * 4))


def ragged(lengths, first=0):
    """Episodes laid end to end, whose steps are numbered from `first`."""
    done = torch.cat([torch.arange(length) == length - 1 for length in lengths])[:, None]
    label = torch.arange(first, first + len(done))
    return TensorDict(
        label=label, next={"reward": torch.ones(len(done), 1), "done": done}, batch_size=len(done)
    )


def contents(buffer):
    return [episode["label"].tolist() for episode in buffer.storage[:]]


def test_ragged_episodes_and_their_returns_survive_many_evictions():
    buffer, expected = EpisodeReplayBuffer(7), {}
    for first in range(0, 3000, 100):
        lengths = torch.randint(1, 9, (3,)).tolist()
        steps = ragged(lengths, first)
        for slot, episode in zip(buffer.extend(steps).tolist(), steps["label"].split(lengths), strict=True):
            expected[slot] = episode.tolist()
        assert contents(buffer) == [expected[slot] for slot in sorted(expected)]
        assert_close(probabilities(buffer), formula([len(each) for each in contents(buffer)], 0.5))


def test_evicted_steps_give_their_room_back():
    buffer = EpisodeReplayBuffer(4)
    for _ in range(50):
        buffer.extend(ragged([10, 10]))
    assert len(buffer.storage._rows) <= 1.5 * (40 + 20)


def test_a_stored_episode_can_be_edited_in_place():
    buffer = EpisodeReplayBuffer(4)
    buffer.extend(ragged([2, 1], first=1))
    buffer.storage[0].zero_()
    assert contents(buffer) == [[0, 0], [3]]


def test_the_buffer_shares_no_memory_with_its_input_or_its_samples():
    buffer, steps = EpisodeReplayBuffer(4), ragged([2, 1], first=1)
    buffer.extend(steps)
    for each in (steps, buffer[:1], buffer.sample(4)):
        each.zero_()
    assert contents(buffer) == [[1, 2], [3]]


def test_a_dumped_buffer_loads_and_grows(tmp_path):
    first, second = EpisodeReplayBuffer(4), EpisodeReplayBuffer(4)
    first.extend(ragged([2, 1]))
    first.dumps(tmp_path)
    second.loads(tmp_path)
    second.extend(ragged([1], first=9))
    assert contents(second) == [[0, 1], [2], [9]]


@pytest.mark.parametrize("route", ["state_dict", "pickle"])
def test_the_list_storage_of_the_first_release_still_loads(route):
    old, buffer = EpisodeReplayBuffer(4), EpisodeReplayBuffer(4)
    old.set_storage(ListStorage(4), collate_fn=torch.cat)
    old.writer.register_storage(old.storage)
    old.extend(ragged([2, 1]))
    if route == "pickle":
        buffer = pickle.loads(pickle.dumps(old))
    else:
        buffer.load_state_dict(old.state_dict())
    buffer.extend(ragged([3], first=7))
    assert contents(buffer) == [[0, 1], [2], [7, 8, 9]]
    assert_close(probabilities(buffer), formula([2, 1, 3], 0.5))
