import pytest
import torch
from torchrl.envs import check_env_specs

from offpath.envs import Copy

LEFT, RIGHT = 0, 1


def solver(env, fails=False):
    def act(tensordict):
        return tensordict.set("action", env.action_index(RIGHT, 1, (tensordict["observation"] + fails) % 5))

    return act


def play(env, policy):
    rows = env.rollout(100, policy, break_when_all_done=True)
    done = rows["next", "done"][..., 0]
    live = done.cumsum(-1) - done.int() == 0
    return (rows["next", "reward"][..., 0] * live).sum(-1), live.sum(-1)


def scripted(env, moves):
    """The rewards and last step of one episode, for (move, write, symbol or None for the one in view)."""
    step, rewards = env.reset(), []
    for move, write, symbol in moves:
        assert not step["done"]
        action = env.action_index(
            move, write, step["observation"] if symbol is None else torch.tensor(symbol)
        )
        step = env.step(step.set("action", action))["next"]
        rewards.append(step.pop("reward").item())
    return rewards, step


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("batch_size", [(), 3, (2, 3)])
def test_specs(batch_size, device):
    check_env_specs(Copy(batch_size, device=device))


@pytest.mark.parametrize("level", [2, 11, 30])
def test_copying_earns_one_a_symbol_on_inputs_of_three_lengths(level):
    env = Copy(60, level=level)
    returns, lengths = play(env, solver(env))
    assert torch.equal(returns, lengths.float()) and set(lengths.tolist()) == {level, level + 1, level + 2}


def test_a_wrong_symbol_costs_a_half_and_ends_the_episode():
    env = Copy(20)
    returns, lengths = play(env, solver(env, fails=True))
    assert (returns == -0.5).all() and (lengths == 1).all()


def test_the_head_leaves_the_tape_and_a_symbol_that_is_not_written_is_ignored():
    rewards, step = scripted(Copy(), [(LEFT, 0, 3), (LEFT, 0, 4), (RIGHT, 0, 0)])
    assert rewards == [0, 0, 0] and step["observation"] == 5 and step["previous_action"] == RIGHT


def test_running_out_of_time_replaces_even_the_last_reward():
    def seeded(seed):
        env = Copy(level=2)
        env.set_seed(seed)
        return env

    last_rewards = set()
    for seed in range(10):
        length = int(play(env := seeded(seed), solver(env))[1])
        # Waiting takes pairs of steps, so the last symbol falls on the limit or one step past it.
        moves = [(LEFT, 0, 0), (RIGHT, 0, 0)] * ((length + 5) // 2) + [(RIGHT, 1, None)] * length
        rewards, step = scripted(seeded(seed), moves)
        assert step["terminated"]
        last_rewards.add((len(moves) - (2 * length + 4), rewards[-1]))
    assert last_rewards == {(0, 1), (1, -1)}


def test_random_play_has_the_reference_return():
    returns, _ = play(Copy(20_000, level=30), None)
    assert returns.mean() == pytest.approx(-0.25, abs=0.015)


def test_the_batch_shares_a_level_that_rises_once_a_round_and_stops_at_30():
    env = Copy(100, level=27)
    levels = []
    for _ in range(6):
        _, lengths = play(env, solver(env))
        levels.append(env.level)
        assert lengths.min() == env.level
    assert levels == [27, 28, 29, 30, 30, 30]


@pytest.mark.parametrize(
    ("outcomes", "level"), [("+" * 9, 2), ("+" * 10, 3), ("+" * 9 + "-" + "+" * 9, 2), ("-" + "+" * 10, 3)]
)
@pytest.mark.parametrize("batched", [False, True])
def test_promotion_takes_ten_successes_in_a_row(outcomes, level, batched):
    env, fails = Copy(len(outcomes) if batched else ()), torch.tensor([each == "-" for each in outcomes])
    for each in [fails] if batched else fails:
        play(env, solver(env, each))
    env.reset()
    assert env.level == level


def test_successes_that_end_together_are_no_streak():
    env = Copy(40)
    env.rollout(30, solver(env, fails=torch.arange(40) % 4 == 0), break_when_any_done=False)
    assert env.level == 2
    env.rollout(30, solver(env), break_when_any_done=False)
    assert env.level > 4


def test_failures_of_an_abandoned_round_do_not_hold_the_next_one_back():
    env = Copy(10, level=10)
    env.rollout(3, solver(env, fails=torch.arange(10) < 5), break_when_any_done=False)
    play(env, solver(env))
    env.reset()
    assert env.level == 11


def test_a_frozen_curriculum_stays():
    env = Copy(50, level=5, curriculum=False)
    for _ in range(3):
        play(env, solver(env))
    assert env.level == 5


def test_resetting_some_envs_leaves_the_others_playing():
    env = Copy(30, curriculum=False)
    rows = env.rollout(20, solver(env), break_when_any_done=False)
    assert (rows["next", "reward"] == 1).all() and rows["next", "done"].sum(1).min() >= 5


def test_a_seed_fixes_the_inputs():
    def first_symbols(seed):
        env = Copy(20)
        env.set_seed(seed)
        return env.reset()["observation"].tolist()

    assert first_symbols(1) == first_symbols(1) != first_symbols(2)


@pytest.mark.parametrize("options", [{"level": 0}, {"level": 31}, {"batch_size": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Copy(**options)
