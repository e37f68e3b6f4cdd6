"""Without `sequence_model`, a network that looks along time gets the right answer or an error."""

from copy import deepcopy

import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.modules import GRUModule, TransformerModule

from offpath import PCLLoss, SoftPathEstimator, UnifiedPCLLoss
from tests.library.sequence_models import (
    TOKENS,
    WIDTH,
    Causal,
    RunningSum,
    actor,
    padded,
    reading,
    text,
    trunk,
)
from tests.library.support import total

REFUSAL = "pass sequence_model=True"


class Embedded(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.tokens, self.function, self.layer = nn.Embedding(TOKENS, WIDTH), function, layer

    def forward(self, tokens):
        return self.function(self.tokens(tokens), self.layer)


def after_embedding(module):
    return TensorDictSequential(TensorDictModule(nn.Embedding(TOKENS, WIDTH), ["observation"], ["x"]), module)


def torchrls_transformer():
    return after_embedding(
        TransformerModule(WIDTH, WIDTH, num_heads=2, max_seq_len=9, in_key="x", out_key="hidden")
    )


def attention(x, _):
    return nn.functional.scaled_dot_product_attention(x, x, x)


ALONG_TIME = {
    "transformer": lambda: trunk(),
    "with dropout": lambda: trunk(Causal(dropout=0.3)),
    "TorchRL's": torchrls_transformer,
    "attention without positions": lambda: trunk(Embedded(attention)),
    "along the first dimension": lambda: trunk(Embedded(lambda x, _: x.cumsum(0))),
    "a bare GRU": lambda: trunk(Embedded(lambda x, gru: gru(x)[0], nn.GRU(WIDTH, WIDTH, batch_first=True))),
    "a code of the time": lambda: trunk(Embedded(lambda x, _: x + torch.arange(x.shape[-2])[:, None])),
    "of one length": lambda: trunk(Embedded(lambda x, _: torch.ones(5, 5).tril() @ x)),
    "with noise": lambda: trunk(Embedded(lambda x, _: x.cumsum(-2) + torch.randn_like(x))),
    "four steps back": lambda: trunk(
        Embedded(lambda x, _: x + nn.functional.pad(x, (0, 0, 4, 0))[..., :-4, :])
    ),
    "with a huge output": lambda: trunk(
        Embedded(lambda x, _: x.cumsum(-2).index_fill(-1, torch.tensor(0), -1e9))
    ),
    "before a GRUModule": lambda: TensorDictSequential(
        trunk(), GRUModule(WIDTH, WIDTH, in_key="hidden", out_key="hidden")
    ),
}


def normalised(x, layer):
    return layer(x.flatten(0, -2)).reshape(x.shape)


STEPWISE = {
    "noise": lambda: Embedded(lambda x, _: x + torch.randn_like(x)),
    "dropout": lambda: Embedded(lambda x, layer: layer(x), nn.Dropout(0.5)),
    "batch norm": lambda: Embedded(normalised, nn.BatchNorm1d(WIDTH)),
    "the batch's own statistics": lambda: Embedded(
        normalised, nn.BatchNorm1d(WIDTH, track_running_stats=False)
    ),
    "attention within a step": lambda: Embedded(
        lambda x, _: attention(x.unflatten(-1, (2, -1)), _).flatten(-2)
    ),
    "weights for each row": lambda: Embedded(lambda x, _: x * torch.tensor([1.0, 2.0])[:, None, None]),
    "one shape": lambda: Embedded(lambda x, _: x.view(2, 5, WIDTH)),
}


def batch_of(episodes, layout=padded):
    return layout(episodes).exclude("prompt_mask")


def cut_off():
    return batch_of([text(5, terminal=False), text(3)])


def loss_on(network):
    return PCLLoss(actor(network), reading(network, "state_value", 1))


def table():
    return trunk(nn.Embedding(TOKENS, WIDTH))


@pytest.mark.parametrize("name", ALONG_TIME)
def test_a_network_that_looks_along_time_is_refused(name):
    with pytest.raises(ValueError, match=REFUSAL):
        loss_on(ALONG_TIME[name]())(cut_off())


@pytest.mark.parametrize(
    "build",
    [
        lambda: PCLLoss(actor(trunk()), reading(table(), "state_value", 1)),
        lambda: PCLLoss(actor(table()), reading(trunk(), "state_value", 1)),
        lambda: PCLLoss(actor(table()), reading(table(), "state_value", 1), prior_network=actor(trunk())),
        lambda: UnifiedPCLLoss(reading(trunk(), "action_value", TOKENS)),
        lambda: SoftPathEstimator(
            actor_network=actor(table()), value_network=reading(trunk(), "state_value", 1)
        ),
    ],
    ids=["actor", "value", "prior", "unified", "estimator"],
)
@pytest.mark.parametrize("layout", [torch.cat, lambda each: padded(each, left=True)], ids=["flat", "left"])
def test_in_any_role_it_is_refused_where_an_episode_starts_inside_a_row(build, layout):
    with pytest.raises(ValueError, match=REFUSAL):
        build()(batch_of([text(5), text(3)], layout))


def test_a_network_that_starts_to_look_along_time_later_is_refused_then():
    network = Embedded(lambda x, gate: x + gate(x.cumsum(-2)), nn.Linear(WIDTH, WIDTH))
    nn.init.zeros_(network.layer.weight)
    loss = loss_on(trunk(network))
    total(loss(cut_off())).backward()
    torch.optim.Adam(loss.parameters()).step()
    with pytest.raises(ValueError, match=REFUSAL):
        loss(cut_off())


@pytest.mark.parametrize(("name", "layout"), [("transformer", padded), ("TorchRL's", torch.cat)])
def test_terminated_episodes_that_the_network_can_tell_apart_get_the_right_answer(name, layout):
    loss, batch = loss_on(ALONG_TIME[name]()), batch_of([text(5), text(3)], layout)
    out, loss.sequence_model = loss(batch), True
    assert_close(out.to_dict(), loss(batch).to_dict())


@pytest.mark.parametrize("name", ["attention without positions", "along the first dimension"])
def test_a_network_that_is_not_causal_is_refused_in_any_batch(name):
    with pytest.raises(ValueError, match="Give it a causal mask"):
        loss_on(ALONG_TIME[name]())(batch_of([text(5), text(3)]))


def test_a_prompt_is_not_ignored_in_silence():
    batch = padded([text(5, prompt=[1, 0, 0, 0, 0])])
    with (
        pytest.warns(UserWarning, match="'prompt_mask' is ignored"),
        pytest.raises(ValueError, match=REFUSAL),
    ):
        loss_on(trunk())(batch)


def test_compiled_code_refuses_too():
    torch.compiler.reset()
    loss = UnifiedPCLLoss(reading(trunk(RunningSum()), "action_value", TOKENS), path_length=2)
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert total(compiled(batch_of([text(5), text(3)]))).isfinite()
    with pytest.raises(ValueError, match=REFUSAL):
        compiled(cut_off())


@pytest.mark.parametrize("name", STEPWISE)
def test_trying_any_other_network_changes_nothing(name, monkeypatch):
    batch, tried = cut_off(), loss_on(trunk(STEPWISE[name]()))
    untried = deepcopy(tried)

    def after_a_call(loss):
        torch.manual_seed(1)
        return loss(batch).to_dict(), list(loss.actor_network.buffers()), torch.rand(1)

    found = after_a_call(tried)
    monkeypatch.setattr("offpath.estimators.context.is_stepwise", lambda _: True)
    assert_close(found, after_a_call(untried), atol=0, rtol=0)
