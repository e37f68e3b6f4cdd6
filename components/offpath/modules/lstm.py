"""An LSTM module whose time on ragged episodes is linear in their steps."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.modules import LSTMModule


class RaggedLSTMModule(LSTMModule):
    """A one-way `LSTMModule` that runs sequences on a CPU as stretches of equal width, without padding.

    TorchRL pads and packs them, and torch's backward pass then fills the whole batch at every time step.
    """

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        input = tensordict[self.in_keys[0]]
        if not (self.recurrent_mode and tensordict.ndim and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(tensordict)
        shape = tensordict.shape
        starts, lengths = _sequences(tensordict["is_init"].reshape(shape))
        stretches = _stretches(starts, lengths)
        order = torch.cat([stretch.flatten() for stretch in stretches])
        parts = input.flatten(0, -2)[order].split([stretch.numel() for stretch in stretches])
        stored = [tensordict.get(key, None) for key in self.in_keys[1:3]]
        zeros = input.new_zeros(len(starts), self.lstm.num_layers, self.lstm.hidden_size)
        state = [(zeros if each is None else each.flatten(0, -3)[starts]).transpose(0, 1) for each in stored]

        outputs, finals = [], []
        widths = [stretch.shape[1] for stretch in stretches]
        for part, width, narrower in zip(parts, widths, [*widths[1:], 0], strict=True):
            output, state = self.lstm(part.unflatten(0, (-1, width)).transpose(0, 1), state)
            outputs.append(output.transpose(0, 1).flatten(0, 1))
            finals.append([each[:, narrower:].transpose(0, 1) for each in state])
            state = [each[:, :narrower] for each in state]

        tensordict.set(self.out_keys[0], _placed(torch.cat(outputs), order, shape))
        for key, final in zip(self.out_keys[1:], zip(*reversed(finals), strict=True), strict=True):
            tensordict.set(key, _placed(torch.cat(final), starts + lengths - 1, shape))
        return tensordict


def _sequences(is_init: Tensor) -> tuple[Tensor, Tensor]:
    """The first row and the length of each, the longest first."""
    first = is_init.bool() | (torch.arange(is_init.shape[-1]) == 0)
    starts = first.flatten().nonzero().squeeze(-1)
    lengths, order = starts.diff(append=torch.tensor([first.numel()])).sort(descending=True, stable=True)
    return starts[order], lengths


def _stretches(starts: Tensor, lengths: Tensor) -> list[Tensor]:
    """Rows as [steps, sequences], from each time at which some sequences end to the next."""
    ends = lengths.unique().tolist()
    return [
        torch.arange(begin, end)[:, None] + starts[lengths >= end]
        for begin, end in zip([0, *ends], ends, strict=False)
    ]


def _placed(values: Tensor, rows: Tensor, shape: torch.Size) -> Tensor:
    return values.new_zeros(shape.numel(), *values.shape[1:]).index_copy_(0, rows, values).unflatten(0, shape)
