"""The user's columns as a policy's input, in a few operations however many columns there are."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from offpath_bench.data.logs.encoding import Encoding, Input
from offpath_bench.runs.export.checks import Checks
from offpath_bench.runs.export.columns import category_codes, given_as, may_be_missing

# Each check slows the export and every call, so past this many columns, neighbours share one.
MAX_CHECKS = 32


class Slot(NamedTuple):
    """One number of the policy's input: its column's own, a category's 0 or 1, or a missing value's."""

    column: int
    is_number: bool = False
    fill: float = np.nan
    is_category: bool = False
    code: float = np.nan
    marks_missing: bool = False


class Encoder(nn.Module):
    # The fields of all the slots.
    column: Tensor
    is_number: Tensor
    fill: Tensor
    is_category: Tensor
    code: Tensor
    marks_missing: Tensor

    def __init__(self, names: list[str], encoding: Encoding) -> None:
        super().__init__()
        inputs = encoding.inputs_for(names)
        slots = [slot for place, each in enumerate(inputs) for slot in _slots(place, each)]
        for field, values in zip(Slot._fields, zip(*slots, strict=True), strict=True):
            self.register_buffer(field, torch.tensor(values))
        starts = np.searchsorted([each.column for each in slots], range(len(names) + 1)).tolist()
        # The slots of each check, its number of columns, and its message.
        self.groups = [
            (
                slice(starts[own[0]], starts[own[-1] + 1]),
                len(own),
                _refusal({names[at]: inputs[at] for at in own}),
            )
            for own in np.array_split(range(len(names)), min(len(names), MAX_CHECKS))
        ]

    def forward(self, observation: Tensor, checks: Checks) -> Tensor:
        values = observation.index_select(-1, self.column)
        missing = values.isnan()
        numbers = torch.where(missing, self.fill, values)
        hits = (values == self.code) | (missing & self.marks_missing)
        # A column that can be read has exactly one such slot.
        read = ((self.is_number & numbers.isfinite()) | (self.is_category & hits)).long()
        for span, count, message in self.groups:
            checks.refuse(read[:, span].sum(-1) != count, message)
        return torch.where(self.is_number, numbers, hits.float())


def _slots(place: int, column: Input) -> list[Slot]:
    if column.categories:
        return [
            Slot(place, is_category=True, code=float(code), marks_missing=label is None)
            for label, code in zip(column.categories, category_codes(column), strict=True)
        ]
    if column.fill is None:
        return [Slot(place, is_number=True)]
    return [Slot(place, is_number=True, fill=float(column.fill)), Slot(place, marks_missing=True)]


def _refusal(columns: dict[str, Input]) -> str:
    faults = []
    for name, column in columns.items():
        nan = "" if may_be_missing(column) else "NaN or "
        given = "its label" if given_as(column) == "value" else "its label's position in offpath.json"
        fault = f"a category that the logs did not have (give {given})" if column.categories else "infinite"
        faults.append(f"{name!r} is {nan}{fault}")
    return f"observation column {', or '.join(faults)}"
