from collections import Counter
from pathlib import Path

import pytest

from offpath_bench.matrix.file import bundled_matrices, load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.support.errors import UserError
from tests.bench.support import PIXELS, grid, planned, write_matrix

USUAL = {"evaluations": 5, "evaluation_episodes": 10, "value_pairs": 20, "value_steps": 500}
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
        ("updates = 10", "updates = 1\nname = 'a'", "'name' belongs at the top of the file"),
        ("[8, 8]", "[8, 8]\ndataset_steps = 5", "'dataset_steps' belongs directly under a [[grid]] line"),
        ("[8, 8]", "[8, 0]", "grid 1, options.bcq.hidden, item 2: should be greater than or equal to 1"),
        ("[8, 8]", "[8]\ngamma = nan", "options.bcq.gamma: should be a finite number"),
        ("[8, 8]", "[8]\ngamma = [0.9, 2]", "options.bcq.gamma: should be less than or equal to 1, got 2"),
        ("[8, 8]", "[[8], 8]", "options.bcq.hidden: should be a valid list, got 8"),
        ("[8, 8]", "[8]\ngamma = []", "options.bcq.gamma: should be a valid number, got []"),
        ("[8, 8]", "[8]\n[grid.behaviour]\nhiden = [8]", "behaviour.hiden: unknown key 'hiden'; the nearest"),
        ('"bc"]', '"nowhere:build"]', "cannot load the builder 'nowhere:build': ModuleNotFoundError"),
        ('"bc"]', '"json:build"]', "module 'json' has no attribute 'build'"),
        ('"bc"]', '"json:__name__"]', "is a str, not a function"),
        ('["random"]', '"random"', "grid 1, regimes: should be a valid list, got 'random'"),
        ("options.bcq]", "options]", "options.hidden: options belong to one algorithm"),
        ("[8, 8]", "[" * 5000, "is not valid TOML"),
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


STUDIES = sorted(map(str, Path(__file__).parents[2].glob("benchmarks/studies/*.toml")))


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


@pytest.mark.parametrize("name", [*bundled_matrices(), *STUDIES], ids=lambda name: Path(name).stem)
def test_our_own_matrices_skip_nothing(name):
    assert {run.skip_reason for run in plan_runs(load_matrix(name))} == {None}


@pytest.mark.parametrize(
    ("algorithm", "task", "regime", "reason"),
    [
        ("bcq", "CartPole-v1", "random", "bcq cannot take discrete actions"),
        ("unified_pcl", "Pendulum-v1", "online", "unified_pcl cannot take continuous actions"),
        ("bc", "Pendulum-v1", "online", "needs a dataset"),
        ("bc", "Copy", "random", "has no memory"),
        ("bcq", "Pendulum-v1", "imitation", "train one with: offpath expert Pendulum-v1"),
        ("a2c", "Copy", "online_demos", "keeps no replay of whole episodes"),
        ("dqn", "Hopper-v5", "online_demos", "keeps no replay of whole episodes"),
        ("a2c", "Copy", "random", "needs to collect its own data"),
        ("pcl", "Pendulum-v1", "online_demos", "offpath expert Pendulum-v1"),
        ("bc", "CartPole-v1", "final_buffer", "comes from DDPG, which needs continuous actions"),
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
    runs = planned(
        *(grid("bc", "Pendulum-v1", "random", each, **USUAL) for each in ({}, {}, {"hidden": [4, 4]}))
    )
    assert [run.variant for run in runs] == ["default", "hidden=[4,4]"]


def test_lists_of_variants_are_crossed_and_each_is_the_run_that_it_would_be_alone():
    sweep = {"hidden": [[4], [4, 4]], "max_perturbation": [0, 0.05], "gamma": 0.5}
    runs = planned(grid("bcq", "Pendulum-v1", "random", sweep, **USUAL))
    assert [run.variant for run in runs] == [
        "hidden=[4] gamma=0.5 max_perturbation=0.0",
        "hidden=[4] gamma=0.5",
        "hidden=[4,4] gamma=0.5 max_perturbation=0.0",
        "hidden=[4,4] gamma=0.5",
    ]
    assert (
        runs[-1].id
        == planned(grid("bcq", "Pendulum-v1", "random", {"hidden": [4, 4], "gamma": 0.5}, **USUAL))[0].id
    )


def test_the_papers_matrices_hold_the_papers_grids():
    bcq, pcl = (plan_runs(load_matrix(name)) for name in ("paper_bcq", "paper_pcl"))
    main = [run for run in bcq if run.cell.options.get("max_perturbation", 0.05) == 0.05]
    assert (len(main), sum(run.cell.updates for run in main)) == (300, 195_000_000)
    assert len(bcq) - len(main) == 4 * 3 * 5
    counts = Counter((run.cell.task, run.cell.regime, run.cell.algorithm) for run in pcl)
    assert len(counts) == 8 * 4 + 4
    assert counts["SyntheticTree", "online", "pcl"] == 5 * 3 * 8 * 10
    assert counts["Reverse", "online_demos", "pcl"] == 2 * 2 * 2 * 6 * 5


def test_false_turns_the_norm_clip_off():
    runs = planned(grid("pcl", "Copy", "online", {"max_grad_norm": [False, 5]}))
    assert [run.cell.options["max_grad_norm"] for run in runs] == [None, 5]


def test_a_users_option_may_not_share_a_name_with_a_measurement(tmp_path):
    path = write_matrix(tmp_path / "bad.toml", grid("json:loads", "Copy", "online", {"evaluations": [1, 2]}))
    with pytest.raises(UserError, match="'evaluations' belongs directly under"):
        load_matrix(str(path))


def test_too_many_runs_are_refused():
    with pytest.raises(UserError, match="the limit is 100,000"):
        planned(*[grid("bc", "Pendulum-v1", "random")] * 101, seeds=range(1000))
    values = [each / 100 for each in range(1, 100)]
    with pytest.raises(UserError, match="has 96,059,601 runs"):
        planned(
            grid(
                "bcq",
                "Pendulum-v1",
                "random",
                dict.fromkeys(["gamma", "epsilon", "latent_clip", "target_rate"], values),
            )
        )
