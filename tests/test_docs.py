"""The code in the README, the docs and the examples runs."""

import math
import re
import runpy
from pathlib import Path

import pytest

from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_EXAMPLES = {
    "anchored_pcl_cartpole": {"updates": 3, "steps": 200},
    "bcq_stored_dataset": {"updates": 3, "steps": 200},
    "discrete_bcq_cartpole": {"updates": 3, "steps": 200},
    "discrete_bcq_pixels": {"updates": 3, "games": 20},
    "pcl_cartpole": {"frames": 400},
    "pcl_transformer_addition": {"updates": 5},
    "trust_pcl_inverted_pendulum": {"frames": 200},
    "unified_pcl_copy": {"iterations": 2},
}


# Their blocks build on each other, and have tests of their own.
WALK_THROUGHS = ("own_logs", "tutorial", "tutorial_loss", "tutorial_matrix")


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem not in WALK_THROUGHS
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        )
    ]


# A block that reads a run's results needs that run.
@pytest.mark.parametrize("code", [each for each in blocks("python") if "results/" not in each.values[0]])
def test_a_python_block_runs_and_gives_finite_losses(code, untraced):
    names = {}
    exec(code, names)
    assert all(term.isfinite().all() for term in names["out"].values())


def test_the_tutorial_on_losses():
    names = {}
    for code in re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/tutorial_loss.md").read_text("utf-8"), re.S | re.M
    ):
        exec(re.sub(r"updates=[0-9]+", "updates=2", code).replace("20_000", "300"), names)
    assert names["out"]["path_length"] == 4.5


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_matrix_in_the_docs_is_valid(tmp_path, text):
    (tmp_path / "matrix.toml").write_text(text, "utf-8")
    assert {run.skip_reason for run in plan_runs(load_matrix(str(tmp_path / "matrix.toml")))} == {None}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "leaderboard" / "README.md"], ids=lambda page: page.stem
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", SMALL_EXAMPLES)
def test_an_example_is_short_and_runs(name, untraced, short_fits):
    path = ROOT / "examples" / f"{name}.py"
    assert len(path.read_text("utf-8").splitlines()) < (130 if "transformer" in name else 80)
    found = runpy.run_path(path)["main"](**SMALL_EXAMPLES[name])
    figures = found.values() if isinstance(found, dict) else [found]
    assert all(math.isfinite(each) for each in figures if not isinstance(each, str))
