"""Which rows of a batch are padding, and how padding is kept away from the networks."""

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from offpath.data.entries import entry, per_step, select_rows, warn_of_missing

AUTO_MASK_KEYS: tuple[NestedKey, ...] = (("collector", "mask"), "shifted_valid", "validity_mask", "mask")
# `Sequence` marks burn-in and bootstrap steps with it: they are real, but nothing is learned at them.
LEARNING_MASK_KEY = "learning_mask"


def mask_keys(mask_key: NestedKey | None) -> list[NestedKey]:
    """The entries that a `loss_mask_key` of "auto", a key or None refers to."""
    if mask_key == "auto":
        return [*AUTO_MASK_KEYS, LEARNING_MASK_KEY]
    return [] if mask_key is None else [mask_key]


def numeric_mask_keys(mask_key: NestedKey | None) -> list[NestedKey]:
    """Those of `mask_keys` that are read as masks in any dtype."""
    return [key for key in mask_keys(mask_key) if mask_key != "auto" or key != "mask"]


def read_masks(tensordict: TensorDictBase, mask_key: NestedKey | None) -> tuple[Tensor | None, Tensor | None]:
    """The rows that hold real steps, and those of them that count in a loss. None means all."""
    real = learned = None
    for key in mask_keys(mask_key):
        value = tensordict.get(key, None)
        if value is None and mask_key != "auto":
            warn_of_missing(key, "no row counts as padding. Check loss_mask_key.")
        # A bare "mask" marks the padding of split trajectories, but is a usual name for other things too.
        if value is None or (mask_key == "auto" and key == "mask" and not _marks_rows(value, tensordict)):
            continue
        mask = per_step(tensordict, key).bool()
        learned = mask if learned is None else learned & mask
        if key != LEARNING_MASK_KEY:
            real = learned
    return real, learned


def read_prompt(tensordict: TensorDictBase, key: NestedKey) -> Tensor | None:
    """The steps whose action was given, and not chosen by the policy."""
    if tensordict.get(key, None) is not None:
        return per_step(tensordict, key).bool()
    if key != "prompt_mask":
        warn_of_missing(key, "every step counts as an action. Check set_keys(prompt_mask=...).")
    return None


def fill_padding(rows: TensorDictBase, real: Tensor | None) -> TensorDictBase:
    """Overwrite padding with a real row.

    Masking a loss is not enough, since 0 · NaN is NaN in the backward pass. Zeros would not do either:
    they are no valid action mask, and can lie outside a distribution's support.
    """
    if real is None:
        return rows
    first_real = real.flatten().int().argmax().unsqueeze(0)
    any_real = real.any()
    filled = rows.select()
    for key in rows.keys(True, True):
        value = entry(rows, key)
        donor = value.flatten(0, real.ndim - 1).index_select(0, first_real).squeeze(0)
        last_resort = torch.full_like(donor, value.dtype == torch.bool)
        filled.set(key, select_rows(real, value, torch.where(any_real, donor, last_resort)))
    return filled


def _marks_rows(value: object, tensordict: TensorDictBase) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bool and value.shape == tensordict.shape
