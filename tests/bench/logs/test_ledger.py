"""Every row and its reward are accounted for, and the transitions are the true ones, in every layout."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.summary import summarize
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import read, table, warned

# Each episode's rewards, and whether it is terminal.
EPISODES = st.lists(
    st.tuples(st.lists(st.integers(-9, 9), min_size=1, max_size=5), st.booleans()), min_size=1, max_size=5
).map(lambda episodes: [([1, 2, 3], True), *episodes])


def row(episode, step, action=np.nan, reward=np.nan, terminated=False, truncated=False):
    observed = {"episode": episode, "obs_0": episode + 0.5, "obs_1": step + 0.5}
    return observed | {"action": action, "reward": reward, "terminated": terminated, "truncated": truncated}


def plain(number, rewards, terminal):
    last = len(rewards) - 1
    return [
        row(
            number,
            step,
            number + step / 8 + 1,
            reward,
            terminal and step == last,
            not terminal and step == last,
        )
        for step, reward in enumerate(rewards)
    ]


def final_row(rows, filler=np.nan, flag_on_it=False):
    final = row(rows[0]["episode"], len(rows), filler, filler)
    if not flag_on_it:
        return [*rows, final]
    flags = {key: rows[-1][key] for key in ("terminated", "truncated")}
    return [*rows[:-1], rows[-1] | dict.fromkeys(flags, False), final | flags]


def late(rows, roles, filler=np.nan):
    whole = final_row(rows, filler, flag_on_it=True)
    return [each | {role: whole[index - 1][role] for role in roles} for index, each in enumerate(whole)]


def held(rows):
    if not rows[-1]["terminated"]:
        return rows
    return [*rows, *[row(rows[0]["episode"], len(rows), 1, 5, terminated=True)] * 2]


def with_next(rows):
    return [each | {"next_obs_0": each["obs_0"], "next_obs_1": each["obs_1"] + 1} for each in rows]


def padded(rows):
    return [*rows, *[row(rows[0]["episode"], 0, 0, 0) | {"obs_0": 0, "obs_1": 0}] * 2]


# How an episode's rows are written, the options that read them, and whether its final observation is kept.
LAYOUTS = {
    "steps": (list, {}, False),
    "next observations": (with_next, {}, True),
    "final row": (final_row, {}, True),
    "final row with the flag": (lambda rows: final_row(rows, flag_on_it=True), {}, True),
    "final row of zeros": (lambda rows: final_row(rows, 0, True), {"layout": "final-row"}, True),
    "reset row": (lambda rows: late(rows, ["action", "reward"]), {}, True),
    "reset row of zeros": (lambda rows: late(rows, ["action", "reward"], 0), {"layout": "reset-first"}, True),
    "late reward": (lambda rows: late(rows, ["reward"]), {}, True),
    "autoreset": (lambda rows: final_row(rows, 0), {"layout": "autoreset"}, True),
    "held flag": (held, {"layout": "held-flag"}, False),
    "padded": (padded, {}, False),
}


def interleaved(frame):
    return frame.iloc[np.argsort(frame.groupby("episode").cumcount().to_numpy(), kind="stable")]


def timed(frame):
    return frame.assign(when=pd.date_range("2031-01-01", periods=len(frame), freq="h"))


# How the episodes' rows are put together.
ARRANGEMENTS = {
    "as they are": (lambda frame: frame, {}),
    "without ids": (lambda frame: frame.drop(columns="episode"), {}),
    "as arrays": (lambda frame: {name: cells.to_numpy() for name, cells in frame.items()}, {}),
    "newest first": (lambda frame: timed(frame).iloc[::-1], {"columns": {"time": "when"}}),
    "shuffled": (lambda frame: timed(frame).sample(frac=1, random_state=0), {"columns": {"time": "when"}}),
}
# Nothing in these tells padding, or a flag that stays set, from the next episode's steps.
AMBIGUOUS = {("padded", "without ids"), ("held flag", "without ids")}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(episodes=EPISODES, arrangement=st.sampled_from(list(ARRANGEMENTS)))
def test_the_ledger_balances_and_the_transitions_are_the_true_ones(layout, episodes, arrangement):
    (written, options, has_final), (arranged, more) = LAYOUTS[layout], ARRANGEMENTS[arrangement]
    steps = [plain(number, *episode) for number, episode in enumerate(episodes)]
    frame = pd.DataFrame([each for rows in steps for each in written(rows)])
    logs = read(arranged(frame), ends="cut", **options, **more)
    ledger, found = summarize(logs)["ledger"], as_tensordict(logs.steps)
    parts = [ledger["transitions"], *ledger["left_out"]]
    assert sum(each["rows"] for each in parts) == ledger["read"]["rows"] == len(frame)
    assert sum(each["reward"] for each in parts) == ledger["read"]["reward"] == frame["reward"].sum()
    assert ledger["transitions"] == {"rows": len(found), "reward": found["next", "reward"].sum().item()}
    seen = found["next", "reward"].sum().item() / found["next", "done"].sum().item()
    assert summarize(logs)["training_mean_return"] == pytest.approx(seen)
    if (layout, arrangement) in AMBIGUOUS:
        return
    made = np.column_stack(
        [found[key] for key in ("observation", "action", ("next", "reward"), ("next", "terminated"))]
    )
    true = [
        [each[key] for key in ("obs_0", "obs_1", "action", "reward", "terminated")]
        for rows in steps
        for each in rows
        if has_final or not each["truncated"]
    ]
    assert sorted(made.tolist()) == true
    going_on = ~found["next", "terminated"].flatten()
    moves = (found["next", "observation"] - found["observation"])[going_on]
    assert moves.tolist() == [[0, 1]] * len(moves)


def outcomes():
    frame = table([(4, False)] * 6).drop(columns=["terminated", "truncated"])
    return frame.assign(reward=np.where(frame["obs_1"] == 3.5, 1 - 2 * (frame["episode"] % 2), 0))


def test_losing_most_of_the_reward_stops_the_reading_though_the_rewards_cancel():
    with pytest.raises(UserError, match=r"6 of 24 rows .* 100% of the reward.*--ends terminal"):
        read(outcomes())


def test_terminal_ends_bring_each_outcome_to_training():
    found = as_tensordict(read(outcomes(), ends="terminal").steps)["next"]
    assert found["reward"][found["terminated"]].tolist() == [1, -1] * 3


def test_a_loss_that_the_user_accepts_shows_in_the_mean_return():
    summary = summarize(read(outcomes().assign(reward=lambda frame: frame["reward"].abs()), ends="cut"))
    assert (summary["mean_return"], summary["training_mean_return"]) == (1, 0)


def test_a_loss_out_of_proportion_is_warned_of():
    frame = table([(20, False)] * 3).assign(reward=lambda frame: 1 + 9 * frame["truncated"])
    assert warned(read(frame.drop(columns="truncated")), "34% of the reward")


def test_an_outcome_on_a_row_without_an_action_is_not_lost_in_silence():
    frame = outcomes().assign(action_0=lambda frame: frame["action_0"].mask(frame["obs_1"] == 3.5))
    with pytest.raises(UserError, match="--layout late-reward"):
        read(frame)
    assert read(frame, layout="late-reward").steps.rewards.tolist() == [0, 0, 1, 0, 0, -1] * 3


@pytest.mark.parametrize(
    ("ids", "options"), [({"episode": range(5)}, {}), ({}, {"time_limit": 1})], ids=["ids", "no ids"]
)
def test_episodes_of_one_step_are_read_with_terminal_ends(ids, options):
    frame = pd.DataFrame({"obs": np.arange(5) / 2, "action": 1.0, "reward": range(5), **ids})
    with pytest.raises(UserError, match=r"no step is left.*--ends terminal"):
        read(frame, **options)
    assert read(frame, ends="terminal", **options).steps.terminated.tolist() == [True] * 5


def test_terminal_ends_leave_flagged_cuts_gaps_and_time_limits_alone():
    frame = table([(3, False), (6, True), (2, True)]).assign(terminated=False, step=range(11)).drop(index=5)
    steps = read(frame, ends="terminal").steps
    assert steps.terminated[steps.ends].tolist() == [False, False, True, True]
    frame = table([(3, False), (5, False)]).drop(columns=["terminated", "truncated"])
    steps = read(frame, ends="terminal", time_limit=5).steps
    assert steps.terminated[steps.ends].tolist() == [True, False]


def test_a_run_of_the_first_release_reads_its_source_as_it_did_then(tmp_path):
    outcomes().assign(is_first=np.arange(24) % 2 == 0).to_csv(path := tmp_path / "log.csv")
    then = read(path, ends="cut", columns={"episode_start": []})
    stored = json.loads(json.dumps(asdict(LogsRecipe.of(then, path, Reading(), "none"))))
    for later in ("encoding", "mask_names", "has_reward", "provenance"):
        del stored[later]
    assert LogsRecipe.from_json(stored, None).read().lengths.tolist() == [4] * 6
