import torch
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from offpath.modules.lstm import RaggedLSTM


def test_it_equals_torchs_lstm_on_packed_sequences():
    lstm = RaggedLSTM(3, 4, num_layers=2, batch_first=True)
    packed = pack_padded_sequence(torch.randn(6, 9, 3), [4, 9, 1, 4, 7, 9], True, enforce_sorted=False)
    state, results = (torch.randn(2, 6, 4), torch.randn(2, 6, 4)), []
    for forward in (RaggedLSTM.forward, torch.nn.LSTM.forward):
        output, (hidden, cell) = forward(lstm, packed, state)
        total = output.data.sin().sum() + hidden.square().sum() + cell.cos().sum()
        results.append([tuple(output), hidden, cell, torch.autograd.grad(total, list(lstm.parameters()))])
    assert_close(*results)
