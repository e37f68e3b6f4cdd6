"""`sequence_model=True` against a loop over prefixes."""

from copy import deepcopy
from itertools import accumulate

import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.distributions import Categorical
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.envs import Compose, GymEnv, InitTracker, StepCounter
from torchrl.modules import GRUModule, ProbabilisticActor, TransformerModule
from torchrl.objectives import SoftUpdate

from offpath import PCLLoss, SoftPathEstimator, UnifiedPCLLoss
from tests.library.sequence_models import (
    TOKENS,
    WIDTH,
    Causal,
    RunningSum,
    actor,
    by_prefixes,
    padded,
    reading,
    slow_paths,
    text,
    trunk,
)
from tests.library.support import episodes, gradient, pcl, total

GAMMA, SETTINGS = 0.9, {"temperature": 0.3, "path_length": 3}
LAYOUTS = {
    "right padding": padded,
    "left padding": lambda each: padded(each, left=True),
    "flat": torch.cat,
    "several in a row": lambda each: padded([torch.cat(each[:2]), torch.cat(each[2:])]),
    "three dimensions": lambda each: padded(each).reshape(2, 2, -1),
}


@pytest.fixture
def _float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def texts():
    """No prompt; one at the start; tools' answers in the middle and at the end; a single step."""
    return [
        text(6, terminal=False),
        text(7, prompt=[1, 1, 1, 0, 0, 0, 0]),
        text(9, terminal=False, prompt=[1, 0, 0, 1, 1, 0, 0, 1, 1]),
        text(1, terminal=False),
    ]


def build(kind, tokens=TOKENS, **options):
    shared = trunk(Causal(tokens, positions=40))
    options = {"sequence_model": True, "reduction": "sum"} | SETTINGS | options
    if kind == "unified":
        loss = UnifiedPCLLoss(reading(shared, "action_value", tokens), **options)
    else:
        own = shared if kind == "shared" else trunk(Causal(tokens, positions=40))
        loss = PCLLoss(actor(shared, tokens), reading(own, "state_value", 1), **options)
    return loss.make_value_estimator(gamma=GAMMA)


def outputs(loss, episode):
    """log π and V for each prefix."""
    if isinstance(loss, UnifiedPCLLoss):
        logits = by_prefixes(loss.qvalue_network, "action_value", episode) / SETTINGS["temperature"]
        return logits.log_softmax(-1), SETTINGS["temperature"] * logits.logsumexp(-1)
    logits = by_prefixes(loss.actor_network, "logits", episode)
    return logits.log_softmax(-1), by_prefixes(loss.value_network, "state_value", episode)[:, 0]


def slow(loss, parts, others=lambda episode: {}):
    paths = [
        path
        for each in parts
        for path in slow_paths(each, *outputs(loss, each), gamma=GAMMA, **SETTINGS, **others(each))
    ]
    return [torch.stack(column) for column in zip(*paths, strict=True)]


def actions_of(batch):
    return ~batch["prompt_mask"] & batch.get("mask", True)


def assert_papers_update(loss, batch, paths):
    (residual, log_probs, drop), parameters = paths, list(loss.parameters())
    out, step = loss(batch), residual.detach()
    assert_close(batch["td_error"][actions_of(batch)], step.square())
    assert not batch["td_error"][~actions_of(batch)].any()
    assert_close(-gradient(out["loss_actor"], parameters), gradient((step * log_probs).sum(), parameters))
    assert_close(-gradient(out["loss_value"], parameters), gradient((step * drop).sum(), parameters))


