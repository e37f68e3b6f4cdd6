"""The tables that each release published still open whole, and merge with today's."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from offpath_bench.matrix.results.folder import write_results
from offpath_bench.matrix.results.merge import merge

PUBLISHED = Path(__file__).parents[2] / "leaderboard"
SAMPLES = Path(__file__).parent / "samples" / "leaderboards"


@pytest.fixture(params=sorted(SAMPLES.glob("*.zip")), ids=lambda path: path.stem)
def old(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "old")
    return tmp_path / "old"


def assert_holds(folder, source, name, keys):
    found, expected = (pd.read_csv(each / f"{name}.csv", index_col=keys) for each in (folder, source))
    pd.testing.assert_frame_equal(found.loc[expected.index, expected.columns], expected, check_dtype=False)


def test_its_runs_give_its_leaderboard(old, tmp_path):
    write_results(merge([old]), tmp_path / "again")
    assert_holds(tmp_path / "again", old, "leaderboard", ["cell_id"])


def test_a_merge_with_todays_keeps_every_run_and_curve_of_both(old, tmp_path):
    write_results(merge([old, PUBLISHED]), tmp_path / "both")
    for source in (old, PUBLISHED):
        assert_holds(tmp_path / "both", source, "runs", ["run_id"])
        assert_holds(tmp_path / "both", source, "curves", ["run_id", "updates"])
