"""What a population must not do silently: to a user's agents, and to the runs beside a mishap."""

import pytest
import torch
from tensordict.nn import TensorDictModule
from torch.testing import assert_close

from offpath_bench import fit
from offpath_bench.evaluation.acting import Actors
from offpath_bench.matrix import jobs
from offpath_bench.matrix.jobs import Setup, execute
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.support.workers import Ended, Failure, Stopped
from tests.bench.own_algorithms import cloner
from tests.bench.support import (
    AIM,
    CPU,
    NEVER,
    EachUpdate,
    batches,
    fitted,
    grid,
    members_of,
    planned,
    prepared,
    quiet,
)
from tests.bench.test_fit import declared, logs_of

pytestmark = pytest.mark.usefixtures("shared_cache")


@pytest.fixture(scope="module")
def logs():
    return logs_of(0.5)


def test_afterwards_a_loss_reads_its_own_weights_and_no_cached_rows():
    _, member = members = members_of(grid("ddpg", AIM, "random"), [0, 1])
    fitted(members, 2)
    loss, batch = member.agent.loss, next(batches(member))
    before = loss(batch)["loss_actor"].item()
    loss.value_network_params.data["module", "head", "1", "bias"].add_(3)
    assert loss(batch)["loss_actor"].item() == pytest.approx(before - 3, abs=1e-5)


def filled_in_place(action):
    noise = torch.zeros(action.shape)
    noise.normal_()
    return action + 9 * noise


def with_frozen_bias():
    agent = declared()
    agent.policy.module.bias.requires_grad_(False)
    return agent


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        (lambda: [declared(filled_in_place) for _ in "ab"], "Use what `normal_`"),
        (lambda: [declared(), declared(optimizer=torch.optim.AdamW)], "the same kind of optimizer"),
        (lambda: [declared(), with_frozen_bias()], "differ in .*bias"),
    ],
)
def test_members_that_would_not_train_as_they_do_alone_are_refused(logs, agents, message):
    with pytest.raises(ValueError, match=message):
        fit(agents(), logs, updates=1)


def test_a_learning_rate_that_a_recording_would_ignore_is_refused(logs):
    agent = declared()
    lowering = EachUpdate(lambda training: agent.optimizer.param_groups[0].update(lr=0))
    with pytest.raises(ValueError, match="only through the agent's scheduler"):
        fit(agent, logs, updates=2, callbacks=[lowering])


def test_a_draw_of_torch_normal_carries_no_gradient(logs):
    agent = cloner(fixed_shapes=True, rate=0.1)
    bias = agent.policy.module.bias
    # With a gradient through the draw, the two on the bias would cancel.
    agent.loss.jitter = lambda action: torch.normal(bias + 0 * action, 1e-9) + 1
    before = bias.item()
    fit(agent, logs, updates=1)
    assert abs(bias.item() - before) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda gain: lambda seen: gain * seen,
        lambda gain: lambda seen: gain * seen * torch.bernoulli(0 * seen + 1),
    ],
    ids=["hidden option", "other noise"],
)
def test_policies_that_cannot_be_batched_are_evaluated_in_turn(make):
    policies = [TensorDictModule(make(gain), ["observation"], ["action"]) for gain in (2, 3)]
    act = Actors(policies, 1, CPU).acting([0, 1], [0, 0], episodes=2)
    assert_close(act(torch.ones(3, 1), torch.tensor([1, 2, 3])), torch.tensor([[2.0], [3.0], [3.0]]))


def test_a_population_that_has_begun_goes_on_after_the_matrix_gains_a_seed(tmp_path):
    def stop(share):
        raise Stopped

    begun = [prepared(grid("bc", AIM, "random"), seed) for seed in (0, 1)]
    with pytest.raises(Stopped):
        train(begun, tmp_path, CPU, stop, NEVER)
    runs = planned(grid("bc", AIM, "random"), seeds=[0, 1, 2])
    first, rest = Setup(tmp_path, ["cpu"], 1, NEVER).unfinished_groups(runs, runs)
    assert (first.runs, rest.recorded) == (begun, runs[2:])


def test_a_dataset_that_fails_costs_only_its_own_members(tmp_path, monkeypatch):
    def in_this_process(listed, workers):
        failed = {job for job in listed if "final_buffer" in job.label and job.label.startswith("dataset")}
        for job in listed:
            if failed.isdisjoint([job, *job.after]):
                job.work(quiet, 0)
            yield job, Ended(None if failed.isdisjoint([job, *job.after]) else Failure("diverged", ""))

    monkeypatch.setattr(jobs, "run_jobs", in_this_process)
    runs, setup = (
        planned(grid("bc", AIM, "random final_buffer", seeds_together=2)),
        Setup(tmp_path, ["cpu"], 1, NEVER),
    )
    execute(setup.unfinished_groups(runs, runs), setup)
    assert [RunFolder.of(run, tmp_path).result().status for run in runs] == ["ok", "failed"]


def test_a_recurrent_agent_trains_in_bfloat16_on_a_cpu():
    training = fitted(members_of(grid("pcl", "Copy", "online", updates=4)), precision="bfloat16")
    assert (training.done, training.members[0].problem) == (4, None)
