"""An LSTM module whose time on ragged episodes is linear in their steps."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import dispatch
from torch import Tensor
from torchrl.modules import LSTMModule

from offpath.modules.layers import InputEmbedding
from offpath.modules.unrolling import plan, repeats, sequences, worth_merging

# h and c, each as [sequences, layers, units].
Memory = Sequence[Tensor]


class RaggedLSTMModule(LSTMModule):
    """A one-way `LSTMModule` that on a CPU computes no padding, and only once what sequences have in common.

    TorchRL pads and packs them, and torch's backward pass then fills the whole batch at every time step.
    Episodes of symbols often begin alike, and a replay draws the same ones many times.
    """

    @dispatch
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        input, shape = tensordict[self.in_keys[0]], tensordict.shape
        stored = [each for key in self.in_keys[1:3] if (each := tensordict.get(key, None)) is not None]
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if traced or not (shape and shape.numel() and input.is_cpu) or len(stored) == 1:
            return self._padded(tensordict)
        run = self._unroll if self.recurrent_mode else self._step
        is_init = tensordict["is_init"].reshape(shape)
        # oneDNN has no LSTM in bfloat16 for most processors.
        if torch.is_autocast_enabled("cpu"):
            input = input.to(self.lstm.all_weights[0][0].dtype)
        with torch.autocast("cpu", enabled=False):
            outputs = run(input.flatten(0, -2), [each.flatten(0, -3) for each in stored], is_init)
        for key, output in zip(self.out_keys, outputs, strict=True):
            tensordict.set(key, output.unflatten(0, shape))
        return tensordict

    def _padded(self, tensordict: TensorDictBase) -> TensorDictBase:
        return super().forward(tensordict)

    def _embed(self, input: Tensor) -> Tensor:
        return input

    def _step(self, input: Tensor, stored: Memory, is_init: Tensor) -> list[Tensor]:
        memory = stored or self._zeros(input, len(input))
        if stored and is_init.any():
            memory = [each.masked_fill(is_init.reshape(-1, 1, 1), 0) for each in stored]
        if not (found := self._repeats(len(input), input, *memory)):
            output, memory = self._advance(input, 1, memory)
            return [output, *memory]
        chosen, kinds = found
        output, memory = self._advance(input.index_select(0, chosen), 1, _taken(memory, chosen))
        return _taken([output, *memory], kinds)

    def _unroll(self, input: Tensor, stored: Memory, is_init: Tensor) -> list[Tensor]:
        starts, lengths = sequences(is_init)
        found = None if stored else self._repeats(len(starts), input)
        memory = _taken(stored, starts) or self._zeros(input, len(starts))
        stretches, places = plan(starts, lengths, found[1] if found else None, self.lstm.hidden_size)
        # Read at once, since each read costs the backward pass a whole batch of zeros.
        rows = [stretch.rows for stretch in stretches]
        parts = input.index_select(0, torch.cat(rows)).split([each.numel() for each in rows])

        outputs, finals = [], []
        for stretch, part in zip(stretches, parts, strict=True):
            if stretch.parents is not None:
                memory = _taken(memory, stretch.parents)
            output, memory = self._advance(part, stretch.steps, memory)
            outputs.append(output)
            if stretch.ending is not None:
                finals.append(_taken(memory, stretch.ending))
        placed = [
            zeros.index_copy_(0, starts + lengths - 1, torch.cat(final).to(zeros))
            for zeros, final in zip(self._zeros(input, len(input)), zip(*finals, strict=True), strict=True)
        ]
        return [torch.cat(outputs).index_select(0, places), *placed]

    def _repeats(self, count: int, *inputs: Tensor) -> tuple[Tensor, Tensor] | None:
        # Equal rows are not interchangeable if each gets a gradient or a dropout mask of its own.
        if self.lstm.dropout or any(each.requires_grad for each in inputs):
            return None
        if not worth_merging(count // 2, self.lstm.hidden_size):
            return None
        return repeats(*(each.flatten(1) for each in inputs))

    def _advance(self, input: Tensor, steps: int, memory: Memory) -> tuple[Tensor, Memory]:
        """`input` and the output have the rows of one step after those of another."""
        input = self._embed(input)
        if steps == 1 and self.lstm.num_layers == 1:
            # oneDNN's sequence kernel would first copy the weights and allocate a workspace.
            state = torch.lstm_cell(input, [each.squeeze(1) for each in memory], *self.lstm.all_weights[0])
            return state[0], [each.unsqueeze(1) for each in state]
        batch_first = input.unflatten(0, (steps, -1)).transpose(0, 1)
        output, state = self.lstm(batch_first, [each.transpose(0, 1) for each in memory])
        return output.transpose(0, 1).flatten(0, 1), [each.transpose(0, 1) for each in state]

    def _zeros(self, like: Tensor, count: int) -> Memory:
        return [like.new_zeros(count, self.lstm.num_layers, self.lstm.hidden_size) for _ in range(2)]


class EmbeddingLSTMModule(RaggedLSTMModule):
    """With a learned input layer.

    As a stage of its own, that layer would make the input need a gradient, and no rows could be merged.
    """

    def __init__(self, width: int, units: int, scale: float, in_key: NestedKey, out_key: NestedKey) -> None:
        super().__init__(width, units, in_key=in_key, out_key=out_key)
        self.embedding = InputEmbedding(width, scale)

    def _padded(self, tensordict: TensorDictBase) -> TensorDictBase:
        key = self.in_keys[0]
        input = tensordict[key]
        return super()._padded(tensordict.set(key, self._embed(input))).set(key, input)

    def _embed(self, input: Tensor) -> Tensor:
        return self.embedding(input)


def _taken(tensors: Sequence[Tensor], index: Tensor) -> list[Tensor]:
    return [each.index_select(0, index) for each in tensors]
