"""The tutorial runs, with fewer updates, and reaches the verdicts that it leads one to expect."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

PAGE = (Path(__file__).parents[3] / "docs" / "tutorial.md").read_text("utf-8")


@pytest.mark.long
@pytest.mark.filterwarnings("error::offpath_bench.support.errors.Notice")
def test_the_tutorial(offpath_here, untraced, short_fits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M):
        exec(code.replace("select(logs, ", "select(logs, updates=100, "), names)
    assert names["choice"].verdict == "better"
    assert names["estimates"]["verdict"][0] == "better"
    assert names["advice"]["contact"][1] == "email"
    (commands,) = re.findall(r"^```sh\n(.*?)^```", PAGE, re.S | re.M)
    (tmp_path / "policy.onnx").unlink()
    for line in commands.replace("\\\n", "").splitlines():
        done = offpath_here(*shlex.split(line)[1:], *["--updates", 2] * ("export" not in line))
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    logged = pd.read_csv("choice/estimates.csv")["logger_value"][0]
    assert logged == pytest.approx(names["choice"].estimates["logger_value"][0])
    assert (tmp_path / "policy.onnx").exists()
