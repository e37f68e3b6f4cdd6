"""The tables of results after a spreadsheet has saved them, and after edits by hand."""

import csv
import re
from itertools import count

import pandas as pd
import pytest

from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.leaderboard import leaderboard
from offpath_bench.matrix.results.merge import merge
from offpath_bench.matrix.results.tables import CURVE_COLUMNS, PLAN_COLUMNS, RUN_COLUMNS, Results, table
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest

RETURNS = (-1234.567, 31.16, 2000.0)


def stored(out, cell_id="abcdef012345", seeds=(0, 1, 2), returns=RETURNS, matrix="mine", **fields):
    """A cell's tables. Returns them as they are read."""
    labels = {"matrix": matrix, "task": "Copy", "regime": "online", "algorithm": "pcl", "variant": "default"}
    rows = [
        {"run_id": digest([cell_id, seed]), "cell_id": cell_id, "seed": seed, "updates": 10_000, **labels}
        | {"status": "ok", "final_return": value, "return_mean": value, "iterations": 5, "seconds": 12.3}
        | fields
        for seed, value in zip(seeds, returns, strict=False)
    ]
    write_results(Results(*(table(rows, each) for each in (RUN_COLUMNS, CURVE_COLUMNS, PLAN_COLUMNS))), out)
    return merge([out])


def saved(path, changes=(), to=None, rows=slice(None), delimiter=",", layout=lambda lines: lines):
    """`changes` gives a column's new text, or a function of the old."""
    header, *lines = csv.reader(path.read_text().splitlines())
    for name, change in dict(changes).items():
        for line in lines[rows]:
            line[header.index(name)] = change(line[header.index(name)]) if callable(change) else change
    with (to or path).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(layout([header, *lines]))
    return to or path


def german(text):
    return f"{float(text):,.3f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "form",
    [
        {"delimiter": ";", "changes": dict.fromkeys(["final_return", "seconds", "updates"], german)},
        {"delimiter": "\t", "changes": {"updates": "10,000", "seed": "{}.00".format, "status": "OK "}},
        {"changes": dict.fromkeys(["run_id", "final_return"], "'{}".format) | {"cell_id": '="{}"'.format}},
        {"layout": lambda lines: [["My runs"], [], *lines, [], ["Mean", *[""] * 10, "265.5"]]},
        {"layout": lambda lines: [[name.title().replace("_", " ") for name in lines[0]], *lines[:0:-1]]},
        {"layout": lambda lines: [["note", *line[::-1]] for line in lines + lines]},
    ],
    ids=["german", "formatted", "guarded", "title and total", "renamed and sorted", "pasted twice"],
)
def test_a_saved_table_gives_the_same_runs(tmp_path, form):
    original = stored(tmp_path)
    copy = saved(tmp_path / "runs.csv", to=tmp_path / "saved.csv", **form)
    pd.testing.assert_frame_equal(merge([copy]).runs, original.runs)


@pytest.mark.parametrize(
    ("cell_id", "shown"),
    [
        ("001234567890", "1234567890"),
        ("123456501234", "1.23457E+11"),
        ("123456789012", "123,456,789,012"),
        ("000123412e12", "1.23E+17"),
    ],
)
def test_a_cells_id_that_became_a_number_is_found_from_its_runs_ids(tmp_path, cell_id, shown):
    stored(tmp_path, cell_id)
    copy = saved(tmp_path / "runs.csv", {"cell_id": shown}, tmp_path / "saved.csv")
    assert set(merge([copy]).runs["cell_id"]) == {cell_id}


def test_a_runs_id_that_became_a_number_is_restored_in_every_table(tmp_path):
    seed = next(seed for seed in count() if digest(["abcdef012345", seed]).isdigit())
    original = stored(tmp_path, seeds=[seed])
    for name in ("runs", "curves", "plan"):
        saved(tmp_path / f"{name}.csv", {"run_id": lambda text: f"{int(text):.2E}"})
    pd.testing.assert_frame_equal(merge([tmp_path]).curves, original.curves)


