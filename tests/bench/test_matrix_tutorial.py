"""The tutorial on matrices runs, with a smaller budget."""

import re
import shlex
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial_matrix.md").read_text("utf-8")


def test_the_tutorial(offpath_here, untraced, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(toml|python|sh)\n(.*?)^```", PAGE, re.S | re.M):
        if language == "toml":
            smaller = code.replace("4000", "2\nevaluations = 1\nvalue_pairs = 0").replace("20_000", "100")
            Path("first.toml").write_text(smaller, "utf-8")
        elif language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            done = offpath_here(*shlex.split(line)[1:])
            assert done.returncode == 0, done.stderr
    assert names["board"]["seeds"].tolist() == [3, 3, 3]
    assert Path("results/first-report/report.html").exists()
    assert names["action"] in (0, 1)
