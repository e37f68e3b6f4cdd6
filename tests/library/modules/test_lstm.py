import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.modules import LSTMModule, set_recurrent_mode

from offpath.modules.lstm import RaggedLSTMModule


@pytest.mark.parametrize("shape", [(1,), (40,), (5, 9), (2, 3, 7)])
@pytest.mark.parametrize("stored", [False, True])
def test_it_equals_torchrls_module_on_ragged_sequences(shape, stored):
    module = RaggedLSTMModule(3, 4, num_layers=2, in_key="input", out_key="memory")
    input = torch.randn(*shape, 3, requires_grad=True)
    batch = TensorDict(input=input, is_init=torch.rand(*shape, 1) < 0.25, batch_size=shape)
    if stored:
        batch.update({key: torch.randn(*shape, 2, 4) for key in module.in_keys[1:3]})
    results = []
    for forward in (RaggedLSTMModule.forward, LSTMModule.forward):
        with set_recurrent_mode(True):
            written = forward(module, batch.copy())
        outputs = [written[key] for key in module.out_keys]
        total = sum((index + 1) * output.sin().sum() for index, output in enumerate(outputs))
        results.append([outputs, torch.autograd.grad(total, [input, *module.parameters()])])
    assert_close(*results)