@pytest.mark.usefixtures("_float64")
class TestAgainstPrefixes:
    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("kind", ["shared", "separate", "unified"])
    def test_values_and_gradients(self, kind, layout):
        loss, parts = build(kind), texts()
        assert_papers_update(loss, LAYOUTS[layout](parts), slow(loss, parts))

    def test_time_may_come_first(self):
        loss, batch = build("shared", reduction="none"), padded(texts())
        expected, loss.time_dim = loss(batch)["loss_value"], 0
        assert_close(loss(batch.transpose(0, 1))["loss_value"], expected.T)

    def test_a_frozen_reference_as_the_prior_with_a_reward_at_the_end(self):
        reference, parts = actor(trunk()), texts()
        for each in parts:
            each["next", "reward"][:-1] = 0
        loss = build("shared", prior_network=reference, prior_coeff=0.4)

        def prior(episode):
            return {"prior": (0.4, by_prefixes(reference, "logits", episode).log_softmax(-1).detach())}

        assert_papers_update(loss, padded(parts), slow(loss, parts, prior))

    @pytest.mark.parametrize("kind", ["shared", "unified"])
    def test_a_lagged_end_value(self, kind):
        loss, parts = build(kind, delay_value=True), texts()
        SoftUpdate(loss, tau=0.1)
        before = deepcopy(loss)
        for weight in loss.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        paths = slow(loss, parts, lambda episode: {"end_value": outputs(before, episode)[1].detach()})
        assert_papers_update(loss, padded(parts), paths)

    def test_the_estimator_gives_the_same_residuals(self):
        loss, parts = build("shared"), texts()
        networks = {"actor_network": loss.actor_network, "value_network": loss.value_network}
        alone = SoftPathEstimator(gamma=GAMMA, sequence_model=True, **networks, **SETTINGS)
        for estimator in (loss.value_estimator, alone):
            batch = estimator(padded(parts, left=True))
            assert_close(batch["advantage"][actions_of(batch)][:, 0], slow(loss, parts)[0].detach())

    def test_a_hugging_face_language_model_with_its_attention_mask_and_labels(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        class LanguageModel(nn.Module):
            def __init__(self):
                super().__init__()
                sizes = {"n_positions": 12, "n_embd": WIDTH, "n_layer": 1, "n_head": 2}
                sizes |= {"bos_token_id": 0, "eos_token_id": 0}
                self.model = GPT2LMHeadModel(GPT2Config(vocab_size=TOKENS, initializer_range=0.5, **sizes))
                self.value = nn.Linear(WIDTH, 1)

            def forward(self, tokens, attention_mask):
                out = self.model(tokens, attention_mask=attention_mask, output_hidden_states=True)
                return out.logits, self.value(out.hidden_states[-1])

        model = TensorDictModule(
            LanguageModel(), ["observation", "attention_mask"], ["logits", "state_value"]
        )
        policy = ProbabilisticActor(model, ["logits"], distribution_class=Categorical)
        loss = PCLLoss(policy, model, sequence_model=True, reduction="sum", **SETTINGS)
        loss.make_value_estimator(gamma=GAMMA).eval().loss_mask_key = "attention_mask"
        parts = texts()
        paths = slow(loss, parts)
        batch = padded(parts, left=True)
        batch["attention_mask"] = batch["mask"].long()
        batch["action"][batch["prompt_mask"]] = -100
        assert_papers_update(loss, batch, paths)


@pytest.mark.parametrize(
    "options", [{}, {"front_padding": True}, {"delay_actor": True, "clip_residual": 1.0}]
)
def test_networks_that_take_one_step_at_a_time_are_unaffected(options):
    loss, batch = pcl(path_length=3, **options), episodes([5, 1, 6], terminal=[True, False, False])
    batch["learning_mask"], batch["priority_weight"] = torch.arange(12) % 4 > 0, torch.rand(12)
    batch["next", "observation"][-1] = torch.nan
    if loss.delay_actor:
        SoftUpdate(loss, tau=0.1)
    expected, loss.sequence_model = loss(batch), True
    assert_close(loss(batch).to_dict(), expected.to_dict())


def test_torchrls_transformer_agrees_with_the_values_that_it_gave_while_collecting():
    memory = TransformerModule(4, WIDTH, num_heads=2, max_seq_len=7, in_key="observation", out_key="hidden")
    policy, value = actor(memory, 2), reading(memory, "state_value", 1)
    env = GymEnv("CartPole-v1", categorical_action_encoding=True)
    env = env.append_transform(Compose(InitTracker(), StepCounter(6)))
    batch = next(iter(Collector(env, TensorDictSequential(policy, value[-1]), frames_per_batch=18)))
    loss = PCLLoss(policy, value, sequence_model=True, temperature=0.0, path_length=1)
    loss(batch)
    inside, collected = ~batch["next", "done"][:, 0], batch["state_value"][:, 0]
    residual = 1 + 0.99 * collected.roll(-1) - collected
    assert_close(batch["td_error"][inside], residual[inside].square(), atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="starts inside an episode"):
        loss(batch[2:])


@pytest.mark.parametrize("kind", ["shared", "unified"])
@pytest.mark.parametrize(("terminal", "width"), [(False, 6), (True, 5)])
def test_the_trunk_runs_once_with_a_final_observation_where_one_is_needed(kind, terminal, width):
    loss, shapes = build(kind), []
    (network,) = (each for each in loss.actor_network.modules() if isinstance(each, Causal))
    network.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    loss(padded([text(5, terminal=terminal), text(2, terminal=False)]))
    assert shapes == [(2, width)]


def test_a_critics_stored_state_is_no_context_for_a_transformer():
    memory = GRUModule(WIDTH, WIDTH, in_key="hidden", out_key="hidden")
    value = reading(TensorDictSequential(trunk(nn.Embedding(TOKENS, WIDTH)), memory), "state_value", 1)
    batch = text(3).update({"is_init": torch.zeros(3, 1).bool(), "recurrent_state": torch.zeros(3, 1, WIDTH)})
    with pytest.raises(ValueError, match="a sequence model would lack the steps before it"):
        PCLLoss(actor(trunk()), value, sequence_model=True)(batch)


def test_a_refused_action_is_named_by_its_place_in_the_callers_batch():
    batch = padded(texts(), left=True)
    batch["action"][1, 7] = TOKENS
    with pytest.raises(ValueError, match=r"'action' at \[1, 7\] is 7"):
        build("shared")(batch)
    with pytest.raises(ValueError, match=r"'action' at \[7, 1\] is 7"):
        build("unified", time_dim=0)(batch.transpose(0, 1))


@pytest.mark.parametrize("key", ["mask", "prompt_mask"])
def test_a_batch_without_actions_gives_zero(key):
    loss, batch = build("shared"), padded(texts())
    batch[key][:] = key == "prompt_mask"
    assert not gradient(total(loss(batch)), loss.parameters()).any()


def test_an_action_mask_need_not_allow_the_prompt():
    loss, batch = build("unified"), padded([text(5, terminal=False, prompt=[1, 0, 1, 0, 0])])
    tokens = torch.cat([batch["action"], (batch["action"][:, -1:] + 1) % TOKENS], -1)
    allowed = nn.functional.one_hot(tokens, TOKENS).bool()
    allowed[0, [0, 2]] = ~allowed[0, [0, 2]]
    batch["action_mask"], batch["next", "action_mask"] = allowed[:, :-1], allowed[:, 1:]
    out = loss(batch)
    assert out["log_prob"] == 0
    assert gradient(total(out), loss.parameters()).isfinite().all()


def test_it_compiles_to_one_graph_for_one_episode_a_row():
    torch.compiler.reset()
    loss = UnifiedPCLLoss(
        reading(trunk(RunningSum()), "action_value", TOKENS), sequence_model=True, path_length=2
    )
    compiled, batch = torch.compile(loss, fullgraph=True, backend="eager"), padded(texts(), left=True)
    assert_close(compiled(batch).to_dict(), loss(batch).to_dict())
    batch["next", "done"][0, -3] = True
    with pytest.raises(ValueError, match="more runs of steps than rows"):
        compiled(batch)


def peak_bytes(loss):
    """Of the forward and the backward pass."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        loss().backward()
    changes = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    return max(accumulate(each.nbytes() for each in sorted(changes, key=lambda each: each.start_ns())))


@pytest.mark.parametrize("kind", ["shared", "prior", "unified"])
def test_32000_actions_take_no_more_memory_than_a_cross_entropy(kind):
    tokens = 32_000
    prior = {"prior_network": actor(trunk(Causal(tokens, 40)), tokens)} if kind == "prior" else {}
    loss, batch = build(kind, tokens, **prior), padded([text(32, tokens=tokens) for _ in range(4)])
    network = reading(trunk(Causal(tokens, 40)), "logits", tokens)

    def cross_entropy():
        logits = network(batch.copy())["logits"]
        return nn.functional.cross_entropy(logits.flatten(0, 1), batch["action"].flatten())

    assert peak_bytes(lambda: total(loss(batch))) < 1.1 * peak_bytes(cross_entropy)


@pytest.mark.parametrize("how", ["autocast", "weights", "cast"])
@pytest.mark.parametrize("kind", [PCLLoss, UnifiedPCLLoss])
def test_bfloat16_outputs_are_summed_in_float32(kind, how):
    """The networks' outputs are exact in bfloat16, so that any error is the loss's own."""

    def loss_in(dtype):
        torch.manual_seed(0)
        table, exact = nn.Embedding(TOKENS, WIDTH), nn.Linear(WIDTH, TOKENS + 1, bias=False)
        table.weight.data, exact.weight.data = torch.eye(TOKENS, WIDTH), exact.weight.bfloat16().float()
        layers = nn.Sequential(table, exact).to(dtype)
        network = TensorDictSequential(
            TensorDictModule(layers, ["observation"], ["both"]),
            TensorDictModule(lambda both: both.split([TOKENS, 1], -1), ["both"], ["logits", "state_value"]),
        )
        if kind is UnifiedPCLLoss:
            loss = kind(network, sequence_model=True, temperature=0.3, path_length=200)
            loss.set_keys(action_value="logits")
            return loss
        policy = ProbabilisticActor(network, ["logits"], distribution_class=Categorical)
        return kind(policy, network, sequence_model=True, temperature=0.3, path_length=200)

    batch = text(200, terminal=False)
    expected = loss_in(torch.float32)(batch)
    loss = loss_in(torch.bfloat16 if how == "weights" else torch.float32)
    loss = loss.bfloat16() if how == "cast" else loss
    with torch.autocast("cpu", torch.bfloat16, enabled=how == "autocast"):
        out = loss(batch)
    assert_close(out.to_dict(), expected.to_dict())
    assert gradient(total(out), loss.parameters()).isfinite().all()
