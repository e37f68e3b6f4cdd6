"""Paths for networks that look back along time: each run of steps becomes a sequence of its own."""

from dataclasses import dataclass, replace

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.distributions import Distribution

from offpath.data.boundaries import behind
from offpath.data.entries import select_rows
from offpath.data.guard import Guard, can_read_back, unless
from offpath.data.masks import fill_padding
from offpath.estimators.path_batch import PathBatch
from offpath.modules.scoring import leaner

TOO_MANY_RUNS = (
    "compiled code has room for one sequence a row, and this batch has more runs of steps than rows. "
    "Give each episode a row of its own, with padding, or call the loss without compiling it."
)


@dataclass
class SequenceBatch(PathBatch):
    """`steps` is [sequences, time]. Each starts at time 0 and ends with its final observation, repeated.

    The paths have the caller's shape, with each row's actions moved to its front. A prompt's steps are no
    part of them: they belong to the outcome of the action before.
    """

    # For each step of the paths, as an index into the flattened `steps`: its state, and the one after it.
    before: Tensor
    after: Tensor
    # Along the caller's rows: the last step of its outcome.
    last: Tensor
    # Along the rows of the paths: where each of the caller's steps is.
    order: Tensor

    def restore(self, values: Tensor) -> Tensor:
        return super().restore(values.gather(-1, self.order))

    def after_steps(self, tensordict: TensorDictBase, key: NestedKey) -> Tensor:
        return super().after_steps(tensordict, key).gather(-1, self.last)

    def at_steps(self, outputs: TensorDictBase, key: NestedKey) -> Tensor:
        return super().at_steps(outputs, key).flatten()[self.before]

    def distribution(self, actor: TensorDictModuleBase, outputs: TensorDictBase) -> Distribution:
        return leaner(super().distribution(actor, outputs), actor, outputs)

    def score(self, distribution: Distribution, action_key: NestedKey) -> Tensor:
        log_prob = super().score(distribution, action_key).flatten()[self.before]
        # Elsewhere the action is a stand-in, which a mask may forbid.
        return torch.where(self.linked | self.needs_next | self.terminated, log_prob, 0)

    def values(
        self, network: TensorDictModuleBase, key: NestedKey, outputs: TensorDictBase
    ) -> tuple[Tensor, Tensor]:
        values = super().at_steps(outputs, key).flatten()
        return values[self.before], torch.where(self.linked | self.needs_next, values[self.after], 0)


def as_sequences(
    paths: PathBatch, real: Tensor, prompt: Tensor | None, action_keys: list[NestedKey]
) -> SequenceBatch:
    usable = real & (paths.linked | paths.needs_next | paths.terminated)
    chosen = usable if prompt is None else usable & ~prompt
    time = torch.arange(real.shape[-1], device=real.device).expand_as(real)
    first = real & ~behind(paths.linked)
    start = _latest(first, time)
    steps, places, guard = _pack(paths, first, torch.where(real, time - start, -1), chosen, action_keys)

    # An action's outcome runs up to the next action.
    owner = _latest(chosen, time)
    owned = usable & (owner >= start)
    owner = torch.where(owned, owner, time)
    reward = torch.zeros_like(paths.reward).scatter_add(-1, owner, paths.reward)
    last = time.scatter_reduce(-1, owner, time, "amax")

    fronted = (~chosen).to(torch.uint8).argsort(dim=-1, stable=True)
    chosen, last = chosen.gather(-1, fronted), last.gather(-1, fronted)
    continues, bootstraps, terminated = (
        chosen & flags.gather(-1, last)
        for flags in (paths.continues, paths.linked | paths.needs_next, paths.terminated)
    )
    return SequenceBatch(
        paths.time_dim,
        steps,
        steps.empty(),
        reward=torch.where(chosen, reward.gather(-1, fronted), 0),
        terminated=terminated,
        linked=continues,
        continues=continues,
        needs_next=bootstraps & ~continues,
        starts=chosen & paths.starts.gather(-1, fronted),
        guard=guard,
        before=places.gather(-1, fronted),
        after=places.gather(-1, last) + bootstraps,
        last=last,
        order=fronted.argsort(dim=-1),
    )


def _pack(
    paths: PathBatch, first: Tensor, position: Tensor, chosen: Tensor, action_keys: list[NestedKey]
) -> tuple[TensorDictBase, Tensor, Guard | None]:
    """The sequences, each step's index among them, and their guard. Padding has a `position` of -1."""
    run = (first.flatten().cumsum(0) - 1).clamp(min=0)
    if can_read_back(run):
        # A final observation is left out where none is needed, so a model may be filled to its limit.
        count, width = int(run[-1]) + 1, max(int((position + paths.needs_next).max()) + 1, 1)
    else:
        count, width = first.numel() // first.shape[-1], first.shape[-1] + 1
        run = unless(run[-1] >= count, TOO_MANY_RUNS, run) if torch.compiler.is_compiling() else run
    index, column = (torch.arange(size, device=run.device) for size in (len(run), width))
    begins, lengths = (
        run.new_zeros(count).scatter_reduce(0, run, each.flatten(), "amax").unsqueeze(-1)
        for each in (index * first.flatten(), position + 1)
    )
    source, is_step = begins + column.minimum(lengths - 1).clamp(min=0), column < lengths

    def packed(entries: TensorDictBase) -> TensorDictBase:
        return entries.apply(lambda each: each.flatten(0, first.ndim - 1)[source], batch_size=source.shape)

    steps = packed(paths.steps.copy().update(fill_padding(paths.steps.select(*action_keys), chosen)))
    for key, following in packed(paths.following).items(True, True):
        steps.set(key, select_rows(is_step, steps.get(key), following))
    if steps.get("is_init", None) is not None:
        steps.set("is_init", (column == 0).expand_as(source).unsqueeze(-1).clone())
    places = run.reshape(first.shape) * width + position.clamp(min=0)
    if paths.guard is None:
        return steps, places, None
    origins = list(torch.unravel_index(source, first.shape))
    origins[paths.time_dim], origins[-1] = origins[-1], origins[paths.time_dim]
    rows = is_step & chosen.flatten()[source]
    return steps, places, replace(paths.guard, rows=rows, swapped=(0, 0), origins=torch.stack(origins, -1))


def _latest(flags: Tensor, time: Tensor) -> Tensor:
    """The time of the latest true flag up to each step, or -1."""
    return torch.where(flags, time, -1).cummax(-1).values
