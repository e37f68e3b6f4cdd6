"""The benchmark compares like with like. No time is asserted here."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from offpath_bench.matrix.costs import Line, Speeds, run_seconds
from offpath_bench.speed import benchmark, contests, large_data
from offpath_bench.speed.rival import D3RLPY_SCRIPT, rival
from offpath_bench.speed.timing import flops
from offpath_bench.support.errors import UserError
from tests.bench.support import CPU, grid, planned

pytestmark = pytest.mark.usefixtures("shared_cache")


@pytest.fixture(autouse=True)
def _small_datasets(monkeypatch):
    monkeypatch.setattr(contests, "DATASET_STEPS", 200)


def weights(params):
    """A network's, in the order of its layers."""
    names = sorted(params.keys(True, True), key=lambda key: (key[:-1], key[-1] == "bias"))
    return [params[name] for name in names if name[-1] in ("weight", "bias")]


def pairs_of_weights(contest):
    loss, plain = contest.loss, contest.plain
    if hasattr(plain, "lstm"):
        return list(zip(loss.parameters(), plain.parameters(), strict=True))
    pairs = []
    for prefix, networks in {"": plain.trained, "target_": plain.lagged}.items():
        for name, network in networks.items():
            owner = {"shift": "perturbation", "logits": "imitation", "encoder": "vae", "decoder": "vae"}
            params = getattr(loss, f"{prefix}{owner.get(name, 'qvalue')}_network_params")
            ours = weights(params[name] if name.endswith("coder") else params)
            part = {"q1": 0, "q2": 1}.get(name, ...)
            pairs += [(a, b, part) for a, b in zip(ours, network.parameters(), strict=True)]
    return pairs


@pytest.mark.parametrize("algorithm", ["bcq", "discrete_bcq", "pcl", "unified_pcl"])
@pytest.mark.usefixtures("untraced")
def test_a_baseline_computes_the_same_losses_and_gradients(algorithm):
    if algorithm.endswith("pcl"):
        contest = contests.on_episodes(algorithm, {"hidden": [16], "batch_size": 6}, CPU, ExitStack())
    else:
        with ExitStack() as stack:
            contest = contests.on_transitions(
                algorithm, {"hidden": [16, 12], "batch_size": 6}, 1, "off", CPU, stack
            )
    pairs = [(ours, theirs, *(part or [...])) for ours, theirs, *part in pairs_of_weights(contest)]
    with torch.no_grad():
        for ours, theirs, part in pairs:
            ours[part] = theirs.normal_(0, 0.4)
    torch.manual_seed(1)
    expected = contest.plain(*contest.plain.data)
    torch.manual_seed(1)
    out = contest.loss(contest.steps)
    assert_close({name: term for name, term in out.items() if name.startswith("loss")}, expected)
    sum(expected[name] + out[name] for name in expected).backward()
    for ours, theirs, part in pairs:
        if theirs.requires_grad:
            assert_close(ours.grad[part], theirs.grad, rtol=1e-3, atol=1e-4 * theirs.grad.abs().max())

    before = [theirs.clone() for _, theirs, _ in pairs]
    contest.plain.update()
    assert not any(torch.equal(old, theirs) for old, (_, theirs, _) in zip(before, pairs, strict=True))


def test_the_floor_counts_the_products_inside_an_lstm():
    lstm, steps = torch.nn.LSTM(3, 5), torch.zeros(7, 2, 3)
    assert flops(lambda count: lstm(steps)) == 2 * 7 * 2 * (3 + 5) * 4 * 5
    assert torch.backends.mkldnn.enabled


@pytest.mark.long
def test_the_benchmark_writes_its_table_and_lets_a_plan_estimate_hours(
    offpath, untraced, tmp_path, monkeypatch
):
    # `make gpu-check` runs it with its own processes.
    monkeypatch.setattr(large_data, "ProcessPoolExecutor", lambda *settings: ThreadPoolExecutor(1))
    sizes = {"paper": {"hidden": [8], "batch_size": 8}, "quick": {"hidden": [8], "batch_size": 4}}
    monkeypatch.setattr(benchmark, "MLP_SIZES", sizes)
    monkeypatch.setattr(benchmark, "LSTM_SIZES", sizes)
    monkeypatch.setattr(
        benchmark, "EVALUATIONS", {"two seeds": ("quick", 2, {"value_pairs": 2, "value_steps": 3})}
    )
    monkeypatch.setattr(benchmark, "POPULATION", {"cpu": 2})
    assert "run `offpath speed` first" in offpath("plan", "quick").stdout
    benchmark.run_benchmark(tmp_path, "cpu", 0, 1000, None, "off")
    table = pd.read_csv(tmp_path / "speed.csv").set_index(["work", "size", "route"]).sort_index()
    routes = {contests.BASELINE, contests.USER, contests.HARNESS, "harness, 2 seeds, each", "floor"}
    assert set(table.loc["bcq", "quick"].index) == routes
    assert table["speedup"]["pcl iteration", "quick", contests.BASELINE] == 1
    assert table["milliseconds"]["evaluation", "two seeds", contests.HARNESS] > 0
    assert table["gigabytes"].count() == 2
    assert re.search(r"roughly [\d.]+ hours of one worker on cpu", offpath("plan", "quick").stdout)


def test_an_estimate_follows_the_measured_updates():
    line = Line.through((100 * 128 * 128, 0.005), (100 * 500 * 500, 0.05))
    for options, update in [({"hidden": [128, 128]}, 0.005), ({}, 0.05)]:
        (run,) = planned(grid("bcq", "Hopper-v5", "random", options, updates=10**6))
        assert run_seconds(run, Speeds("cpu", line, line)) == pytest.approx(10**6 * update, rel=0.001)


def test_a_python_without_d3rlpy_gets_a_message(tmp_path, monkeypatch):
    (tmp_path / "d3rlpy.py").write_text("raise ImportError('not installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (
        pytest.raises(UserError, match="ImportError: not installed"),
        rival(tmp_path / sys.executable, D3RLPY_SCRIPT),
    ):
        pass
