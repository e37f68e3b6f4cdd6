"""Categories, labels, costs, missing values, masks, propensities and groups, from a log to a prediction."""

import numpy as np
import pandas as pd
import pytest

from offpath import PCLLoss
from offpath_bench import load_logs, load_run
from offpath_bench.data.logs.formats.minari_writer import write_minari
from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.sources import read_logs
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import read, table, transitions, warned

SIDES = ["west", "east", " west ", "none", "east", "west", "east", "none", "west", "east"]


@pytest.mark.parametrize("kind", [object, "category", "string"])
def test_words_become_one_hot(kind):
    logs = read(table().assign(obs_0=pd.Series(SIDES, dtype=kind)))
    assert logs.encoding.encoded_names(logs.observation_names) == [
        "obs_0=east",
        "obs_0=none",
        "obs_0=west",
        "obs_1",
    ]
    assert logs.steps.observations[:4].tolist() == [
        [0, 0, 1, 0.5],
        [1, 0, 0, 1.5],
        [0, 0, 1, 2.5],
        [0, 1, 0, 0.5],
    ]


def test_ids_and_their_next_ones_share_their_categories(tmp_path):
    big = 10**17
    frame = pd.DataFrame({"state": [big + 1, 5], "next_state": [5, big + 2], "action": 0, "reward": 1})
    frame.to_csv(tmp_path / "log.csv")
    for source in (frame, tmp_path / "log.csv"):
        found = transitions(source, categorical="state")
        assert (found["observation"], found["next", "observation"]) == (
            [[0, 1, 0], [1, 0, 0]],
            [[1, 0, 0], [0, 0, 1]],
        )


def test_a_tasks_discrete_observations_are_flattened_as_gymnasium_does():
    frame = pd.DataFrame({"obs": [(20, 3, 1), (12, 10, 0)], "action": [0, 1], "reward": 1, "done": True})
    assert np.argwhere(read(frame, task="Blackjack-v1").steps.observations)[:, 1].tolist() == [
        20,
        35,
        44,
        12,
        42,
        43,
    ]


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ({"obs_0": ["West", "west"] * 5}, "count as different"),
        ({"obs_0": [1, 2, 3, 1, 2] * 2}, "--categorical obs_0"),
    ],
)
def test_doubtful_categories_are_pointed_out(cells, text):
    assert warned(read(table().drop(columns="obs_1").assign(**cells)), text)


@pytest.mark.parametrize("cells", [["1"] * 9 + ["3a"], ["5 kg", "6 kg"] * 5, ["2031-01-01"] * 10])
def test_text_among_or_around_numbers_is_no_category_unless_the_user_says_so(cells):
    with pytest.raises(UserError, match=r"no number.*--categorical obs_0"):
        read(table().assign(obs_0=cells))
    assert (
        read(table().assign(obs_0=cells), categorical="obs_0").spaces.observation_size == len(set(cells)) + 1
    )


THREE = np.arange(10) % 3
ACTIONS = {
    "words": ({"action": np.array(["wait", "call", "mail"])[THREE]}, {}, 3),
    "signs": ({"action": THREE - 1}, {}, 3),
    "from one": ({"action": THREE + 1}, {"discrete_actions": 3}, 3),
    "doses": ({"action": np.array([0.1, 0.25, 5])[THREE]}, {"categorical": "action"}, 3),
    "two columns": ({"action_0": THREE, "action_1": np.arange(10) % 2 * 5}, {}, 6),
    "a word and a number": ({"action_0": ["up", "down"] * 5, "action_1": THREE}, {}, 6),
    "all combinations": ({"action_0": THREE, "action_1": THREE}, {"discrete_actions": 9}, 9),
    "one-hot": ({f"action_{each}": each == THREE for each in range(4)}, {}, 4),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_each_discrete_action_maps_back_to_what_the_log_holds(name):
    columns, options, count = ACTIONS[name]
    logs = read_logs(table().drop(columns="action_0").assign(**columns), Reading(**options), discrete=True)
    assert logs.spaces.actions.choices == count
    assert [logs.encoding.choices[each] for each in logs.steps.actions] == list(
        zip(*columns.values(), strict=True)
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"action_1": ["up", "down"] * 5}, {}, "both discrete and continuous"),
        ({"action_0": ["up", "down"] * 5}, {"discrete_actions": 3}, "should have 3 .* 'down', 'up'"),
        ({"action_0": ["up", "down"] * 5}, {"task": "MountainCar-v0"}, "are text, and the task takes"),
        ({"action_0": THREE + 1}, {"task": "MountainCar-v0"}, "is 3; a discrete action"),
        ({"action_0": [0, 1, 7, 0, 1] * 2}, {"discrete_actions": 3}, "row 2 .* is 7"),
        ({}, {"categorical": "obs_9"}, "for --categorical: unknown"),
    ],
)
def test_actions_that_make_no_choices_are_refused(columns, options, message):
    with pytest.raises(UserError, match=message):
        read(table().assign(**columns), **options)


