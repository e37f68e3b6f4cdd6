import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.modules import LSTMModule, set_recurrent_mode

from offpath.modules import unrolling
from offpath.modules.lstm import EmbeddingLSTMModule, RaggedLSTMModule


@pytest.fixture(autouse=True)
def _small_thresholds(monkeypatch):
    """With four units, 5 spared rows are worth merging, and 50 sequences go step by step."""
    monkeypatch.setattr(unrolling, "LEAST_SAVING", 20)
    monkeypatch.setattr(unrolling, "WIDE", 200)


def make(layers=1, **options):
    return RaggedLSTMModule(3, 4, num_layers=layers, in_key="input", out_key="memory", **options).double()


def embedding():
    return EmbeddingLSTMModule(3, 4, 10.0, in_key="input", out_key="memory").double()


def symbols(*shape):
    return torch.eye(3).double()[torch.randint(2, shape)]


def assert_equals_torchrls(module, batch, recurrent):
    leaves = [each for each in (*batch.values(), *module.parameters()) if each.requires_grad]
    results = []
    for forward in (RaggedLSTMModule.forward, LSTMModule.forward):
        with set_recurrent_mode(recurrent):
            written = forward(module, batch.copy())
        outputs = [written[key] for key in module.out_keys]
        # Each number counts differently, so that a gradient sent to an equal row would show.
        total = sum((torch.arange(each.numel()).cos() * each.flatten()).sum() for each in outputs)
        results.append([outputs, torch.autograd.grad(total, leaves)])
    assert_close(*results)


@pytest.mark.parametrize("shape", [(1,), (40,), (5, 9), (2, 3, 7), (30, 20)])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("kind", ["vectors", "symbols", "learned symbols"])
def test_it_equals_torchrls_module_on_ragged_sequences(shape, recurrent, stored, layers, kind):
    module = make(layers)
    input = torch.randn(*shape, 3).double() if kind == "vectors" else symbols(*shape)
    input.requires_grad_(kind == "learned symbols")
    batch = TensorDict(input=input, is_init=torch.rand(*shape, 1) < 0.25, batch_size=shape)
    if stored:
        states = torch.randn(3, layers, 4).double()
        batch.update({key: states[torch.randint(3, shape)] for key in module.in_keys[1:3]})
    assert_equals_torchrls(module, batch, recurrent)


def test_it_equals_torchrls_module_after_all_sequences_have_parted():
    lengths = torch.randint(20, 30, (80,))
    is_init = torch.cat([torch.arange(length) == 0 for length in lengths])[:, None]
    batch = TensorDict(input=symbols(len(is_init)), is_init=is_init, batch_size=len(is_init))
    assert_equals_torchrls(make(), batch, recurrent=True)


@pytest.mark.parametrize(("recurrent", "expected"), [(True, [2, 4, 8]), (False, [2])])
@pytest.mark.parametrize("make", [make, embedding])
def test_what_sequences_have_in_common_is_computed_once(recurrent, expected, make, monkeypatch):
    widths, cell = [], torch.lstm_cell
    monkeypatch.setattr(
        torch, "lstm_cell", lambda input, *rest: widths.append(len(input)) or cell(input, *rest)
    )
    with set_recurrent_mode(recurrent):
        make()(TensorDict(input=symbols(200, 3), is_init=torch.zeros(200, 3, 1).bool(), batch_size=(200, 3)))
    assert widths == expected


@pytest.mark.parametrize("recurrent", [False, True])
def test_equal_sequences_get_their_own_dropout(recurrent):
    batch = TensorDict(
        input=torch.ones(100, 1, 3).double(), is_init=torch.ones(100, 1, 1).bool(), batch_size=(100, 1)
    )
    with set_recurrent_mode(recurrent):
        memory = make(layers=2, dropout=0.5)(batch)["memory"]
    assert memory.std(0).min() > 1e-6


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_an_embedding_equals_a_linear_layer_before_torchrls_module(recurrent, padded, monkeypatch):
    # A trace takes the route that a GPU does.
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: padded)
    module, input = embedding(), symbols(30, 6)
    weight = torch.nn.init.normal_(module.embedding.weight)
    batch = TensorDict(input=input, is_init=torch.rand(30, 6, 1) < 0.25, batch_size=(30, 6))
    with set_recurrent_mode(recurrent):
        own = module(batch.copy())
        expected = LSTMModule.forward(module, batch.copy().set("input", input @ weight.T)).set("input", input)
    results = [
        [each["input"], each["memory"], torch.autograd.grad(each["memory"].sin().sum(), module.parameters())]
        for each in (own, expected)
    ]
    assert_close(*results)


def test_an_embedding_is_reset_to_its_scale():
    module = embedding()
    torch.nn.init.normal_(module.embedding.weight)
    module.reset_parameters_recursive()
    assert_close(module.embedding.weight, 10 * torch.eye(3).double())


def test_rows_that_the_projection_cannot_tell_apart_are_not_merged():
    rows = torch.tensor([[1.0, 0.0], [1.0, 1e-20]]).repeat(10, 1)
    assert unrolling.repeats(rows) is None
