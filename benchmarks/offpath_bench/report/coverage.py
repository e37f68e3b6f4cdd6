"""What the results lack, and what else a reader must know of them."""

import pandas as pd

from offpath_bench.matrix.results.tables import CELL, SCORED, Results


def missing_runs(results: Results) -> pd.DataFrame:
    """A row for each cell's seeds that are `failed` or `not run`."""
    runs = results.wanted.merge(results.runs[["matrix", "run_id", "status"]], how="left")
    runs = runs[~runs["status"].isin(SCORED)]
    runs = runs.assign(status=runs["status"].where(runs["status"].isin(["failed"]), "not run"))
    seeds = runs.assign(seeds=runs["seed"].astype("string")).groupby([*CELL, "status"], dropna=False)["seeds"]
    return seeds.agg(count="size", seeds=" ".join).reset_index()


def caveats(results: Results) -> list[str]:
    notes, missing = [], missing_runs(results)
    for matrix, wanted in results.wanted.groupby("matrix"):
        lacking = missing[missing["matrix"] == matrix].groupby("status")["count"].sum()
        if not lacking.empty:
            causes = ", ".join(f"{count:,} {status}" for status, count in lacking.items())
            notes.append(
                f"{matrix} is incomplete: {lacking.sum():,} of {len(wanted):,} runs are missing ({causes})."
            )
        if not (results.plan["matrix"] == matrix).any():
            notes.append(
                f"{matrix} came without its plan.csv, so runs that never started are not counted as missing."
            )
    if replaced := results.superseded().sum():
        notes.append(
            f"{replaced:,} run(s) have settings or data that their matrix has since replaced. "
            "They are kept in runs.csv, and left out of the comparisons and figures."
        )
    copies = results.scored.groupby("dataset")["data_sha256"].nunique()
    notes += [
        f"The runs on {dataset} used {count} copies of it that differ, as when unlike processors make it."
        for dataset, count in copies[copies > 1].items()
    ]
    if without := (~results.scored["run_id"].isin(results.curves["run_id"])).sum():
        notes.append(f"{without:,} run(s) came without a learning curve, and are left out of those figures.")
    return notes
