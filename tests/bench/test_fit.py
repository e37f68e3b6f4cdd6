"""The loop as a user calls it from Python."""

import gc
import weakref

import numpy as np
import pytest
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torch.testing import assert_close
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data.replay_buffers import SamplerWithoutReplacement
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import CQLLoss, HardUpdate, SoftUpdate

from offpath import BCQLoss
from offpath_bench import Agent, Callback, fit, load_logs
from tests.bench.own_algorithms import cloner
from tests.bench.support import EachUpdate, weights_of


def logs_of(slope, **options):
    observations = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    arrays = {
        "observations": observations,
        "actions": slope * observations[:, :1],
        "rewards": observations[:, 1],
        "terminals": np.isin(np.arange(200), [30, 110, 199]),
    }
    return load_logs(arrays, batch_size=16, action_low=[-1], action_high=[1], **options)


@pytest.fixture(scope="module")
def logs():
    return logs_of(0.5)


def slope_of(agent):
    return agent.policy.module.weight[0, 0].item()


def alike(make, *arguments, **settings):
    torch.manual_seed(7)
    return make(*arguments, **settings)


@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize("kind", ["logs", "buffer", "sampler"])
def test_it_trains_an_agent_in_place_on_any_source(logs, kind, fixed_shapes):
    source = {
        "logs": logs,
        "buffer": logs.buffer,
        "sampler": logs_of(0.5, sampler=SamplerWithoutReplacement()),
    }[kind]
    fit(agent := cloner(fixed_shapes=fixed_shapes), source, updates=200)
    assert slope_of(agent) == pytest.approx(0.5, abs=0.01)


def test_each_member_learns_from_its_own_logs(logs):
    agents = [cloner(fixed_shapes=True) for _ in range(2)]
    fit(agents, [logs, logs_of(-0.8)], updates=200)
    assert list(map(slope_of, agents)) == pytest.approx([0.5, -0.8], abs=0.01)


def test_callbacks_are_called_in_order_and_can_stop_it(logs):
    calls = []

    class Watch(Callback):
        def on_start(self, training):
            calls.append("start")

        def on_update(self, training):
            calls.append(training.done)

        def on_iteration(self, training):
            if training.done == 2:
                training.stop()

        def on_end(self, training):
            calls.append("end")

    fit(cloner(), logs, updates=10, callbacks=[Watch()])
    assert calls == ["start", 1, 2, "end"]


def test_a_callback_sees_each_members_live_weights(logs):
    agents = [cloner(fixed_shapes=True) for _ in range(2)]
    slopes = EachUpdate(lambda training: slope_of(agents[1]))
    fit(agents, logs, updates=3, callbacks=[slopes])
    assert len(set(slopes.seen)) == 3


def test_it_leaves_the_callers_random_stream_and_precision_as_they_were(logs):
    agent, before = cloner(torch.randn_like), torch.get_rng_state()
    fit(agent, logs, updates=2, precision="tf32")
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.backends.cuda.matmul.allow_tf32


def test_a_buffers_priorities_are_written_back(logs):
    written, loss = [], BCQLoss.from_specs(logs.observation_spec, logs.action_spec, hidden=[4])
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(200), batch_size=5)
    buffer.extend(logs.buffer[:])
    buffer.update_tensordict_priority = written.append
    fit(
        Agent(
            loss=loss,
            policy=loss.policy(),
            optimizer=torch.optim.Adam(loss.parameters()),
            target_updater=SoftUpdate(loss, tau=0.1),
        ),
        buffer,
        updates=2,
    )
    assert [len(batch["td_error"]) for batch in written] == [5, 5]


JITTERS = {
    "randn_like": lambda action: torch.randn_like(action),
    "randn": lambda action: torch.randn(action.shape),
    "rand": lambda action: 12**0.5 * (torch.rand(*action.shape) - 0.5),
    "normal": lambda action: torch.normal(action, 1.0) - action,
    "rsample": lambda action: torch.distributions.Normal(0 * action, 1.0).rsample(),
    "uniform_": lambda action: torch.empty_like(action).uniform_(-(3**0.5), 3**0.5),
    "dropout": lambda action: nn.functional.dropout(torch.ones_like(action), 0.5) - 1,
}


@pytest.mark.parametrize("jitter", JITTERS)
def test_noise_in_a_loss_is_each_members_own_and_has_its_distribution(logs, jitter):
    def draws(seeds):
        means = EachUpdate(
            lambda training: [training.terms(index)["wanted"].item() for index in range(len(seeds))]
        )
        agents = [cloner(JITTERS[jitter], fixed_shapes=True) for _ in seeds]
        fit(agents, logs, updates=250, seed=seeds, callbacks=[means])
        return torch.tensor(means.seen).T

    first, second = draws([3, 4])
    assert_close(second, draws([4])[0])
    assert torch.corrcoef(torch.stack([first, second]))[0, 1].abs() < 0.25
    # Each is a mean of 16 draws with mean 0 and deviation 1.
    assert torch.std_mean(second) == (pytest.approx(0.25, abs=0.04), pytest.approx(0, abs=0.06))


