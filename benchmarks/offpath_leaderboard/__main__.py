"""`python -m offpath_leaderboard`, from the repository's root."""

from dataclasses import replace
from pathlib import Path

from offpath_bench.matrix.results.merge import merge
from offpath_leaderboard.markdown import filled
from offpath_leaderboard.sections import SECTIONS

MATRIX = "cpu"


def refreshed_pages(root: Path) -> dict[Path, str]:
    results = merge([root / "leaderboard"])
    # Other matrices' rows may stand beside these.
    runs, plan = (each[each["matrix"] == MATRIX] for each in (results.runs, results.plan))
    own = replace(results, runs=runs, plan=plan)
    pages = root / "README.md", root / "leaderboard" / "README.md"
    return {page: filled(page.read_text("utf-8"), lambda name: SECTIONS[name](own)) for page in pages}


if __name__ == "__main__":
    for page, text in refreshed_pages(Path.cwd()).items():
        page.write_text(text, "utf-8", newline="\n")