@pytest.mark.parametrize("seed", ["9.22337E+18", "9223372036854780000"])
def test_a_rounded_seed_comes_from_the_plan_or_is_refused(tmp_path, seed):
    stored(tmp_path, seeds=[2**63 - 1])
    path = saved(tmp_path / "runs.csv", {"seed": seed})
    assert merge([path]).runs["seed"].tolist() == [2**63 - 1]
    with pytest.raises(UserError, match="row 2, column 'seed'"):
        merge([path.rename(tmp_path / "alone.csv")])


@pytest.mark.parametrize(
    "changes",
    [{"final_return": lambda text: f"{float(text):.0f}", "seconds": "12"}, {"commit": "1.23457E+11"}],
    ids=["figures", "commit"],
)
def test_a_rounded_copy_gives_way_to_the_original(tmp_path, changes):
    original = stored(tmp_path, commit="123456789012")
    copy = saved(tmp_path / "runs.csv", changes, tmp_path / "saved.csv")
    pd.testing.assert_frame_equal(merge([copy, tmp_path]).runs, original.runs)


@pytest.mark.parametrize("changes", [{"final_return": "31.0"}, {"final_return": "31.2", "seconds": "15.1"}])
def test_a_result_that_is_merely_close_is_another_one(tmp_path, changes):
    stored(tmp_path, returns=[31.16])
    with pytest.raises(UserError, match="has different results"):
        merge([saved(tmp_path / "runs.csv", changes, tmp_path / "saved.csv"), tmp_path])


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"algorithm": "A better PCL", "variant": "mine", "task": "copy", "updates": "1"}, "saved.csv"),
        ({"regime": "Online", "dataset": "none", "matrix": "Ｍine!"}, "saved.csv"),
        ({"matrix": "best"}, "runs.csv"),
    ],
)
def test_a_label_that_was_edited_in_one_row_does_not_split_its_cell(tmp_path, changes, name):
    original = stored(tmp_path)
    results = merge([saved(tmp_path / "runs.csv", changes, tmp_path / name, slice(1))])
    pd.testing.assert_frame_equal(leaderboard(results.runs), leaderboard(original.runs))
    assert len(results.notes) == len(changes)


def test_a_cell_that_was_renamed_throughout_takes_its_missing_seeds_along(tmp_path):
    stored(tmp_path)
    saved(tmp_path / "runs.csv", {"algorithm": "ours"}, layout=lambda lines: lines[:-1])
    assert merge([tmp_path]).wanted["algorithm"].tolist() == ["ours"] * 3


def test_two_matrices_may_call_one_cells_data_by_different_names(tmp_path):
    for name in ("a", "b"):
        stored(tmp_path / name, returns=[1.0], matrix=name, dataset=name)
    assert merge([tmp_path / "a", tmp_path / "b"]).runs["dataset"].tolist() == ["a", "b"]


def test_a_cell_in_two_matrices_without_a_plan_is_pointed_out(tmp_path):
    stored(tmp_path)
    (note,) = merge(
        [saved(tmp_path / "runs.csv", {"matrix": "best"}, tmp_path / "saved.csv", slice(1))]
    ).notes
    assert "some seeds in the matrix 'mine' and some in 'best'" in note


def test_a_preferred_result_stays_in_every_matrix_that_had_the_run(tmp_path):
    stored(tmp_path / "old", returns=[1.0], matrix="other")
    stored(tmp_path / "new", returns=[2.0])
    runs = merge([tmp_path / "old", tmp_path / "new"], tmp_path / "new").runs
    assert runs[["matrix", "final_return"]].values.tolist() == [["mine", 2], ["other", 2]]


@pytest.mark.parametrize(
    ("name", "column", "text"),
    [
        ("runs", "final_return", "#DIV/0!"),
        ("runs", "env_steps", "2.5"),
        ("runs", "cell_id", "mine"),
        ("plan", "updates", "many"),
        ("curves", "run_id", "1.2E+11"),
    ],
)
def test_a_refusal_names_the_file_the_row_and_the_column(tmp_path, name, column, text):
    stored(tmp_path)
    saved(
        tmp_path / f"{name}.csv", {column: text}, rows=slice(1, 2), layout=lambda lines: [["title"], *lines]
    )
    with pytest.raises(UserError, match=re.escape(f"{name}.csv: row 4, column {column!r} is {text!r}")):
        merge([tmp_path])