def cql(logs, rate, gamma, tau):
    network = TensorDictModule(
        nn.Sequential(MLP(3, 2, num_cells=[8]), NormalParamExtractor()), ["observation"], ["loc", "scale"]
    )
    actor = ProbabilisticActor(
        network, ["loc", "scale"], spec=logs.action_spec, distribution_class=TanhNormal
    )
    loss = CQLLoss(actor, ValueOperator(MLP(4, 1, num_cells=[8]), ["observation", "action"]), num_random=3)
    loss.make_value_estimator(gamma=gamma)
    optimizer, updater = torch.optim.Adam(loss.parameters(), rate), SoftUpdate(loss, tau=tau)
    return Agent(loss=loss, policy=actor, optimizer=optimizer, target_updater=updater, fixed_shapes=True)


def test_torchrls_cql_which_draws_noise_equals_itself_alone_in_a_sweep(logs):
    sweep = [(0.01, 0.99, 0.005), (0.003, 0.5, 0.3)]
    together, alone = [alike(cql, logs, *each) for each in sweep], alike(cql, logs, *sweep[1])
    assert fit(together, logs, updates=5, seed=[0, 1]).engine == "trace"
    fit(alone, logs, updates=5, seed=1)
    assert_close(weights_of(together[1].loss), weights_of(alone.loss), atol=1e-5, rtol=1e-4)


def test_a_member_can_go_on_alone_with_its_own_optimizer(logs):
    together, alone = [alike(cloner, fixed_shapes=True) for _ in range(2)], alike(cloner)
    fit(together, logs, updates=5)
    fit(alone, logs, updates=5)
    for agent in (together[1], alone):
        agent.optimizer.zero_grad()
        agent.loss(logs.buffer[:8])["loss"].backward()
        agent.optimizer.step()
    assert_close(weights_of(together[1].loss), weights_of(alone.loss))


def test_a_member_that_diverges_ends_with_its_last_finite_policy(logs):
    agents = [cloner(rate=rate, fixed_shapes=True) for rate in (1e30, 0.05)]
    first = slope_of(agents[0])
    training = fit(agents, logs, updates=200)
    assert "not finite" in training.members[0].problem
    assert list(map(slope_of, agents)) == pytest.approx([first, 0.5], abs=0.01)


def test_nothing_of_a_finished_training_waits_for_the_garbage_collector(logs):
    gc.disable()
    try:
        training = fit([cloner(fixed_shapes=True) for _ in range(2)], logs, updates=2)
        kept = [weakref.ref(each) for each in (training, training.members[0], training.members[0].source)]
        del training
        assert [each() for each in kept] == [None] * 3
    finally:
        gc.enable()


def with_hard_targets():
    logs = logs_of(0.5)
    loss = BCQLoss.from_specs(logs.observation_spec, logs.action_spec, hidden=[4])
    parts = {"optimizer": torch.optim.Adam(loss.parameters()), "fixed_shapes": True}
    return Agent(
        loss=loss,
        policy=loss.policy(),
        target_updater=HardUpdate(loss, value_network_update_interval=2),
        **parts,
    )


def declared(*arguments, **settings):
    return cloner(*arguments, fixed_shapes=True, **settings)


@pytest.mark.parametrize(
    ("agents", "settings", "message"),
    [
        (lambda: [cloner(), cloner()], {}, "only if each has fixed_shapes=True"),
        (lambda: [declared()] * 2, {}, "have the same weights"),
        (lambda: [declared(), declared(width=4)], {}, "differ in .*in_features|weight"),
        (
            lambda: [declared(lambda action: action), declared(lambda action: -action)],
            {},
            "not what it is alone",
        ),
        (
            lambda: [declared(lambda action: action if action.sum() else -action) for _ in "ab"],
            {},
            "cannot join",
        ),
        (lambda: [declared(), declared(actor_period=2)], {}, "the same actor_period"),
        (lambda: declared(optimizer=torch.optim.SGD), {}, "needs Adam or AdamW"),
        (with_hard_targets, {}, "needs a SoftUpdate"),
        (lambda: cloner().loss, {}, "takes an offpath_bench.Agent"),
        (cloner, {"seed": [0, 1]}, "1 agents and 2 seeds"),
        (cloner, {"callbacks": [Callback]}, "a list of instances"),
        (cloner, {"updates": 0}, "updates must be"),
        (cloner, {"precision": "half"}, "precision must be one of float32, tf32, bfloat16"),
        (cloner, {"sources": "logs.csv"}, "a source is what load_logs returns"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_its_cause(logs, agents, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(agents(), **{"sources": logs, "updates": 2} | settings)
