"""`python -m offpath_leaderboard`, from the repository's root."""

from dataclasses import replace
from pathlib import Path

from offpath_bench.matrix.results.merge import merge
from offpath_bench.matrix.results.tables import Results
from offpath_bench.report.page import template
from offpath_bench.report.write import write_report
from offpath_leaderboard import checks
from offpath_leaderboard.findings import findings
from offpath_leaderboard.markdown import filled
from offpath_leaderboard.sections import SECTIONS

MATRIX = "cpu"


def refreshed_pages(root: Path) -> dict[Path, str]:
    own = _of_the_matrix(merge([root / "leaderboard"]))
    pages = root / "README.md", root / "leaderboard" / "README.md"
    return {page: filled(page.read_text("utf-8"), lambda name: SECTIONS[name](own)) for page in pages}


def write_published_report(results: Results, out: Path) -> None:
    """With the claims and the caveats on its page, which people pass on without the README."""
    own = _of_the_matrix(results)
    offline = own.wanted[own.wanted["dataset"].notna()]
    layout = template(
        "offpath_leaderboard",
        "published.html",
        findings=findings(own),
        rules=checks,
        updates=offline["updates"].max(),
        seeds=own.wanted["cell_id"].value_counts(),
    )
    write_report(results, out, layout)


def _of_the_matrix(results: Results) -> Results:
    """Other matrices' rows may stand beside these."""
    runs, plan = (each[each["matrix"] == MATRIX] for each in (results.runs, results.plan))
    return replace(results, runs=runs, plan=plan)


if __name__ == "__main__":
    folder = Path.cwd() / "leaderboard"
    write_published_report(merge([folder]), folder)
    for page, text in refreshed_pages(Path.cwd()).items():
        page.write_text(text, "utf-8", newline="\n")