def test_a_cost_becomes_a_reward():
    costs = table().assign(reward=lambda frame: frame["reward"] * -4)
    assert read(costs, reward_scale=-0.25).steps.sha256 == read(table()).steps.sha256


def test_a_missing_observation_is_filled_in_and_marked():
    frame = table([(3, True)]).assign(obs_0=[2, np.nan, 4], obs_1=["a", "a", None])
    with pytest.raises(UserError, match=r"row 1 .*--missing indicate"):
        read(frame)
    assert transitions(frame, missing="indicate")["observation"] == [[2, 0, 1, 0], [3, 1, 1, 0], [4, 0, 0, 1]]


def test_demonstrations_keep_every_row_and_get_no_made_up_reward():
    frame = table().drop(columns=["reward", "terminated", "truncated"])
    with pytest.raises(UserError, match="--column reward="):
        load_logs(frame)
    steps = load_logs(frame, columns={"reward": []}, action_low=-3, action_high=1).buffer[:]
    assert (len(steps), "reward" in steps["next"]) == (10, False)


def offers(stored_next=False):
    frame = table(stored_next=stored_next).assign(action_0=np.array(["wait", "call"])[THREE % 2])
    return frame.assign(can_wait=THREE != 1, can_call=THREE != 0, p=(THREE + 1) / 4, customer=[*"bbbaaaabcc"])


ROLES = {"action_mask": ["can_wait", "can_call"], "propensity": "p", "group": "customer"}


def test_masks_propensities_and_groups_reach_the_steps():
    found = transitions(offers(), columns=ROLES)
    assert found["action"][:3] == [0, 1, 0]
    assert found["action_mask"][:3] == [[True, False], [False, True], [True, True]]
    assert found["next", "action_mask"][3:6] == [[False, True], [True, True], [True, False]]
    assert found["propensity"][:3] == [0.25, 0.5, 0.75]
    assert found["group"] == [0, 0, 0, 1, 1, 1, 0, 2]


def test_a_loss_from_the_logs_specs_keeps_to_their_masks():
    logs = load_logs(offers(), columns=ROLES)
    steps = logs.buffer[:]
    policy = PCLLoss.from_specs(logs.observation_spec, logs.action_spec).policy()
    drawn = policy(steps.expand(50, *steps.shape).clone())
    assert drawn["action_mask"].gather(-1, drawn["action"].unsqueeze(-1)).all()


@pytest.mark.parametrize(
    ("actions", "masks", "choices"),
    [
        (["mid", "low"], ["mid_ok", "low_ok"], (("mid",), ("low",))),
        ([1, 2], ["can_1", "can_2", "can_3"], ((1,), (2,), (3,))),
    ],
)
def test_the_masks_names_say_which_choice_each_stands_for(actions, masks, choices):
    frame = table().assign(action_0=actions * 5, **dict.fromkeys(masks, True))
    assert read(frame, columns={"action_mask": masks}).encoding.choices == choices


def test_codes_that_one_column_tells_apart_stay_apart():
    logs = read(table().assign(obs_0=["250", "250.0", "250.00", "none", "7"] * 2), categorical="obs_0")
    assert logs.encoding.inputs[0].categories == (7, 250, "250.0", "250.00", "none")


def test_labels_that_pandas_changes_on_reading_are_found_or_warned_of(tmp_path):
    table().assign(obs_0=["007", "12"] * 5, obs_1=["NA", "icu", None, "icu", "NA"] * 2).to_csv(
        path := tmp_path / "log.csv"
    )
    reading = Reading(categorical="obs_0", missing="indicate")
    logs = read_logs(path, reading)
    with pytest.warns(UserWarning, match=r"'obs_1'.*keep_default_na=False"):
        request, _ = read_request(pd.read_csv(path), LogsRecipe.of(logs, path, reading, "none"))
    assert request["observation"][:, :2].tolist() == logs.steps.observations[:, :2].tolist()


