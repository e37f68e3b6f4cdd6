"""The order in which a recurrent network visits ragged sequences, without padding and without repeats."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

# These two count sequences times units. Below the first, finding a step's repeats costs more than it saves.
LEAST_SAVING = 6_000
# From here on, single steps beat oneDNN's sequence kernel, which allocates a large workspace.
WIDE = 32_000
# With a larger share of distinct rows, gathering them costs what it saves.
MOST_DISTINCT = 0.8


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of some columns. One column serves all the sequences that have been alike so far."""

    # The inputs to read: those of every column at the first step, then at the second, and so on.
    rows: Tensor
    steps: int
    # For each column, the one of the stretch before whose state it goes on from. None if it is the same.
    parents: Tensor | None
    # The column of each sequence that ends here, if any does.
    ending: Tensor | None


def sequences(is_init: Tensor) -> tuple[Tensor, Tensor]:
    """The first row and the length of each, the shortest first."""
    first = is_init.bool() | (torch.arange(is_init.shape[-1]) == 0)
    starts = first.flatten().nonzero().squeeze(-1)
    lengths, order = starts.diff(append=torch.tensor([first.numel()])).sort(stable=True)
    return starts[order], lengths


def plan(starts: Tensor, lengths: Tensor, kinds: Tensor | None, units: int) -> tuple[list[Stretch], Tensor]:
    """The stretches, and where each row is among their outputs once these are laid end to end.

    With `kinds`, all sequences start from one state, and rows of one kind have equal inputs.
    """
    sizes = lengths.tolist()
    endings, total, count = Counter(sizes), sum(sizes), len(sizes)
    # Of each running sequence, or None while each has the column of its own number.
    columns = None if kinds is None else torch.zeros_like(starts)
    parents: Tensor | None
    stretches, visited, places, placed, time = [], [], [], 0, 0
    while count:
        steps = 1 if kinds is not None or count * units >= WIDE else sizes[-count] - time
        rows = starts + time if steps == 1 else (torch.arange(time, time + steps)[:, None] + starts).flatten()
        visited.append(rows)
        if kinds is None or columns is None:
            parents, columns = columns, None
            places.append(torch.arange(placed, placed + rows.numel()))
        else:
            chosen, merged = _groups(kinds.index_select(0, rows).add_(columns, alpha=total))
            rows, parents, columns = rows.index_select(0, chosen), columns.index_select(0, chosen), merged
            places.append(columns + placed)
            # Sequences that have parted never meet again, so the next step would save no more.
            kinds = kinds if worth_merging(count - chosen.numel(), units) else None
        placed, time, ending = placed + rows.numel(), time + steps, None
        if ended := endings[time]:
            ending, columns = (torch.arange(count) if columns is None else columns).split(
                [ended, count - ended]
            )
            starts, count = starts[ended:], count - ended
        stretches.append(Stretch(rows, steps, parents, ending))
    return stretches, starts.new_empty(total).index_copy_(0, torch.cat(visited), torch.cat(places))


def worth_merging(spared_rows: int, units: int) -> bool:
    return spared_rows * units >= LEAST_SAVING


def repeats(*parts: Tensor) -> tuple[Tensor, Tensor] | None:
    """For matrices side by side: the distinct rows, and which of them each row is. None if few repeat."""
    # `unique(dim=0)` takes longer than the network. Rows are told apart by a projection, which is checked.
    joined = torch.cat(parts, 1)
    chosen, kinds = _groups(joined @ torch.arange(1, joined.shape[1] + 1).square().sin().to(joined.dtype))
    if chosen.numel() > MOST_DISTINCT * kinds.numel():
        return None
    return (chosen, kinds) if torch.equal(joined.index_select(0, chosen[kinds]), joined) else None


def _groups(values: Tensor) -> tuple[Tensor, Tensor]:
    """The first index of each distinct value, and each value's group."""
    distinct, groups = values.unique(return_inverse=True)
    first, index = groups.new_empty(distinct.shape), torch.arange(values.numel())
    return first.scatter_reduce_(0, groups, index, "amin", include_self=False), groups
