"""A member of a population equals itself trained alone, and the matrix alone decides who trains together."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.evaluation.curve import Curve
from offpath_bench.evaluation.settings import Measurement
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.jobs import Setup
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.matrix.populations import families, populations
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.runs.assembly import assemble
from offpath_bench.runs.folder import checkpoints_path
from offpath_bench.training.checkpoints import Checkpoints
from tests.bench.support import (
    AIM,
    CPU,
    DEVICES,
    NEVER,
    SMALL,
    STACKABLE,
    fitted,
    grid,
    members_of,
    planned,
    quiet,
    record,
    weights_of,
)

pytestmark = pytest.mark.usefixtures("shared_cache")


def unlike_runs(algorithm, task, **shared):
    """Three, which differ in their seed, their dataset, and every option that may vary."""
    defaults = planned(grid(algorithm, task, "random", SMALL | shared))[0].cell.options
    defaults |= {"learning_rate": 0.01, "target_rate": 0.2, "max_grad_norm": 1.0}
    runs = []
    for seed, factor in enumerate([1, 0.7, 0.3]):
        options = {name: factor * defaults[name] for name in ALGORITHMS[algorithm].varying}
        options |= {"target_period": 3} if algorithm == "dqn" else {}
        one = grid(algorithm, task, "random", SMALL | shared | options, updates=8, dataset_seed=seed % 2)
        runs += planned(one, seeds=[seed])
        ensure_dataset(runs[-1].cell.dataset, quiet, NEVER)
    return runs


def sizes(runs, gpu_bytes=None):
    return [len(each) for family in families(runs) for each in populations(family, gpu_bytes)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("algorithm", "task", "shared"),
    [*((*each, {}) for each in STACKABLE), ("anchored_pcl", AIM, {"scale_free": True})],
)
def test_a_member_equals_itself_under_torchs_own_adam_whatever_becomes_of_another(
    algorithm, task, shared, device
):
    runs, device = unlike_runs(algorithm, task, **shared), torch.device(device)
    assert sizes(runs) == [3]
    members = assemble(runs, device)
    for weight in members[0].agent.loss.parameters():
        weight.data.fill_(torch.nan)
    training = fitted(members)
    assert [bool(each.problem) for each in training.members] == [True, False, False]
    assert training.failure is None
    for run, member in zip(runs[1:], members[1:], strict=True):
        (alone,) = assemble([run], device)
        fitted([replace(alone, agent=replace(alone.agent, fixed_shapes=False))])
        assert_close(weights_of(member.agent.loss), weights_of(alone.agent.loss), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_a_members_curve_is_the_one_that_it_has_alone(device, monkeypatch):
    """Hopper's episodes end at different times, and BCQ's policy draws noise."""
    sweep = grid(
        "bcq", "Hopper-v5", "random", SMALL | {"gamma": [0.5, 0.99], "max_perturbation": 0.5}, updates=2
    )

    def points(members):
        records = [each.record for each in members]
        fitted(members, callbacks=[Curve(records, Measurement(1, 3, 4, 20), torch.device(device), quiet)])
        return [each.points[0] for each in records]

    alone = [points([each])[0] for each in members_of(sweep, [0, 1], device)]
    monkeypatch.setattr("offpath_bench.evaluation.acting.TRACED_AFTER", 5)
    assert points(members_of(sweep, [0, 1], device)) == [
        pytest.approx(each, rel=1e-3, abs=1e-5) for each in alone
    ]


def test_a_population_holds_each_dataset_once_and_leaves_it_raw():
    members = assemble(unlike_runs("bc", AIM), CPU)
    raw = members[0].dataset.steps.clone()
    fitted(members)
    assert len({each.source.steps["observation"].data_ptr() for each in members}) == 2
    assert (members[0].dataset.steps == raw).all()


def test_each_update_has_a_batch_of_its_own_across_blocks():
    source = members_of(grid("bcq", AIM, "random"))[0].source
    drawn = [next(source.iteration())["vae_noise"][0, 0].item() for _ in range(2 * source.blocks.length + 1)]
    assert len(set(drawn)) == len(drawn)


@pytest.mark.parametrize(
    ("one_grid", "expected"),
    [
        (grid("bcq", AIM, "random", SMALL | {"learning_rate": [0.1, 0.2], "gamma": [0.5, 0.9]}), [8]),
        (grid("bcq", AIM, "random final_buffer"), [2, 2]),
        (grid("bcq", AIM, "random final_buffer", seeds_together=8), [4]),
        (grid("bcq", AIM, "random", {"hidden": [[8], [16]]}), [2, 2]),
        (grid("bcq", AIM, "random", SMALL | {"num_candidates": [2, 3]}), [2, 2]),
        (grid("bcq bc", f"{AIM} Pendulum-v1", "random"), [2] * 4),
        (grid("bcq", AIM, "random", SMALL | {"gamma": [0.1, 0.2, 0.3]}, seeds_together=5), [4, 2]),
        (grid("bcq", AIM, "random", SMALL | {"gamma": [0.1, 0.2, 0.3, 0.4, 0.5]}), [8, 2]),
        (grid("bcq", AIM, "random", {}), [1, 1]),
        (grid("bcq", AIM, "random", updates=20_000), [1, 1]),
        (grid("bcq", AIM, "random", updates=25_000), [2]),
        (grid("bcq", AIM, "online"), [1, 1]),
        (grid("pcl", "Copy", "random"), [1, 1]),
    ],
)
def test_runs_of_one_shape_share_a_population_on_a_cpu(one_grid, expected):
    assert sizes(planned(one_grid, seeds=[0, 1])) == expected


@pytest.mark.parametrize(("gigabytes", "expected"), [(80, [30]), (16, [10, 10, 10]), (0.1, [1] * 30)])
def test_a_gpus_memory_sets_the_size(gigabytes, expected):
    cells = {
        (run.cell.algorithm, run.cell.task, run.cell.updates): []
        for run in plan_runs(load_matrix("paper_bcq"))
    }
    for run in plan_runs(load_matrix("paper_bcq")):
        cells[run.cell.algorithm, run.cell.task, run.cell.updates].append(run)
    assert sizes(cells["bcq", "Hopper-v5", 300_000], gigabytes * 1e9) == expected


def test_neither_a_finished_run_nor_a_choice_changes_a_population(tmp_path):
    runs = planned(grid("bc", AIM, "random final_buffer", seeds_together=4), seeds=[0, 1])
    record(runs[0], tmp_path)
    (group,) = Setup(tmp_path, ["cpu"], 1, NEVER).unfinished_groups(runs, runs[:2])
    assert (group.runs, group.recorded) == (runs, runs[1:2])


def test_a_run_that_the_first_release_began_alone_goes_on_alone(tmp_path):
    runs = planned(grid("bc", AIM, "random"), seeds=[0, 1, 2])
    Checkpoints(checkpoints_path(runs[1:2], tmp_path, "cpu"), NEVER).save(dict)
    begun, rest = Setup(tmp_path, ["cpu"], 1, NEVER).unfinished_groups(runs, runs)
    assert (begun.runs, rest.recorded) == (runs[1:2], runs[::2])
