"""The order in which a recurrent network visits ragged sequences, without padding and without repeats."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

# So many sequences or more go one step at a time. For fewer, a call costs more than its arithmetic.
WIDE = 64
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


def plan(starts: Tensor, lengths: Tensor, kinds: Tensor | None) -> tuple[list[Stretch], Tensor]:
    """The stretches, and where each row is among their outputs once these are laid end to end.

    With `kinds`, all sequences start from one state, and rows of one kind have equal inputs.
    """
    sizes = lengths.tolist()
    endings, total, count = Counter(sizes), sum(sizes), len(sizes)
    ends = sorted({*sizes, *range(1, sizes[-WIDE] if count >= WIDE else 0)})
    own = torch.arange(count)
    # Of each running sequence, or None while each has the column of its own number.
    columns = None if kinds is None else torch.zeros_like(starts)
    parents: Tensor | None
    stretches, visited, places, placed = [], [], [], 0
    for begin, end in pairwise([0, *ends]):
        rows = starts + begin if end == begin + 1 else (torch.arange(begin, end)[:, None] + starts).flatten()
        visited.append(rows)
        if kinds is not None and columns is not None and end == begin + 1 and count >= WIDE:
            chosen, merged = _groups(kinds.index_select(0, rows).add_(columns, alpha=total))
            rows, parents, columns = rows.index_select(0, chosen), columns.index_select(0, chosen), merged
            places.append(columns + placed)
            # Sequences that have parted never meet again.
            kinds = kinds if chosen.numel() < count else None
        else:
            parents, columns = columns, None
            places.append(torch.arange(placed, placed + rows.numel()))
        placed, ending = placed + rows.numel(), None
        if ended := endings[end]:
            ending, columns = (own[:count] if columns is None else columns).split([ended, count - ended])
            starts, count = starts[ended:], count - ended
        stretches.append(Stretch(rows, end - begin, parents, ending))
    return stretches, own.new_empty(total).index_copy_(0, torch.cat(visited), torch.cat(places))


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
