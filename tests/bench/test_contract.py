"""Every algorithm, in every regime and on every kind of task that it supports."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from torchrl.envs import ExplorationType, set_exploration_type

from offpath_bench import load_policy
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.runs import in_memory as training
from offpath_bench.tasks.episodes import play
from tests.bench.support import grid, planned, small, trained

TASKS = "Hopper-v5 CartPole-v1 DuplicatedInput SyntheticTree"
# Users' own logs have their own tests.
MADE = [name for name, regime in REGIMES.items() if not regime.given]
CELLS = [
    (run.cell.algorithm, run.cell.task, run.cell.regime)
    for run in planned(grid(" ".join(ALGORITHMS), TASKS, " ".join(MADE)))
    if not run.skip_reason
]

pytestmark = pytest.mark.usefixtures("shared_cache")


def test_every_algorithm_and_every_regime_has_a_cell():
    assert {cell[0] for cell in CELLS} == set(ALGORITHMS) and {cell[2] for cell in CELLS} == set(MADE)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("algorithm", "task", "regime"), CELLS)
def test_it_trains_and_its_saved_policy_acts_as_the_live_one(
    request, tmp_path, monkeypatch, algorithm, task, regime, device
):
    # test_engines.py traces each offline form.
    if regime != "online":
        request.getfixturevalue("untraced")
    members, initial, assemble = [], [], training.assemble

    def watched(*arguments):
        members.extend(assemble(*arguments))
        initial.extend(weight.clone() for weight in members[0].record.policy.state_dict().values())
        return members

    monkeypatch.setattr(training, "assemble", watched)
    folder = trained(tmp_path, grid(algorithm, task, regime, small(algorithm), updates=4), device=device)
    (member,), result, curve = members, folder.result(), pd.read_csv(folder.path / "curve.csv")
    assert (result.status, result.device, curve["updates"].tolist()) == ("ok", device, [2, 4])
    assert (result.env_steps > 0) == regime.startswith("online") == (result.data_sha256 is None)
    assert (result.true_value is not None) == (member.agent.critic is not None)
    assert result.final_return == pytest.approx(curve["return_mean"].iloc[-1])
    assert folder.settings()["options"].keys() == ALGORITHMS[algorithm].options.model_fields.keys()
    final = member.record.policy.state_dict().values()
    assert not all(torch.equal(*pair) for pair in zip(initial, final, strict=True))

    def actions(policy):
        torch.manual_seed(1)
        short = replace(member.record.blueprint.task, time_limit=20)
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            return next(play(short, policy, 1, 1, torch.device(device)))["action"]

    assert torch.equal(actions(load_policy(folder.path, device=device)), actions(member.record.policy))
