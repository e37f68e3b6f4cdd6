"""The part of a matrix that one command runs."""

import re

from offpath_bench.matrix.costs import run_seconds
from offpath_bench.matrix.populations import families
from offpath_bench.runs.run import Run
from offpath_bench.support.errors import UserError, unknown


def only(runs: list[Run], names: list[str]) -> list[Run]:
    """On each axis that any of the names belongs to, a run must have one of them."""
    axes = {axis: {getattr(run.cell, axis) for run in runs} for axis in ("task", "regime", "algorithm")}
    known = sorted(set().union(*axes.values()))
    for name in names:
        if name not in known:
            raise UserError(f"--only: in this matrix, {unknown('task, regime or algorithm', name, known)}")
    named = [axis for axis, values in axes.items() if values.intersection(names)]
    if chosen := [run for run in runs if all(getattr(run.cell, axis) in names for axis in named)]:
        return chosen
    raise UserError(f"--only: no cell of this matrix matches {', '.join(names)}")


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"--shard must be I/N with I from 1 to N, such as 1/4; got {text!r}")
    return int(match[1]), int(match[2])


def shard(runs: list[Run], number: int, count: int) -> list[Run]:
    """Every `count`th family, by cost, so that shards may use different devices."""
    ordered = sorted(families(runs), key=lambda group: -sum(map(run_seconds, group)))
    return [run for group in ordered[number - 1 :: count] for run in group]
