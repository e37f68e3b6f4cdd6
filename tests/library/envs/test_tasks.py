"""Every task against its rules, written out again on plain lists."""

from itertools import product

import pytest
import torch
from torchrl.envs import check_env_specs

from offpath import PCLLoss, UnifiedPCLLoss, envs

ALGORITHMIC = [name for name in envs.__all__ if name != "SyntheticTree"]


def digit_sum(rows):
    digits, carry = [], 0
    for column in zip(*rows, strict=True):
        carry, digit = divmod(sum(column) + carry, 3)
        digits.append(digit)
    return digits + [carry] * (carry > 0)


TARGETS = {
    "Copy": lambda rows: rows[0],
    "DuplicatedInput": lambda rows: rows[0][::2],
    "RepeatCopy": lambda rows: rows[0] + rows[0][::-1] + rows[0],
    "Reverse": lambda rows: rows[0][::-1],
    **dict.fromkeys(["ReversedAddition", "ReversedAddition3", "HardReversedAddition"], digit_sum),
}


def make(name, count, level, seed=0):
    env = getattr(envs, name)(count, level=level, curriculum=False)
    env.set_seed(seed)
    return env


def episodes(env, policy):
    """For each env, its steps as (observation, action, reward)."""
    rows = env.rollout(200, policy, break_when_all_done=True)
    lengths = rows["next", "terminated"][..., 0].int().argmax(-1) + 1
    columns = [
        each.tolist() for each in (rows["observation"], rows["action"], rows["next", "reward"][..., 0])
    ]
    return [list(zip(*each, strict=True))[:length] for *each, length in zip(*columns, lengths, strict=True)]


def moving(moves):
    return lambda td: td.set("action", torch.full(td.shape, next(moves)))


def read_inputs(env):
    """The inputs, as a head that walks along each row sees them."""
    rows = []
    for row in range(env.rows):
        env.set_seed(0)
        walks = episodes(env, moving(iter([3] * row + [1] * 200)))
        rows.append([[seen for seen, _, _ in walk[row:] if seen != env.base] for walk in walks])
    env.set_seed(0)
    return [list(each) for each in zip(*rows, strict=True)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("batch_size", [(), (2, 3)])
@pytest.mark.parametrize("name", envs.__all__)
def test_specs(name, batch_size, device):
    check_env_specs(getattr(envs, name)(batch_size, device=device))


@pytest.mark.parametrize("name", ALGORITHMIC)
def test_the_solver_earns_the_full_reward_at_every_level(name):
    for level in range(1, 31):
        env = make(name, 12, level, seed=level)
        played = episodes(env, env.solve)
        state = env._episodes
        for steps, symbols, length in zip(played, state["symbols"], state["length"], strict=True):
            target = TARGETS[name](symbols[:, :length].tolist())
            assert [action // (2 * env.moves) for _, action, reward in steps if reward] == target
            assert sum(reward for _, _, reward in steps) == len(target)


@pytest.mark.parametrize("name", ALGORITHMIC)
def test_the_target_follows_from_what_the_head_sees(name):
    env = make(name, 30, level=4)
    inputs = read_inputs(env)
    assert {len(rows[0]) for rows in inputs} == ({4, 6} if name == "DuplicatedInput" else {4, 5, 6})
    for rows, steps in zip(inputs, episodes(env, env.solve), strict=True):
        assert [action // (2 * env.moves) for _, action, reward in steps if reward] == TARGETS[name](rows)
        assert name != "DuplicatedInput" or rows[0][::2] == rows[0][1::2]


@pytest.mark.parametrize("name", ALGORITHMIC)
def test_the_solver_acts_on_what_it_has_seen_alone(name):
    env, chosen = make(name, 2000, level=2), {}
    for steps in episodes(env, env.solve):
        for clock, (_, action, _) in enumerate(steps):
            history = tuple(seen for seen, _, _ in steps[: clock + 1])
            assert chosen.setdefault(history, action) == action


@pytest.mark.parametrize(
    ("name", "actions", "limit"),
    [
        ("Copy", 20, lambda n: 2 * n + 4),
        ("DuplicatedInput", 20, lambda n: n + n // 2 + 4),
        ("RepeatCopy", 20, lambda n: 4 * n + 4),
        ("Reverse", 8, lambda n: 2 * n + 4),
        ("ReversedAddition", 24, lambda n: 2 * n + 4),
        ("ReversedAddition3", 24, lambda n: 3 * n + 4),
    ],
)
def test_the_step_after_the_time_limit_costs_one(name, actions, limit):
    env = make(name, 10, level=4)
    inputs = read_inputs(env)
    idle = episodes(env, lambda td: td.set("action", torch.zeros(10, dtype=torch.long)))
    assert env.action_spec.space.n == actions
    for rows, steps in zip(inputs, idle, strict=True):
        assert [reward for _, _, reward in steps] == [0] * limit(len(rows[0])) + [-1]


@pytest.mark.parametrize(
    ("name", "first", "window"),
    [("DuplicatedInput", 2, 10), ("RepeatCopy", 2, 50), ("Reverse", 1, 50), ("ReversedAddition3", 2, 10)],
)
def test_each_curriculum_has_its_first_level_and_window(name, first, window):
    for count, level in ((window - 1, first), (window, first + 1)):
        env = getattr(envs, name)(count)
        episodes(env, env.solve)
        env.reset()
        assert env.level == level
    assert envs.HardReversedAddition().level == 30


@pytest.mark.parametrize(("depth", "seed"), list(product([1, 6], range(4))))
def test_the_best_of_all_walks_earns_the_depth_and_is_the_solvers(depth, seed):
    walks = torch.tensor(list(product([0, 1], repeat=depth)))
    env, turns = envs.SyntheticTree(len(walks), depth=depth, tree_seed=seed), iter(walks.T)
    rows = env.rollout(99, lambda td: td.set("action", next(turns)))
    returns = rows["next", "reward"].sum((1, 2))
    assert rows.shape[1] == depth and rows["next", "observation"][:, -1].unique().numel() == len(walks)
    assert returns.max() == pytest.approx(depth, rel=1e-5)
    assert torch.equal(env.rollout(99, env.solve)["action"][0], walks[returns.argmax()])


def test_the_papers_tree_is_fixed_by_its_own_seed():
    first, same, other = (envs.SyntheticTree(3, tree_seed=seed) for seed in (1, 1, 2))
    same.set_seed(99)
    assert torch.equal(first.rewards, same.rewards) and not torch.equal(first.rewards, other.rewards)
    rows = first.rollout(40, first.solve, break_when_any_done=False)
    assert rows["next", "reward"].sum((1, 2)).tolist() == pytest.approx([40] * 3, rel=1e-5)
    assert rows["next", "terminated"][0, :, 0].nonzero().flatten().tolist() == [19, 39]


@pytest.mark.parametrize(("kind", "per_node"), [(PCLLoss, 3), (UnifiedPCLLoss, 2)])
def test_the_default_networks_for_the_tree_are_tables(kind, per_node):
    env = envs.SyntheticTree(2)
    loss = kind.from_specs(env.observation_spec, env.action_spec)
    assert sum(each.numel() for each in loss.parameters()) == per_node * (2**21 - 1)
    assert loss(env.rollout(20, loss.policy()))["log_prob"] == pytest.approx(-0.693147)
    with pytest.raises(ValueError, match="too many for a one-hot code"):
        kind.from_specs(env.observation_spec, env.action_spec, hidden=(64,))
