"""Between the user's columns and a policy's arrays, and from one log's encoding to another's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from offpath_bench.data.logs.reading import Reading
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.data.logs.sources import read_logs
from offpath_bench.data.logs.spaces.requests import read_request
from offpath_bench.data.logs.translation import as_frame, as_labels, conformed, read_answers
from offpath_bench.support.errors import UserError

ROWS = 24
SEEN = ["level", "heat", "ward", "floor", "weight"]
MASKS = ["can_call", "can_mail", "can_wait"]


def visits(**changes):
    """Six episodes of four steps. Every other one is cut off, and the last has no final observation."""
    rows = np.arange(ROWS + 1)
    seen = pd.DataFrame(
        {
            "level": rows % 5,
            "heat": np.float32(rows / 7),
            "ward": np.array(["east", "north", "west", None], object)[rows // 7],
            "floor": 10 * (rows % 3),
            "weight": np.where(rows % 6 == 1, np.nan, rows + 0.5).astype(np.float32),
        }
    )
    following, rows = seen[:-1].shift(-1).add_prefix("next_"), rows[:-1]
    rest = {
        "episode": rows // 4,
        "terminated": rows % 8 == 7,
        "reward": 1.0,
        "dose": rows % 3,
        "rate": rows / 8,
    }
    rest |= {"move": np.array(["call", "mail", "wait"])[rows % 3]}
    rest |= {name: rows % 3 != (index + 1) % 3 for index, name in enumerate(MASKS)}
    return seen[:-1].join(following).assign(**rest | changes)


def read(frame=None, action=("move",), seen=SEEN, masks=(), categorical=("floor",), discrete=False, **roles):
    columns = {"observation": seen, "next_observation": [f"next_{name}" for name in seen]}
    columns |= {"action": action, "action_mask": masks, **roles}
    reading = Reading(columns=columns, categorical=categorical, missing="indicate", ends="cut")
    return read_logs(visits() if frame is None else frame, reading, discrete=discrete)


def recipe(logs):
    return LogsRecipe.of(logs, __file__, Reading(), "none")


def frame_of(logs):
    return as_frame(logs.steps.observations, logs.steps.action_masks, logs)


def test_a_frame_has_the_users_values_and_types():
    assert_frame_equal(frame_of(read(masks=MASKS)), visits()[SEEN + MASKS])


@pytest.mark.parametrize(
    "wards", [["a", 7, 0.1], ["007", "07", "NA"], [2**60, 2**60 + 1, None], [1, 2, None], [0.1, 2, 3]]
)
def test_a_frame_reads_back_as_its_arrays(wards):
    cells = pd.Series(wards * 8, dtype=object)
    logs = read(visits(ward=cells, next_ward=cells.shift(-1)), masks=MASKS, categorical=["ward"])
    expected = {"observation": logs.steps.observations, "action_mask": logs.steps.action_masks}
    np.testing.assert_equal(read_request(frame_of(logs), logs)[0], expected)


@pytest.mark.parametrize("action", [["move"], ["dose"], ["dose", "move"], ["rate"], ["rate", "dose"]])
class TestActions:
    def test_get_the_users_labels(self, action):
        logs = read(action=action, discrete=True)
        assert_frame_equal(as_labels(logs.steps.actions, logs), visits()[action], check_dtype=False)

    @pytest.mark.parametrize(
        "form",
        [
            lambda frame: frame.iloc[:, ::-1].assign(other=1),
            lambda frame: frame.squeeze(axis="columns").set_axis(np.arange(ROWS) % 5),
            lambda frame: frame.to_numpy(),
            lambda frame: frame.squeeze(axis="columns").to_numpy().tolist(),
            lambda frame: frame.to_dict("list"),
        ],
    )
    def test_are_read_from_any_container(self, action, form):
        logs = read(action=action, discrete=True)
        assert_array_equal(
            read_answers(form(visits()[action]), None, logs, ROWS), logs.steps.actions, strict=True
        )


@pytest.mark.parametrize("answers", [torch.tensor([1.0, 0.0], requires_grad=True), pd.Series([True, False])])
def test_floats_and_booleans_name_whole_choices(answers):
    assert read_answers(answers, None, read(action=["dose"], discrete=True), 2).tolist() == [1, 0]


def test_answers_past_the_bounds_stay():
    assert read_answers([-9, 99], None, read(action=["rate"]), 2).tolist() == [[-9], [99]]


@pytest.mark.parametrize(
    ("action", "answers", "message"),
    [
        ("move", ["call"], "has 1 rows, and should have 2"),
        ("move", "call", "an action for each of 2 rows, and is 'call'"),
        ("move", None, "and is None"),
        ("move", np.eye(2), r"shape \(2, 2\), and should have \(2, 1\)"),
        ("move", pd.DataFrame({"act": [0, 1]}), "lacks 'move'"),
        ("move", ["call", None], "row 1 .* is empty or NaN"),
        ("move", ["call", "shout"], "row 1 .* 'shout', which is unknown"),
        ("move", [0, 1], "row 0 .* '0', which is unknown"),
        ("move", pd.Series(["call", "mail"], [1, 0]), "another order"),
        ("move", pd.Series(["call", "mail"], [["a", "b"], [1, 0]]), "another order"),
        ("dose", [1, 0.5], "row 1 .* '0.5', which is unknown"),
        ("rate", [1, np.nan], "row 1 .* NaN"),
        ("rate", [1, 1e300], "row 1 .* infinite"),
        ("rate", [1, "much"], "row 1 .*much"),
    ],
)
def test_a_bad_answer_is_refused(action, answers, message):
    with pytest.raises(UserError, match=message):
        read_answers(answers, None, read(action=[action], discrete=True), 2)


def test_an_answer_must_heed_its_mask():
    logs = read(masks=MASKS)
    with pytest.raises(UserError, match=r"'call' in row 1 .* forbids"):
        read_answers(["call", "call"], logs.steps.action_masks[:2], logs, 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"masks": MASKS}, {"masks": MASKS}),
        ({"action": ["rate"]}, {"action": ["rate"]}),
        ({}, {"seen": SEEN[::-1], "categorical": ["level"]}),
        ({"seen": SEEN[1:]}, {"masks": MASKS}),
        ({"masks": MASKS}, {"masks": MASKS[::-1]}),
        ({"action": ["dose"], "discrete": True}, {"action": ["dose"]}),
        ({"action": ["dose"]}, {"action": ["dose"], "discrete": True}),
        ({"action": ["dose", "move"]}, {"action": ["move", "dose"]}),
        ({"action": ["dose", "rate"]}, {"action": ["rate", "dose"]}),
    ],
)
def test_the_runs_own_rows_conform_to_its_bytes(first, second):
    run = recipe(read(**first))
    assert recipe(conformed(read(**second), run, clip=True)).identity == run.identity


def test_a_part_gets_the_runs_categories_fills_and_choices():
    frame = visits(move=["wait"] * 8 + ["call", "mail"] * 8)
    whole, part = read(frame), read(frame[8:16])
    assert conformed(part, recipe(whole), clip=True).steps.sha256 == whole.steps.of_episodes([2, 3]).sha256


def test_a_choice_without_a_mask_column_is_never_allowed():
    part = read(visits(move=["mail", "wait"] * 12, can_mail=True, can_wait=True), masks=MASKS[1:])
    masks = conformed(part, recipe(read(masks=MASKS)), clip=True).steps.action_masks
    assert masks.tolist() == [[False, True, True]] * ROWS


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"seen": SEEN[1:]}, "lack its observation columns 'level'"),
        ({}, {"action": ["dose"]}, "lack its action columns 'move'"),
        ({"masks": MASKS}, {}, "needs the action mask 'can_call'"),
        ({}, {"frame": visits().replace("west", "south")}, "step 3 of episode 4, column 'ward' is 'south'"),
        ({}, {"frame": visits().replace("mail", "shout")}, "step 2 of episode 1 has the action 'shout'"),
        ({}, {"frame": visits(heat=[np.nan, 1] * 12)}, "column 'heat' is empty or NaN"),
        (
            {"action": ["rate"]},
            {"action": ["rate"], "frame": visits(rate=range(ROWS))},
            "21 of 24 rows lie out",
        ),
        (
            {"action": ["dose"], "discrete": True},
            {"action": ["dose"], "propensity": ["chance"], "frame": visits(chance=2)},
            "propensity of step 1 of episode 1",
        ),
    ],
)
def test_logs_that_do_not_fit_are_refused(first, second, message):
    with pytest.raises(UserError, match=message):
        conformed(read(**second), recipe(read(**first)), clip=True)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"seen": SEEN[1:]}, {}, "ignored the observation columns 'level'"),
        ({}, {"masks": MASKS}, "ignored the action mask"),
        (
            {},
            {"action": ["move", "dose"], "propensity": ["p"], "frame": visits(p=1)},
            "ignored the propensities",
        ),
        ({"action": ["rate"]}, {"action": ["rate"], "frame": visits(rate=[9] + [1] * 23)}, "of 1 of 24 rows"),
    ],
)
def test_what_is_lost_gets_a_warning(first, second, message):
    assert message in conformed(read(**second), recipe(read(**first)), clip=True).warnings[-1]


@pytest.mark.parametrize(("clip", "largest"), [(True, 23 / 8), (False, 9)])
def test_actions_are_clipped_on_request(clip, largest):
    logs = read(visits(rate=[9] + [1] * 23), ["rate"])
    assert conformed(logs, recipe(read(action=["rate"])), clip).steps.actions.max() == largest


def test_the_readings_guess_at_the_action_space_is_withdrawn():
    logs = conformed(read(action=["dose"]), recipe(read(action=["dose"], discrete=True)), clip=True)
    assert not [each for each in logs.warnings if "assumed" in each]


def test_episodes_come_in_the_order_asked_for():
    rows = np.arange(ROWS)
    steps = replace(read().steps, rewards=rows, ends=np.isin(rows, [1, 4, 22, 23]))
    assert steps.of_episodes(np.array([1, 3, 0, 1])).rewards.tolist() == [2, 3, 4, 23, 0, 1, 2, 3, 4]
