"""Modules of one shape as one, whose tensors and numbers have a first dimension over them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import getattr_static
from typing import Any

import torch
from tensordict import TensorDict, TensorDictParams
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from offpath_bench.support.errors import UserError

READ_DATA = getattr_static(Tensor, "data").__get__


class Stack:
    """Until `release`, each module's tensors are rows of `tensors`, so that it follows every update."""

    def __init__(self, modules: Sequence[nn.Module], device: torch.device) -> None:
        self.device = device
        self.tensors: list[Tensor] = []
        # By the id of one of the first module's tensors: its index in `tensors`.
        self._indices: dict[int, int] = {}
        # A part of the first module, an attribute of it, and what makes its value from a row of `tensors`.
        self._slots: list[tuple[nn.Module, str, Callable[[Sequence[Tensor]], Any]]] = []
        self._storages: dict[int, tuple[Tensor, list[Tensor]]] = {}
        self._visited: set[nn.Module] = set()
        self._moved: list[tuple[Tensor, Tensor, Tensor]] = []
        self._walk(modules, "")
        for tensor, _, row in self._moved:
            tensor.data = row

    def of(self, tensor: Tensor) -> Tensor:
        """The stacked counterpart of one of the first module's tensors."""
        return self.tensors[self._indices[id(tensor)]]

    def map(self, function: Callable[..., Any], tensors: Sequence[Tensor], *inputs: Any) -> Any:
        """`function` for each row of `tensors` and of the inputs, while the first module holds that row."""

        def of_one(row: Sequence[Tensor], *own: Any) -> Any:
            with self.holding(row), _ForVmap():
                return function(*own)

        return torch.vmap(of_one)(list(tensors), *inputs)

    @contextmanager
    def holding(self, row: Sequence[Tensor]) -> Iterator[None]:
        """`to_module` would lose the critics' dimension, and knows nothing of numbers."""
        owners = {module for module, _, _ in self._slots}
        tables: list[Any] = [
            table for each in owners for table in (vars(each), each._parameters, each._buffers)
        ]
        saved = [(table, dict(table)) for table in tables]
        try:
            for module, name, make in self._slots:
                registered = [table for table in (module._parameters, module._buffers) if name in table]
                # A plain attribute hides a set of parameters, which is registered as a module.
                (registered or [vars(module)])[0][name] = make(row)
                # TorchRL caches detached weights, which would outlive this call.
                vars(module)["_cache"] = {}
            yield
        finally:
            for table, entries in saved:
                table.clear()
                table.update(entries)

    def release(self) -> None:
        """Give each module its own memory back, so that views which were taken of it earlier hold again."""
        for stacked, wholes in self._storages.values():
            for whole, row in zip(wholes, stacked, strict=True):
                whole.copy_(row)
        for tensor, original, _ in self._moved:
            tensor.data = original
        for module in self._visited:
            # TorchRL's cache would go on reading the rows.
            if "_cache" in vars(module):
                vars(module)["_cache"] = {}

    def _walk(self, alike: Sequence[nn.Module], path: str) -> None:
        first = alike[0]
        self._visited.update(alike)
        for name, held in (vars(first) | first._parameters | first._buffers | first._modules).items():
            if not isinstance(held, nn.Module | Tensor | int | float):
                continue
            values: list[Any] = [getattr(each, name, None) for each in alike]
            place = f"{path}{name}"
            if isinstance(held, TensorDictParams):
                self._slots.append((first, name, self._add_params(values, place)))
            elif isinstance(held, Tensor):
                self._slots.append((first, name, self._add(values, place)))
            elif isinstance(held, nn.Module):
                _require(all(type(each).__qualname__ == type(held).__qualname__ for each in values), place)
                if held not in self._visited:
                    self._walk(values, f"{place}.")
            elif any(each != held for each in values):
                _require(all(type(each) in (int, float) for each in values), place)
                numbers = [torch.tensor(float(each), device=self.device) for each in values]
                self._slots.append((first, name, self._add(numbers, place)))

    def _add_params(self, alike: Sequence[Any], place: str) -> Callable[[Sequence[Tensor]], Any]:
        keys, shape = alike[0].keys(True, True), alike[0].shape
        leaves = {key: self._add([each.get(key, None) for each in alike], f"{place}[{key}]") for key in keys}
        return lambda row: TensorDict({key: make(row) for key, make in leaves.items()}, shape)

    def _add(self, alike: Sequence[Any], place: str) -> Callable[[Sequence[Tensor]], Tensor]:
        first = alike[0]
        if id(first) not in self._indices:
            _require(
                all(isinstance(each, Tensor) and _layout(each) == _layout(first) for each in alike), place
            )
            # Whole storages are stacked, so that a policy's view of a loss's weight stays one.
            key = first.untyped_storage()._cdata
            if key not in self._storages:
                wholes = [each.new_empty(0).set_(each.untyped_storage()) for each in alike]
                self._storages[key] = torch.stack(wholes), wholes
            whole, _ = self._storages[key]
            stacked = whole.as_strided(
                (len(alike), *first.shape), (whole.stride(0), *first.stride()), first.storage_offset()
            ).detach()
            self._moved += [(each, each.data, row) for each, row in zip(alike, stacked.data, strict=True)]
            self._indices[id(first)] = len(self.tensors)
            self.tensors.append(stacked.requires_grad_(first.requires_grad))
        index = self._indices[id(first)]
        return lambda row: row[index]


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad


def _require(are_alike: bool, place: str) -> None:
    if not are_alike:
        raise UserError(
            f"the members of a population may differ in numbers alone, and these differ in {place}"
        )


class _ForVmap(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # TorchRL takes weights out of the graph with `.data`, which `torch.vmap` forbids.
        if func == READ_DATA:
            return args[0].detach()
        # It would add a layer's bias into new memory, which takes nearly as long as the product.
        if func is nn.functional.linear and len(args) == 3 and isinstance(args[2], Tensor):
            return func(*args[:2]).add_(args[2])
        return func(*args, **(kwargs or {}))
