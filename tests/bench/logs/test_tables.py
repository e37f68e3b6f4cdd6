"""Columns' names, and tables as people save them."""

import numpy as np
import pandas as pd
import pytest

from offpath_bench.support.errors import UserError
from tests.bench.logs.samples import read, table, transitions, warned

CLEAN = table().assign(reward=lambda frame: frame["reward"] * 100 + 0.25)
TEXT = CLEAN.to_csv(index=False)
NOTED = CLEAN.assign(note="").to_csv(index=False)
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",")


def saved(tmp_path, content):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "header",
    [
        "Episode_ID,Observation0,Observation1,Actions,REWARDS,terminals,timeouts",
        "traj,state.1,state.2,act,rew,Is Terminal,TimeOut",
        "# episodes, states[0], states[1], action[0], reward, terminations, truncations",
    ],
)
def test_the_usual_spellings_are_understood(tmp_path, header):
    assert transitions(saved(tmp_path, header + TEXT[TEXT.index("\n") :])) == transitions(CLEAN)


def test_numbered_columns_are_in_the_order_of_their_numbers():
    columns = {f"obs_{number}": float(number) for number in sorted(range(12), key=str)}
    frame = table().drop(columns=["obs_0", "obs_1"]).assign(**columns)
    assert transitions(frame)["observation"][0] == list(range(12))
    renamed = frame.rename(columns=lambda name: name.replace("obs_", "sensor "))
    assert transitions(renamed, columns={"observation": "Sensor*"})["observation"][0] == list(range(12))


def test_other_names_are_given_in_their_order_and_the_rest_is_listed_as_ignored():
    frame = table().rename(columns={"obs_0": "z [°C]", "obs_1": "a", "reward": "profit"}).assign(note="fine")
    columns = {"observation": ["z [°C]", "a"], "reward": "profit"}
    assert transitions(frame, columns=columns) == transitions(table())
    assert read(frame, columns=columns).ignored == ["note"]


SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "semicolons and decimal points": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "decimal commas in quotes": CLEAN.to_csv(index=False, decimal=","),
    "thousands": EUROPEAN.replace("3100,25", "3.100,25").replace("1000,25", "1\u00a0000,25"),
    "a byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "TRUE and FALSE": TEXT.replace("True", "TRUE").replace("False", "FALSE"),
    "WAHR and FALSCH": EUROPEAN.replace("True", "WAHR").replace("False", "FALSCH"),
    "empty rows": EUROPEAN.replace("\n", "\n;;;;;;\n\n  \n"),
    "a title": 'Rewards, actions and states;;;;;;\n\n"Plant ""A""";;\n' + EUROPEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "an index column": CLEAN.to_csv(),
    "trailing delimiters": TEXT.replace("\n", ",\n"),
    "spaces": TEXT.replace(",", " , "),
    "a wrapped header": CLEAN.set_index(pd.Index(range(10), name="Pressure\n(bar)")).to_csv(),
    "a quote within a note": CLEAN.assign(note="a").to_csv().replace(",a\n", ',pipe 5"\n'),
    "a note of several lines and commas": CLEAN.assign(note="a, b, c, d,\ne, f, g, h, i, j, k").to_csv(),
    "a note that lists numbers": CLEAN.assign(note="levels:\n1,2,3,4,5,6,7,8,9,10\nend").to_csv(),
    "some trailing delimiters": TEXT.replace("True\n", "True,,\n"),
    "a minus sign": TEXT.replace("-", "−"),
    "notes in Windows-1252": CLEAN.assign(note='20 °C, "warm"\nday').to_csv(index=False).encode("cp1252"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_a_spreadsheet_saves_it_equals_the_clean_one(tmp_path, monkeypatch, name):
    monkeypatch.setattr("offpath_bench.data.tables.csv_files.BLOCK_BYTES", 160)
    assert transitions(saved(tmp_path, SAVED[name])) == transitions(CLEAN)


def test_a_name_that_the_command_line_split_at_its_comma_is_found():
    assert read(CLEAN.rename(columns={"reward": "Gain, net"}), columns={"reward": ["Gain", "net"]}).has_reward


def test_ignored_values_of_any_kind_stop_nothing():
    source = CLEAN.assign(end_date="9999-12-31", times=[[1], [2, 3]] * 5).to_dict("list") | {"note": "007"}
    assert transitions(source) == transitions(CLEAN)


def test_torchrls_outcomes_are_those_under_next():
    outcomes = {f"next.{name}": CLEAN[name] for name in ("reward", "terminated", "truncated")}
    frame = CLEAN.drop(columns="reward").assign(terminated=False, truncated=False, **outcomes)
    assert transitions(frame) == transitions(CLEAN)


def test_ids_that_only_look_alike_stay_apart():
    frame = (
        table([(3, False)] * 4)
        .drop(columns="truncated")
        .assign(episode=np.repeat(["2", "2.0", "NA", "02"], 3))
    )
    assert read(frame).steps.lengths.tolist() == [3] * 4


def test_a_row_with_a_cell_too_few_is_pointed_out(tmp_path):
    logs = read(saved(tmp_path, NOTED.replace("1100.25,False,False,", "1100.25,False,False")))
    assert warned(logs, "fewer cells than the header, first row 6")


def test_a_quote_that_stays_open_past_a_block_is_refused_with_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr("offpath_bench.data.tables.csv_files.BLOCK_BYTES", 100)
    with pytest.raises(UserError, match=r"row 4 .*quote"):
        read(saved(tmp_path, NOTED.replace("True,False,\n", 'True,False,"odd\n', 1)))


def test_a_number_that_reads_two_ways_needs_the_decimal_mark(tmp_path):
    path = saved(tmp_path, "obs;action;reward\n1;0;2\n2;1;1.250\n")
    with pytest.raises(UserError, match=r"row 3, column 'reward' is '1.250'.*--decimal"):
        read(path)
    assert [read(path, decimal=mark).steps.rewards[1] for mark in ".,"] == [1.25, 1250]


REFUSED = [
    ("", "it is empty"),
    ("\n\n", "it is empty"),
    (TEXT.splitlines()[0], "no rows"),
    (TEXT.encode("utf-16"), "not UTF-8"),
    (TEXT.replace("reward", "gain"), "no column holds the reward.*'gain'.*--column reward="),
    (TEXT.replace("obs_1", "obs_2"), "no column number 1"),
    (TEXT.replace("obs_1", "obs_0"), "not clear which"),
    (TEXT.replace("obs_1", "state_1"), "not clear which"),
    (TEXT.replace("1100.25", "nan"), "row 6, column 'reward' is empty or NaN"),
    ("title\n\n" + TEXT.replace("1100.25", ""), "row 8, column 'reward' is empty or NaN"),
    (TEXT.replace("1100.25", "-inf"), "row 6, column 'reward' is -inf"),
    (TEXT.replace("1100.25", "1e300"), r"row 6, column 'reward' is 1e\+300"),
    (TEXT.replace("1100.25", "#DIV/0!"), "row 6, column 'reward' is '#DIV/0!'"),
    (TEXT.replace("1.5,-0.75", "#REF!,-0.75"), "'#REF!', which is no number$"),
    (EUROPEAN.replace("1100,25", "1100.25"), "row 6, column 'reward' is '1100.25'.*--decimal"),
    (TEXT.replace("1100.25", "1100,25"), "row 6 has more cells"),
    (TEXT.replace("1100.25", "1,100,25"), "row 6 has more cells"),
    (TEXT.replace(",0.25,False", ",0,2,5,False", 1), "row 2 has more cells"),
    (NOTED.replace("1100.25,False,False,", "1100,25,0,0,"), "row 6 has more cells"),
    (
        NOTED.replace("\n", ",\n").replace("note,", "note").replace("1100.25", "1100,25"),
        "row 6 has more cells",
    ),
    (NOTED.replace("True,False,\n", 'True,False,"odd\n', 1), r"row 4 opens a quote"),
    (NOTED.replace("True,False,\n", 'True,False,"\n'), r"row 4 opens a quote"),
    (
        NOTED.replace("True,False,\n", 'True,False,"\n', 1).replace("\n1,1.0,1.5", '\n1",1.0,1.5'),
        r"row 4 opens a quote",
    ),
    (NOTED.replace("True,False,\n", 'True,False,"[urgent] call\n', 1), r"row 4 opens a quote"),
    (
        'obs,action,note\nlow,up,"a\nhigh,down,b"\nlow,up,c\n'.replace("note", "reward"),
        r"row 2 opens a quote",
    ),
    (NOTED.replace("note", '"note'), r"row 1 opens a quote"),
    (TEXT.replace("1100.25,False,False", "1100.25"), "row 6, column 'terminated' is empty"),
    (TEXT.replace("1100.25,False", "1100.25,2"), "row 6, column 'terminated' is 2; a flag"),
    (TEXT.replace("1100.25", "N"), "row 6, column 'reward' is 'N'"),
    ("obs;action;reward\n1.250;0,5;1\n2.375;0,25;1", "row 2, column 'obs' is '1.250'.*--decimal"),
    ("Log, May\na,b,c\n1,2,3", "The columns are 'a', 'b', 'c'"),
    (TEXT.replace("\n2,", "\nNaN,"), "row 9, column 'episode' is empty or NaN"),
    (TEXT.replace("\n2,", "\n,"), "row 9, column 'episode' is empty"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_table_is_refused_with_its_row_and_column(tmp_path, content, message):
    with pytest.raises(UserError, match=f"log.csv: .*{message}"):
        read(saved(tmp_path, content))


def test_parquet_may_hold_vectors_in_cells(tmp_path):
    frame, path = table(), tmp_path / "log.parquet"
    vectors = frame[["obs_0", "obs_1"]].to_numpy().tolist()
    packed = frame.drop(columns=["obs_0", "obs_1"]).assign(observation=vectors)
    for each in (frame.set_index("episode"), packed):
        each.to_parquet(path, row_group_size=4)
        assert transitions(path) == transitions(each) == transitions(frame)
    frame.assign(reward=np.where(frame.index == 7, np.inf, 0)).to_parquet(path, row_group_size=4)
    with pytest.raises(UserError, match=r"row 7 .*'reward' is inf"):
        read(path)
    packed.assign(observation=[*vectors[:4], [1.0], *vectors[5:]]).to_parquet(path)
    with pytest.raises(UserError, match=r"'observation' is ragged: row 4 "):
        read(path)
