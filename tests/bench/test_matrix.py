import pytest

from offpath_bench.errors import UserError
from offpath_bench.matrix import bundled_matrices, load_matrix
from offpath_bench.plan import plan_runs
from tests.bench.support import PIXELS, grid, planned

GOOD = """name = "mine"
seeds = [0, 1]

[[grid]]
algorithms = ["bcq", "bc"]
tasks = ["Pendulum-v1"]
regimes = ["random"]
updates = 10

[grid.options.bcq]
hidden = [8, 8]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("updates", "updats", "grid 1, updats: unknown key 'updats'; the nearest is 'updates'"),
        ("seeds", "sedes", "sedes: unknown key 'sedes'; the nearest is 'seeds'"),
        ("hidden", "hiden", "grid 1, options.bcq.hiden: unknown key 'hiden'; the nearest is 'hidden'"),
        ('"bc"]', '"DDPG"]', "grid 1, algorithms, item 2: unknown algorithm 'DDPG'; the nearest is 'ddpg'"),
        (
            "Pendulum-v1",
            "Hoper-v5",
            "grid 1, tasks, item 1: unknown task 'Hoper-v5'; the nearest is 'Hopper-v5'",
        ),
        ("Pendulum-v1", "Hopper", "the nearest is 'Hopper-v5'"),
        ("Pendulum-v1", "copy", "the nearest is 'Copy'"),
        ("Pendulum-v1", "Hopper-v3", "Gymnasium cannot make 'Hopper-v3'"),
        ("Pendulum-v1", "nowhere:Task-v0", "No module named 'nowhere'"),
        ("random", "imperfekt", "unknown regime 'imperfekt'; the nearest is 'imperfect'"),
        (
            "options.bcq",
            "options.bqc",
            "grid 1, options.bqc: in this grid, unknown algorithm 'bqc'; the nearest is",
        ),
        ("updates = 10", 'updates = "10"', "grid 1, updates: should be a valid integer, got '10'"),
        ("updates = 10", "updates = true", "should be a valid integer, got True"),
        ("updates = 10", "updates = 0", "should be greater than or equal to 1, got 0"),
        ("updates = 10", "", "grid 1, updates: is missing"),
        ("updates = 10", "updates = 1\ndataset_steps = 10_000_001", "less than or equal to 10000000"),
        ("updates = 10", "updates = 1\nseeds = [1]", "'seeds' belongs at the top of the file"),
        ("[8, 8]", "[8, 8]\ndataset_steps = 5", "'dataset_steps' belongs directly under a [[grid]] line"),
        ("[8, 8]", "[8, 0]", "grid 1, options.bcq.hidden, item 2: should be greater than or equal to 1"),
        ("[8, 8]", "[8]\ngamma = nan", "options.bcq.gamma: should be a finite number"),
        ('["random"]', '"random"', "grid 1, regimes: should be a valid list, got 'random'"),
        ("[0, 1]", "[]", "seeds: is empty"),
        ("[0, 1]", "[1, 1]", "seeds: 1 is listed twice"),
        ("seeds = [0, 1]", "", "seeds: is missing"),
        ("[[grid]]", "[grid]", "write [[grid]], with double brackets"),
        ("updates = 10", "updates = = 10", "is not valid TOML: Invalid value (at line 8"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_place_and_cause(tmp_path, old, new, message):
    (path := tmp_path / "bad.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(UserError) as refusal:
        load_matrix(str(path))
    assert message in str(refusal.value) and "bad.toml" in str(refusal.value)


def test_files_that_are_no_matrix(tmp_path):
    with pytest.raises(UserError, match="the nearest is 'quick'"):
        load_matrix("quik")
    for content, message in ((GOOD.encode("utf-16"), "not UTF-8"), (b"#" * 1_000_001, "larger than")):
        (path := tmp_path / "bad.toml").write_bytes(content)
        with pytest.raises(UserError, match=message):
            load_matrix(str(path))


def test_a_file_saved_on_windows_is_the_same_matrix_and_is_named_after_itself(tmp_path):
    (clean := tmp_path / "clean.toml").write_text(GOOD)
    (saved := tmp_path / "mine.toml").write_text(
        GOOD.replace('name = "mine"', ""), "utf-8-sig", newline="\r\n"
    )
    assert load_matrix(str(saved)) == load_matrix(str(clean))


@pytest.mark.parametrize("name", bundled_matrices())
def test_bundled_matrices_skip_nothing(name):
    assert {run.skip_reason for run in plan_runs(load_matrix(name))} == {None}


@pytest.mark.parametrize(
    ("algorithm", "task", "regime", "reason"),
    [
        ("bcq", "CartPole-v1", "random", "bcq needs continuous actions"),
        ("unified_pcl", "Pendulum-v1", "online", "unified_pcl needs discrete actions"),
        ("bc", "Pendulum-v1", "online", "needs a dataset"),
        ("bc", "Copy", "random", "has no memory"),
        ("bcq", "Pendulum-v1", "imitation", "train one with: offpath expert Pendulum-v1"),
        ("bc", PIXELS, "random", "neither vectors nor discrete"),
    ],
)
def test_an_impossible_cell_is_a_skip_with_a_reason(algorithm, task, regime, reason):
    (run,) = planned(grid(algorithm, task, regime))
    assert reason in run.skip_reason


def test_an_id_depends_on_the_resolved_settings_and_on_nothing_else():
    def run_id(*before, name="test", seed=0, **changes):
        return planned(*before, grid("bcq", "Hopper-v5", "imperfect", **changes), name=name, seeds=[seed])[
            -1
        ].id

    assert run_id() == run_id(grid("bc", "Hopper-v5", "random"), name="other")
    assert run_id(options={}) == run_id(options={"gamma": 0.99})
    assert run_id(options={"gamma": 1}) == run_id(options={"gamma": 1.0})
    changes = [
        {},
        {"seed": 1},
        {"updates": 21},
        {"dataset_steps": 9},
        {"dataset_seed": 1},
        {"options": {"gamma": 0.5}},
    ]
    assert len({run_id(**each) for each in changes}) == len(changes)


def test_a_run_that_two_grids_name_is_planned_once_and_variants_name_the_changes():
    defaults = {"evaluations": 5, "evaluation_episodes": 10}
    runs = planned(
        *(grid("bc", "Pendulum-v1", "random", each, **defaults) for each in ({}, {}, {"hidden": [4, 4]}))
    )
    assert [run.variant for run in runs] == ["default", "hidden=[4,4]"]


def test_too_many_runs_are_refused():
    with pytest.raises(UserError, match="the limit is 100,000"):
        planned(*[grid("bc", "Pendulum-v1", "random")] * 101, seeds=range(1000))
