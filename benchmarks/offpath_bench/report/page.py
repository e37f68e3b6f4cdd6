"""The report as one HTML page, which needs no other file."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template

from offpath_bench.matrix.results.statistics import RESAMPLES
from offpath_bench.report.aggregates import MAX_PAIRED_ENTRANTS
from offpath_bench.report.style import Picture

# A browser would labour under more. The CSVs have every row.
MAX_ROWS = 5000
CHOICES = ("matrix", "task", "regime", "regimes", "algorithm", "entrant", "rival", "status")
_CONTEST = "matrix task regime algorithm"
SHOWN = {
    "leaderboard": f"""{_CONTEST} rank return_mean return_low return_high return_std score data_return seeds
        diverged failed updates dataset_steps env_steps reached threshold_iterations value_estimate true_value
        fqe_estimate data_discounted_return variant dataset""",
    "aggregates": "matrix comparison regimes entrant iqm iqm_low iqm_high cells runs tasks",
    "pairs": """matrix comparison regimes entrant rival probability probability_low probability_high cells
        tasks""",
    "missing": f"{_CONTEST} status seeds updates variant dataset",
    "runs": f"""{_CONTEST} seed status final_return score value_estimate true_value fqe_estimate updates
        seconds hardware run_id variant reason""",
}


@dataclass(frozen=True)
class Column:
    name: str
    is_number: bool
    # The values that it can be filtered by.
    choices: list[str]

    def text(self, value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3g}" if abs(value) < 10 else f"{value:,.1f}"
        return f"{value:,}" if self.is_number and self.name != "seed" else str(value)


def template(package: str, name: str) -> Template:
    """One of the package's, which may include the report's."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("offpath_bench.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template(name)


def page(tables: dict[str, pd.DataFrame], pictures: list[Picture], caveats: list[str]) -> str:
    runs = tables["runs"]
    return template("offpath_bench.report", "page.html").render(
        matrices=sorted({*runs["matrix"], *tables["missing"]["matrix"]}),
        statuses=runs["status"].value_counts().sort_index().to_dict(),
        hours=runs["seconds"].sum() / 3600,
        hardware=sorted(runs["hardware"].dropna().unique()),
        caveats=caveats,
        figures=[(b64encode(each.png).decode(), each.caption) for each in pictures],
        tables={name: _table(tables[name][columns.split()]) for name, columns in SHOWN.items()},
        resamples=RESAMPLES,
        max_paired=MAX_PAIRED_ENTRANTS,
    )


def _table(whole: pd.DataFrame) -> dict[str, Any]:
    """Columns without any value are left out."""
    shown = whole.head(MAX_ROWS).dropna(axis="columns", how="all")
    columns = [
        Column(
            name,
            pd.api.types.is_numeric_dtype(shown[name]),
            sorted(set(shown[name])) if name in CHOICES else [],
        )
        for name in list(shown.columns)
    ]
    rows = shown.astype(object).where(shown.notna(), None).to_numpy().tolist()
    return {"columns": columns, "rows": rows, "total": len(whole)}
