"""Every route to an update gives the update: eager, traced, in a CUDA graph, and with other seeds."""

from dataclasses import replace
from pkgutil import resolve_name

import pytest
import torch
from offpath_bench.training.policy import build
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

from offpath.functional import gaussian_kl
from offpath_bench.algorithms.registry import ALGORITHMS
from offpath_bench.training.update import update
from tests.bench.support import AIM, batches, grid, learner_of, small, team_of, trained, weights_of

OFFLINE = [
    (name, AIM) for name in ["bcq", "ddpg", "dqn", "bc", "vae_bc", "td3_bc", "iql", "pcl", "anchored_pcl"]
]
OFFLINE += [(name, "CartPole-v1") for name in ["discrete_bcq", "dqn", "bc", "unified_pcl"]]
CELLS = [(*each, "random") for each in OFFLINE] + [(name, AIM, "online") for name in ("bcq", "trust_pcl")]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]

pytestmark = pytest.mark.usefixtures("shared_cache")


def cell(algorithm, task, regime="random"):
    period = {"target_period": 3} if algorithm == "dqn" else {}
    return grid(algorithm, task, regime, small(algorithm) | period, updates=12, evaluations=1)


def finished(team):
    while not all(each.has_ended for each in team.learners):
        team.iterate()
    return [weights_of(each.agent.loss) for each in team.learners]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("algorithm", "task", "regime"), CELLS)
def test_replays_equal_eager_updates_so_they_see_fresh_noise_and_new_weights(algorithm, task, regime, device):
    replayed = finished(team := team_of(cell(algorithm, task, regime), device=device))
    assert team.stepper.engine == ("trace" if device == "cpu" else "cuda_graph")
    eager = team_of(cell(algorithm, task, regime), device=device)
    eager.stepper.engine = "eager"
    tolerance = 0 if device == "cpu" else 1e-4
    assert_close(replayed, finished(eager), atol=tolerance, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("algorithm", "task"), OFFLINE)
def test_a_seed_in_a_batch_equals_that_seed_alone_whatever_becomes_of_another(algorithm, task, device):
    team = team_of(cell(algorithm, task), seeds=[3, 4, 5], device=device)
    for weight in team.learners[0].agent.loss.parameters():
        weight.data.fill_(torch.nan)
    _, *together = finished(team)
    assert [bool(each.problem) for each in team.learners] == [True, False, False]
    assert team.stepper.capture_failure is None
    alone = [finished(team_of(cell(algorithm, task), [seed], device))[0] for seed in (4, 5)]
    assert_close(together, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("algorithm", "task"), OFFLINE)
def test_the_loss_compiles_whole_and_once(algorithm, task):
    torch.compiler.reset()
    learner, counter = learner_of(cell(algorithm, task)), CompileCounter()
    loss = learner.agent.loss
    if algorithm in ("bcq", "td3_bc", "iql"):
        # As on a GPU. TorchRL's loop over the critics, which a CPU takes, is compiled anew in each call.
        loss.deactivate_vmap = False
        loss._make_vmap()
    # TorchRL's losses list their keys in their first call.
    loss(next(batches(learner)))
    agent = replace(learner.agent, loss=torch.compile(loss, backend=counter, fullgraph=True))
    for _, batch in zip(range(3), batches(learner), strict=False):
        update([agent], [batch])
    assert counter.frame_count == 1


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.parametrize(("algorithm", "task"), OFFLINE)
def test_the_update_reads_nothing_back_and_holds_no_cpu_tensor(algorithm, task, seeds, monkeypatch):
    """Either is an error on the meta device, for which there is no fused Adam."""
    learner, adam = learner_of(cell(algorithm, task)), torch.optim.Adam
    monkeypatch.setattr(
        torch.optim, "Adam", lambda *groups, fused, **rest: adam(*groups, foreach=True, **rest)
    )
    monkeypatch.setattr(
        "torchrl.objectives.TargetNetUpdater.init_", lambda self: vars(self).update(initialized=True)
    )
    kind, meta = ALGORITHMS[algorithm], torch.device("meta")
    options = kind.options(**learner.run.cell.options)
    agents = [build(resolve_name(kind.builder), learner.run.task, options, 5, meta)[0] for _ in range(seeds)]
    for agent in agents:
        # An annealed rate is a tensor, which foreach Adam takes on a GPU alone.
        agent.optimizer.param_groups[0]["lr"] = 1e-3
    terms = update(agents, [next(batches(learner)).to(meta) for _ in agents])
    assert all(term.is_meta for term in terms.values())


def test_a_run_whose_capture_fails_says_so_and_ends_with_the_same_numbers(tmp_path, monkeypatch):
    expected = trained(tmp_path / "traced", cell("bcq", AIM))
    monkeypatch.setattr(
        "offpath.objectives.bcq.gaussian_kl", lambda *each: gaussian_kl(*each) + 0 * each[0].sum().item()
    )
    with pytest.warns(UserWarning, match="could not be captured"):
        folder = trained(tmp_path / "eager", cell("bcq", AIM))
    result = folder.result()
    assert (result.status, result.engine) == ("ok", "eager") and "could not be captured" in result.reason
    assert (folder.path / "curve.csv").read_text() == (expected.path / "curve.csv").read_text()
