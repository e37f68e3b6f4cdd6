import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from offpath.functional import path_returns
from tests.library.support import doubled, episodes, outputs_of, pcl, slow_paths

gammas, limits = st.sampled_from([0.0, 0.3, 0.99, 1.0]), st.integers(1, 12)
numbers = st.floats(-100, 100)
lengths = st.lists(st.integers(1, 6), min_size=2, max_size=5)


@given(st.lists(st.tuples(numbers, numbers, st.booleans()), min_size=1, max_size=20), gammas, limits)
def test_path_returns_equal_the_slow_loop(steps, gamma, path_length):
    def slow(start, limit):
        total = 0.0
        for j, (reward, next_value, linked) in enumerate(steps[start:]):
            total += gamma**j * reward
            if j + 1 == limit or not linked or start + j + 1 == len(steps):
                return total + gamma ** (j + 1) * next_value

    reward, next_value, linked = torch.tensor(steps, dtype=torch.float64).T
    expected = [[slow(start, limit + 1) for limit in range(path_length)] for start in range(len(steps))]
    expected = torch.tensor(expected, dtype=torch.float64)
    assert_close(path_returns(reward, next_value, linked.bool(), gamma, path_length), expected[:, -1])
    assert_close(
        path_returns(reward, next_value, linked.bool(), gamma, path_length, every_length=True), expected
    )


@given(lengths, gammas, limits, st.integers(0, 999))
def test_residuals_equal_the_slow_loop_under_random_masks(lengths, gamma, path_length, seed):
    torch.manual_seed(seed)
    batch = doubled(episodes(lengths, terminal=(torch.rand(len(lengths)) < 0.5).tolist()))
    loss = pcl(temperature=0.5, path_length=path_length).double().make_value_estimator(gamma=gamma)
    real, cut = torch.rand(len(batch)) < 0.7, batch.clone()
    cut["next", "done"][:-1, 0] |= ~real[1:]
    expected, _, _ = slow_paths(
        cut, *outputs_of(loss, cut), gamma=gamma, temperature=0.5, path_length=path_length
    )
    batch["observation"][~real] = batch["next", "reward"][~real] = torch.nan
    loss(batch.set(("collector", "mask"), real))
    assert_close(batch["td_error"], real * expected.detach().square())


@given(lengths, gammas, limits, st.integers(0, 999), st.sampled_from([1e3, torch.nan]))
def test_a_change_to_one_episode_never_alters_anothers_residuals(lengths, gamma, path_length, seed, change):
    torch.manual_seed(seed)
    batch = episodes(lengths, terminal=(torch.rand(len(lengths)) < 0.5).tolist())
    loss = pcl(path_length=path_length, front_padding=seed % 2 == 0, reduction="none")
    chosen = torch.repeat_interleave(torch.tensor(lengths)) == seed % len(lengths)
    changed = batch.clone()
    changed["next", "reward"][chosen] += change
    changed["observation"][chosen] += 1
    before, after = (loss.make_value_estimator(gamma=gamma)(each)["loss_value"] for each in (batch, changed))
    assert torch.equal(before[~chosen], after[~chosen]) and (before[chosen] != after[chosen]).all()


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"\(3,\), \(3, 1\), \(3,\)"):
        path_returns(torch.zeros(3), torch.zeros(3, 1), torch.ones(3).bool(), 0.9, 2)
