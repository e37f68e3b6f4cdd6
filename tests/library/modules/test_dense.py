import pytest
import torch
from torch.testing import assert_close

from offpath.modules.dense import HAS_ONEDNN, Dense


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
