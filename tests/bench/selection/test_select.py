"""`select`, in Python and as a command."""

import json

import numpy as np
import pandas as pd
import pytest

import offpath_bench as ob
from offpath_bench.selection.screening import Screened, choose
from offpath_bench.selection.split import split_episodes
from tests.bench.logs.samples import read
from tests.bench.logs.toy_logs import BOUNDS, aiming
from tests.bench.selection.toys import WARD_FLAGS, WARDS, right_dose, wards

pytestmark = pytest.mark.usefixtures("untraced", "short_fits")


def test_it_finds_the_right_policy_on_costs_in_the_thousands_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs, new = ob.load_logs(wards(), **WARDS), wards(100, seed=1)
    found = ob.select(logs, updates=60, gamma=1)
    answers = found.best.predict(new)
    assert found.verdict == "better"
    assert (answers["dose"] == right_dose(new)).mean() > 0.95
    assert -2500 < answers["critic_value"].mean() < -300
    assert "bc" in found.table["algorithm"].tolist()
    # The split is honoured, whether or not the whole log is passed again.
    for again in (ob.evaluate(found.best, gamma=1), ob.evaluate(found.best, logs, gamma=1)):
        pd.testing.assert_frame_equal(again, found.estimates)
    assert found.estimates[["judged_on", "episodes"]].values[0].tolist() == ["held_out", 90]
    assert list(tmp_path.iterdir()) == []


def test_where_actions_do_not_matter_it_says_that_nothing_wins():
    frame = aiming(100).assign(reward=np.random.default_rng(0).normal(size=500))
    found = ob.select(frame, updates=2, **BOUNDS)
    assert found.explanation.startswith("Nothing clearly beats the logger")
    assert set(found.table["algorithm"]) == {"bc", "bcq", "td3_bc", "iql", "rebrac", "cql"}


def test_the_choice_is_the_best_lower_bound_among_the_supported():
    figures = [(0, 0.1, True), (5, 10, True), (2, 0.5, True), (9, 0.1, False)]
    screened = [Screened(gain, error, 0.5, 0, supported) for gain, error, supported in figures]
    assert choose([*screened, None]) == 2
    assert choose([screened[3], screened[3]]) == 0


def test_a_group_lies_in_one_part():
    frame = wards(90).assign(patient=lambda rows: rows["episode"] % 30)
    steps = read(frame, **WARDS | {"columns": WARDS["columns"] | {"group": "patient"}}).steps
    parts = pd.Series(split_episodes(steps, 0))
    assert parts.groupby(steps.units).nunique().max() == 1
    assert parts.value_counts().to_dict() == {"training": 45, "verdict": 27, "choice": 18}


def test_two_episodes_are_refused():
    with pytest.raises(ValueError, match="only 2 episodes"):
        ob.select(wards(2), **WARDS)


@pytest.fixture
def select(offpath_here, tmp_path):
    wards(60).to_csv(tmp_path / "log.csv", index=False)
    return lambda *flags: offpath_here(
        "select", "log.csv", *WARD_FLAGS, "--out", "out", "--updates", 3, *flags
    )


def test_the_command_resumes_and_its_folder_holds_the_split(select, offpath_here, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("offpath_bench.selection.outcome.judge", interrupt)
        assert select().returncode == 130
    for done in ("offpath_bench.selection.training.execute", "offpath_bench.selection.outcome.screen"):
        monkeypatch.setattr(done, interrupt)
    assert "Verdict: " in select().stdout
    out = tmp_path / "out"
    table, estimates, split = (
        pd.read_csv(out / f"{name}.csv") for name in ("selection", "estimates", "split")
    )
    assert table["run_id"][table["chosen"]].tolist() == [ob.load_run(out / "best")._contents.run.id]
    costs = wards(60).groupby("episode")["cost"].agg(lambda own: own @ [1, 0.99]).to_numpy()
    found = json.loads(offpath_here("evaluate", "out/best", "--updates", 1, "--json").stdout)
    assert found["logger_value"] == pytest.approx(-costs[split["part"] == "verdict"].mean())
    assert found["logger_value"] == pytest.approx(estimates["logger_value"][0])
    assert "<title>Offpath" in (out / "report.html").read_text("utf-8")
    assert "a selection with other data or settings" in select("--gamma", 1).stderr


def test_a_folder_with_a_users_file_is_refused(select, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.html").write_text("mine")
    assert "holds other files" in select().stderr
    assert (tmp_path / "out" / "report.html").read_text() == "mine"
