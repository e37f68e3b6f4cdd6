"""Refusing values that a loss would misread. Each check reads back from the device."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeGuard

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from offpath.data.choices import ChoiceLayout

# Rounding, as from float64 to float32, may leave an action just past its bound.
BOUND_TOLERANCE = 1e-4
# A straight-through sample, hard - soft + soft, misses 0 and 1 by rounding.
ONE_HOT_TOLERANCE = 1e-6


def can_read_back(tensor: Tensor) -> bool:
    """False in code that is compiled, traced, captured, or under a transform such as `torch.vmap`."""
    if torch.compiler.is_compiling() or tensor.is_meta or torch.jit.is_tracing() or get_proxy_mode():
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    try:
        # The transforms of `torch.func` forbid this, which is their only public sign.
        torch.empty(0).requires_grad_()
    except RuntimeError:
        return False
    return True


@torch.library.custom_op("offpath::unless", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def unless(fault: Tensor, message: str, value: Tensor) -> Tensor:
    """`value`, or a `ValueError` if `fault` is true. As an operator, it can raise in compiled code too."""
    if fault:
        raise ValueError(message)
    return value.clone()


@unless.register_fake
def _(fault: Tensor, message: str, value: Tensor) -> Tensor:
    return torch.empty_like(value)


@dataclass(frozen=True)
class Guard:
    """Raises a `ValueError` that names the key, the place and the value of the first fault."""

    # The rows to look at, since padding may hold anything. None means all.
    rows: Tensor | None = None
    # Two dimensions that were swapped since the user had the batch.
    swapped: tuple[int, int] = (0, 0)
    # If the rows were rearranged since then: the index that the user had for each, as [*rows, dimensions].
    origins: Tensor | None = None

    def refuse(self, key: NestedKey, value: Tensor, bad: Tensor, reason: str) -> None:
        """`bad` marks elements of `value`, or along its leading dimensions whole vectors."""
        if not bad.any():
            return
        if self.rows is not None:
            bad = bad & self.rows.reshape(*self.rows.shape, *[1] * (bad.ndim - self.rows.ndim))
        if len(places := bad.transpose(*self.swapped).nonzero()):
            place = places[0].tolist()
            shown = _shown(value.transpose(*self.swapped)[tuple(place)])
            if self.origins is not None:
                dims = self.origins.ndim - 1
                place = [*self.origins[tuple(place[:dims])].tolist(), *place[dims:]]
            raise ValueError(f"{key!r} at {place} is {shown}; {reason}")

    def flags(self, batch: TensorDictBase, keys: Iterable[NestedKey]) -> None:
        for key in keys:
            self.flag(key, batch.get(key, None))

    def flag(self, key: NestedKey, flag: object) -> None:
        if is_numeric(flag):
            self.refuse(key, flag, (flag != 0) & (flag != 1), "a flag or a mask must be 0 or 1")

    def weights(self, key: NestedKey, weights: Tensor) -> None:
        valid = (weights >= 0) & (weights < torch.inf)
        self.refuse(key, weights, ~valid, "a weight must be finite and at least 0")

    def whole(self, key: NestedKey, value: Tensor) -> None:
        if value.is_floating_point():
            self.refuse(key, value, value.frac() != 0, "its spec has whole numbers")

    def bounds(self, key: NestedKey, action: Tensor, low: Tensor, high: Tensor) -> None:
        # The usual case, in two operations.
        if action.clamp(low, high).equal(action):
            return
        slack = BOUND_TOLERANCE * (high - low).nan_to_num(posinf=1.0)
        if action.is_floating_point():
            slack = slack + torch.finfo(action.dtype).eps * action.abs().nan_to_num(0, 0, 0).to(slack.dtype)
        inside = (action >= low - slack) & (action <= high + slack)
        spec = f"the action spec runs from {low.tolist()} to {high.tolist()}"
        # Bounds with batch dimensions are too many to list.
        reason = spec if max(low.ndim, high.ndim) < 2 else "it lies outside its bounds"
        self.refuse(
            key, action.expand_as(inside), ~inside, f"{reason}. Correct the spec, or clip the actions."
        )

    def choices(
        self, key: NestedKey, action: Tensor, layout: ChoiceLayout, dims: int, mask: Tensor | None = None
    ) -> None:
        """`action` has `dims` batch dimensions. `mask` has the heads' choices side by side."""
        batch, sizes = action.shape[:dims], list(layout.sizes)
        flat = action.reshape(*batch, action.shape[dims:].numel())
        flat = flat if flat.is_floating_point() else flat.long()
        if layout.is_one_hot(flat.shape[-1]):
            for code in flat.split(sizes, -1):
                ones, zeros = ((code - each).abs() <= ONE_HOT_TOLERANCE for each in (1, 0))
                valid = (ones | zeros).all(-1) & (ones.sum(-1) == 1)
                self.refuse(
                    key,
                    code,
                    ~valid,
                    "a one-hot action must be a single 1 among zeros; see loss_mask_key for padding",
                )
        # The usual case is settled in two operations.
        elif flat.is_floating_point() or not flat.clamp(0, min(sizes) - 1).equal(flat):
            valid = (flat >= 0) & (flat < torch.tensor(sizes, device=flat.device)) & (flat == flat.long())
            highest = sizes[0] - 1 if len(set(sizes)) == 1 else f"{[size - 1 for size in sizes]}, by head"
            reason = f"a choice must be a whole number from 0 to {highest}"
            self.refuse(key, action, ~valid.reshape(action.shape), reason)
        if mask is not None:
            # Only padding can still hold an index that is out of range.
            heads = zip(
                mask.reshape(*batch, -1).split(sizes, -1), layout.indices(flat).split(1, -1), strict=True
            )
            allowed = torch.cat([own.gather(-1, index % own.shape[-1]) for own, index in heads], -1)
            self.refuse(key, action, ~allowed.bool().all(-1), "the step's action mask forbids it")


def is_numeric(flag: object) -> TypeGuard[Tensor]:
    """Whether a flag is held in a dtype that has other values too."""
    return isinstance(flag, Tensor) and flag.dtype != torch.bool


def _shown(value: Tensor) -> str:
    if value.ndim:
        return f"[{', '.join(map(_shown, value[:20]))}{', ...' * (len(value) > 20)}]"
    number = value.item()
    text = f"{number:g}"
    # Six digits would show a number that is nearly whole as whole.
    return repr(number) if text.lstrip("-").isdigit() and float(text) != number else text
