"""A policy as a file that runs without Offpath. Loads without torch."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offpath_bench.support.errors import UserError
from offpath_bench.support.notices import notices_as_warnings
from offpath_bench.support.ownership import is_export, require_replaceable
from offpath_bench.support.threads import like_a_command

if TYPE_CHECKING:
    from offpath_bench.algorithms.blueprint import Builder
    from offpath_bench.runs.trained import TrainedRun


def export(
    run: "TrainedRun | str | Path", path: str | Path, *, builder: "Builder | None" = None
) -> dict[str, Any]:
    """Write the policy of a run, or of a run's folder: ONNX for a name in .onnx, and otherwise .pt2.

    Only an earlier export is replaced. Returns the metadata that the file holds. The folder of your own
    algorithm needs its `builder`.
    """
    require_export_target(Path(path))
    with notices_as_warnings():
        return export_to(Path(path), run, builder)


def require_export_target(out: Path) -> None:
    if out.is_dir() or (out.exists() and out.suffix.lower() not in (".pt2", ".onnx")):
        raise UserError(f"{out} exists, and only a .pt2 or .onnx file is replaced; choose another --out")
    require_replaceable(out, is_export)


def export_to(out: Path, run: "TrainedRun | str | Path", builder: "Builder | None") -> dict[str, Any]:
    from offpath_bench.runs.export import export_policy
    from offpath_bench.runs.trained import contents_of
    from offpath_bench.support.streams import CPU

    with like_a_command():
        # A copy has a policy of its own, whatever the caller has done with the run's.
        return export_policy(replace(contents_of(run, builder), device=CPU), out)
