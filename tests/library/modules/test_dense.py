import pytest
import torch
from torch.testing import assert_close

from offpath.modules.dense import HAS_ONEDNN, Dense, dense, onednn_from


@pytest.fixture(autouse=True)
def _on_any_processor():
    with onednn_from(4_000_000):
        yield


@pytest.mark.skipif(not HAS_ONEDNN, reason="needs oneDNN on an x86 CPU")
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("layout", ["flat", "batched", "strided", "expanded"])
def test_onednn_gives_torchs_values_and_first_and_second_gradients(relu, layout):
    layer, source = Dense(200, 150, relu), torch.randn(300, 200, requires_grad=True)
    rows = {
        "flat": source,
        "batched": source.view(10, 30, 200),
        "strided": source[::2],
        "expanded": source.expand(2, 300, 200),
    }[layout]

    def derivatives(output):
        first = torch.autograd.grad(output.square().mean(), [source, *layer.parameters()], create_graph=True)
        return output, first, torch.autograd.grad(first[0].square().sum(), layer.weight)

    plain = torch.nn.functional.linear(rows, layer.weight, layer.bias)
    assert "OneDNN" in layer(rows).grad_fn.name()
    assert_close(derivatives(layer(rows)), derivatives(plain.relu() if relu else plain), atol=1e-5, rtol=1e-4)
    assert_close(torch.vmap(layer)(rows[None])[0], layer(rows))


@pytest.mark.parametrize("rows_dim", [None, 0])
def test_stacked_weights_give_torchs_values_and_gradients_under_each_transform(rows_dim):
    rows = torch.randn(*(2,) * (rows_dim == 0), 300, 200, requires_grad=True)
    weights, biases = (torch.randn(3, 2, *shape, requires_grad=True) for shape in [(150, 200), (150,)])

    def results(layer):
        def size(rows, weight, bias):
            return layer(rows, weight, bias).square().mean()

        def nested(function):
            return torch.vmap(torch.vmap(function, (rows_dim, 0, 0)), (None, 0, 0))

        sizes = nested(size)(rows, weights, biases)
        inner = nested(torch.func.grad(size, 1))(rows, weights, biases)
        outer = torch.func.grad(lambda each: nested(size)(rows, each, biases).sum())(weights)
        return sizes, torch.autograd.grad(sizes.sum(), [rows, weights, biases]), inner, outer

    assert_close(
        results(lambda *each: dense(*each, relu=True)),
        results(lambda *each: torch.nn.functional.linear(*each).relu()),
        atol=1e-5,
        rtol=1e-4,
    )


@pytest.mark.parametrize("relu", [False, True])
def test_forward_mode_gives_torchs_derivative(relu):
    inputs, tangents = ((torch.randn(300, 200), torch.randn(150, 200), torch.randn(150)) for _ in range(2))
    found = torch.func.jvp(lambda *each: dense(*each, relu=relu), inputs, tangents)
    with onednn_from(float("inf")):
        assert_close(
            found,
            torch.func.jvp(lambda *each: dense(*each, relu=relu), inputs, tangents),
            atol=1e-4,
            rtol=1e-4,
        )
