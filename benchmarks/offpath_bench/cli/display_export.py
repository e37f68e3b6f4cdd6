"""What `offpath export` prints: how to call the program."""

from collections.abc import Sequence
from typing import Any

from offpath_bench.support.console import say, show_table

# The metadata has the rest.
MAX_LABELS_SHOWN = 12


def show_export(metadata: dict[str, Any]) -> None:
    images = dict(zip(metadata["inputs"], metadata.get("image_names", ()), strict=False))
    for name, shape in metadata["inputs"].items():
        if name in images:
            say(f"input {name}: uint8 {_shape(shape)}, as in {images[name]!r}")
        elif name == "action_mask":
            columns = _listed(list(map(repr, metadata["mask_names"])))
            say(f"input {name}: bool {_shape(shape)}, true for each allowed action, as in {columns}")
        else:
            say(f"input {name}: float32 {_shape(shape)}{', of standard normal draws' * (name == 'noise')}")
    if "columns" not in metadata:
        return
    output, choices = metadata["output"], metadata["encoding"]["choices"]
    meaning = _listed(list(map(repr, metadata["action_names"])))
    if choices:
        labels = [each[0] if len(each) == 1 else tuple(each) for each in choices]
        meaning += f" as {_labels(labels, output['given_as'])}"
    say(f"output action: {output['dtype']} {_shape(output['shape'])}, {meaning}\n")
    rows = [(place, repr(each["name"]), _given(each)) for place, each in enumerate(metadata["columns"])]
    if rows:
        show_table(["observation", "column", "given as"], rows, numbers=["observation"])


def _given(column: dict[str, Any]) -> str:
    text = _labels(column["labels"], column["given_as"]) if column["labels"] else "a number"
    return text + "; NaN if missing" * column["may_be_missing"]


def _labels(labels: Sequence[Any], given_as: str) -> str:
    present = {place: repr(each) for place, each in enumerate(labels) if each is not None}
    if given_as == "position":
        return _listed([f"{place} for {each}" for place, each in present.items()])
    return f"one of {_listed(list(present.values()))}"


def _listed(texts: Sequence[str]) -> str:
    more = len(texts) - MAX_LABELS_SHOWN
    return ", ".join(texts[:MAX_LABELS_SHOWN]) + f" and {more:,} more in offpath.json" * (more > 0)


def _shape(shape: Sequence[int]) -> str:
    return f"[{', '.join(['batch', *map(str, shape)])}]"
