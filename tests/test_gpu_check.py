import pandas as pd

from benchmarks.gpu_check import Step, check, stages


def test_it_goes_on_past_a_failure_and_a_hang_and_leaves_each_log(tmp_path):
    scripts = {"fails": "exit('no device')", "hangs": "import time; time.sleep(99)", "works": "print('fine')"}
    steps = [[Step(name, ["-c", script], 0.2 if name == "hangs" else 60)] for name, script in scripts.items()]
    assert not check(steps, tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["outcome"].tolist() == ["failed", "cut off", "passed"]
    assert [(tmp_path / f"{name}.log").read_text() for name in scripts] == ["no device\n", "", "fine\n"]


def test_its_time_limits_add_up_to_under_eight_minutes(tmp_path):
    assert sum(max(step.seconds for step in stage) for stage in stages("cuda:0", tmp_path)) < 8 * 60