def test_a_next_mask_that_the_log_lacks_is_warned_of():
    assert warned(read(offers(stored_next=True), columns=ROLES), "2 rows have no mask for the next")


def test_no_episode_spans_two_groups():
    frame = offers().assign(episode=1).drop(columns=["terminated", "truncated"]).iloc[[0, 1, 2, 3, 4, 8, 9]]
    assert read(frame, columns=ROLES, ends="cut").steps.lengths.tolist() == [3, 2, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"can_call": False}, r"row 1 .*its mask forbids"),
        ({"can_call": 0.5}, "'can_call' is 0.5"),
        ({"p": 0.0}, "'p' is 0; a propensity"),
        ({"p": 25.0}, "'p' is 25; a propensity"),
        ({"customer": None}, "'customer' is empty"),
    ],
)
def test_bad_masks_propensities_and_groups_are_refused(change, message):
    with pytest.raises(UserError, match=message):
        read(offers().assign(**change), columns=ROLES)


@pytest.mark.parametrize("reward", [{}, {"reward": []}])
def test_an_import_keeps_all_of_it(tmp_path, reward):
    frame = offers().assign(
        obs_0=SIDES, obs_1=[np.nan, *range(9)], terminated=lambda f: f["terminated"] | f["truncated"]
    )
    options = {"columns": ROLES | reward, "missing": "indicate"}
    write_minari(logs := read(frame, **options), folder := tmp_path / "log-v0", "log-v0", None)
    kept = ("encoding", "observation_names", "action_names", "mask_names", "has_reward", "spaces")
    assert [getattr(read(folder), name) for name in kept] == [getattr(logs, name) for name in kept]
    assert transitions(folder) == transitions(frame, **options)


def test_a_policy_takes_the_users_columns_and_answers_in_the_users_labels(
    tmp_path, offpath_here, without_workers, untraced
):
    """Each episode is one step, and pays for the offer that suits the side."""
    generator = np.random.default_rng(0)
    side, offer = generator.choice(["east", "west"], 200), generator.choice(["call", "mail"], 200)
    size = generator.choice([-1, 1], 200)
    cost = 2 - ((side == "east") == (offer == "call")) - (size == -1)
    age = np.where(generator.random(200) < 0.2, np.nan, generator.normal(size=200))
    columns = {"episode": range(200), "side": side, "age": age, "offer": offer, "size": size, "cost": cost}
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv")
    done = offpath_here(
        *f"train {tmp_path}/log.csv --algorithm discrete_bcq --out {tmp_path}/run --updates 150".split(),
        *[
            "--column",
            "observation=side,age",
            "--column",
            "action=offer,size",
            "--column",
            "reward=cost",
            "--reward-scale",
            "-1",
        ],
        *[
            "--ends",
            "terminal",
            "--missing",
            "indicate",
            "--option",
            "hidden=[16]",
            "--option",
            "learning_rate=0.02",
        ],
    )
    assert "transitions made" in done.stdout, done.stderr
    run, asked = (
        load_run(tmp_path / "run"),
        pd.DataFrame({"age": [0.3, None], "side": ["west", "east"]}, [7, 9]),
    )
    assert run.predict(asked)[["offer", "size"]].to_dict("index") == {
        7: {"offer": "mail", "size": -1},
        9: {"offer": "call", "size": -1},
    }
    for rows, message in [
        (
            asked.assign(side=["west", "north"]),
            r"row 1 .*'side' is 'north', an unknown category.*'east', 'west'",
        ),
        (asked.assign(side=None), "'side' is empty"),
        (asked.drop(columns="age"), "needs 'age'"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.predict(rows)


def test_a_clone_needs_no_reward_and_predicts_from_vectors(tmp_path, offpath_here, without_workers, untraced):
    observed = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    np.savez(
        tmp_path / "log.npz", obs=observed, act=50 + 10 * observed[:, ::-1], episode=np.arange(200) // 20
    )
    train = f"train {tmp_path}/log.npz --out {tmp_path}/run --updates 200 --option hidden=[32]".split()
    assert "no column holds the reward" in offpath_here(*train, "--algorithm", "bcq").stderr
    offpath_here(*train, "--algorithm", "bc", "--option", "learning_rate=0.01")
    answer = load_run(tmp_path / "run").predict(pd.DataFrame({"obs": [[0.5, -0.5]]}))
    assert answer.iloc[0, :2].to_dict() == pytest.approx({"act[0]": 45, "act[1]": 55}, abs=1)
