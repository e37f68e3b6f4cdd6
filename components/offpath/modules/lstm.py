"""An LSTM whose time on ragged episodes is linear in their length."""

from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence


class RaggedLSTM(nn.LSTM):
    """`nn.LSTM` with `batch_first`. It runs packed sequences on a CPU as stretches of equal width.

    Torch's own backward pass there fills a tensor of the whole batch's size at every time step.
    """

    def forward(self, input: Any, hx: Any = None) -> Any:
        if not isinstance(input, PackedSequence) or input.data.is_cuda or hx is None:
            return super().forward(input, hx)
        widths, durations = (
            each.tolist() for each in input.batch_sizes.unique_consecutive(return_counts=True)
        )
        stretches = input.data.split([width * steps for width, steps in zip(widths, durations, strict=True)])
        state, outputs, final = self.permute_hidden(hx, input.sorted_indices), [], []
        for stretch, width, narrower in zip(stretches, widths, [*widths[1:], 0], strict=True):
            output, (hidden, cell) = super().forward(stretch.unflatten(0, (-1, width)).transpose(0, 1), state)
            outputs.append(output.transpose(0, 1).flatten(0, 1))
            final.append((hidden[:, narrower:], cell[:, narrower:]))
            state = hidden[:, :narrower], cell[:, :narrower]
        hidden, cell = (torch.cat(parts, dim=1) for parts in zip(*reversed(final), strict=True))
        return PackedSequence(torch.cat(outputs), *input[1:]), self.permute_hidden(
            (hidden, cell), input.unsorted_indices
        )
