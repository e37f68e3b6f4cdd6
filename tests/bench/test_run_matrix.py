"""`run_matrix`, and what it needs of workers, locks and progress."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from offpath_bench.api.matrices import RunsFailed, run_matrix
from offpath_bench.runs.folder import RunFolder
from offpath_bench.support.errors import UserError
from offpath_bench.support.ownership import locked
from offpath_bench.support.progress import progress_of
from tests.bench.logs.samples import table
from tests.bench.support import AIM, grid, record, write_matrix

UNGUARDED = """
import multiprocessing, operator, os
from offpath_bench.support.workers import Job, run_jobs

def state():
    return dict(os.environ), multiprocessing.get_start_method(allow_none=True), __spec__

before = state()
*_, (_, end) = run_jobs([Job("nothing", operator.is_, 1)], 1)
print(f"failure: {end.failure}, as before: {state() == before}")
"""


@pytest.fixture
def trained(monkeypatch):
    """The runs that were trained. Those of IQL fail, and the others get made-up returns."""
    runs = []

    def execute(groups, setup):
        for run in (run for group in groups for run in group.recorded):
            runs.append(run)
            record(run, setup.out)
            if run.cell.algorithm == "iql":
                RunFolder.of(run, setup.out).fail("it broke", "in line 7")

    monkeypatch.setattr("offpath_bench.api.matrices.execute", execute)
    return runs


@pytest.fixture
def run(tmp_path, trained):
    def run(algorithms="bc bcq", **arguments):
        matrix = write_matrix(tmp_path / "m.toml", grid(algorithms, AIM, "random"), seeds=[0, 1])
        return run_matrix(matrix, device="cpu", **arguments)

    return run


def test_workers_neither_run_the_callers_script_nor_change_its_state(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert output == "failure: None, as before: True\n"


def test_any_thread_gets_the_leaderboard_that_is_written(run, tmp_path):
    with ThreadPoolExecutor() as pool:
        board = pool.submit(run, out=str(tmp_path / "out")).result()
    assert_frame_equal(board, pd.read_csv(tmp_path / "out" / "leaderboard.csv"))


def test_it_prints_no_tables(run, capsys):
    run()
    assert capsys.readouterr() == ("", "")


def test_without_a_folder_nothing_stays(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run()
    assert [each.name for each in tmp_path.iterdir()] == ["m.toml"]


@pytest.mark.parametrize("earlier", ["out", "done"])
def test_a_second_call_trains_the_rest(run, trained, tmp_path, earlier):
    run(out=tmp_path / "first", only="bcq")
    run(**{earlier: tmp_path / "first"})
    assert [each.cell.algorithm for each in trained] == ["bcq", "bcq", "bc", "bc"]


def test_failures_are_raised_with_the_other_results(run):
    with pytest.raises(RunsFailed, match=r"(?s)2 run\(s\) failed.*it broke.*in line 7") as raised:
        run("bc iql")
    assert raised.value.leaderboard.set_index("algorithm")["failed"].to_dict() == {"bc": 0, "iql": 2}


def test_a_skip_is_a_warning_at_the_callers_line(run):
    with pytest.warns(UserWarning, match="skipped .* discrete_bcq") as caught:
        run("bc discrete_bcq")
    assert caught[0].filename == __file__


def test_an_assumption_about_logs_is_a_warning(tmp_path, trained):
    table().to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "m.toml").write_text(
        'seeds = [0]\n[[grid]]\nalgorithms = ["bc"]\nupdates = 2\ndata.source = "log.csv"'
    )
    with pytest.warns(UserWarning, match=r"log\.csv: assumed"):
        run_matrix(tmp_path / "m.toml", device="cpu")


@pytest.mark.parametrize(
    "bad", [{"workers": 0}, {"checkpoint_seconds": -1}, {"compile": True}, {"logger": "x"}, {"only": "x"}]
)
def test_a_bad_argument_is_named(run, bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        run(**bad)


def test_a_builder_in_the_callers_script_is_refused(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules[__name__])
    with pytest.raises(UserError, match="module of its own"):
        run("__main__:grid")


def test_a_folder_in_use_is_refused(run, tmp_path):
    with locked(tmp_path / "out"), pytest.raises(UserError, match="another offpath command"):
        run(out=tmp_path / "out")


def test_a_notebook_gets_one_output_that_is_redrawn_and_then_cleared(monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", ipython := Mock())
    with progress_of("work") as report:
        report(0.5)
    drawn, cleared = (each.args[0] for each in ipython.display.return_value.update.call_args_list)
    assert (drawn.row_count, cleared["text/html"]) == (2, "")


@pytest.mark.parametrize("environment", [{}, {"FORCE_COLOR": "1", "TERM": "dumb"}])
def test_quick_work_without_bars_prints_nothing(environment, monkeypatch, capsys):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        with progress_of("work") as report:
            report(0.5)
    assert capsys.readouterr() == ("", "")
