"""A training that is stopped, and built anew from its checkpoint, against an undisturbed one."""

from itertools import count
from pickle import UnpicklingError

import pytest
import torch

from offpath_bench.data.store import read_dataset
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.support.errors import UserError
from offpath_bench.support.workers import Stopped
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.method import Method
from tests.bench.support import (
    AIM,
    CPU,
    DEVICES,
    NEVER,
    SMALL,
    batches,
    grid,
    member_of,
    planned,
    prepared,
    quiet,
    small,
    stored_numbers,
)


def stopping_after(reports):
    calls = count(1)

    def report(share):
        if next(calls) >= reports:
            raise Stopped

    return report


def trained_in_stretches(runs, out, stretches, device=CPU, **settings):
    for reports in stretches:
        with pytest.raises(Stopped):
            train(runs, out, device, stopping_after(reports), NEVER, **settings)
    shares = []
    train(runs, out, device, shares.append, NEVER, **settings)
    assert shares[0] > 0.1 and not list(out.glob("runs/*/checkpoints*"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("algorithm", "task", "regime", "options"),
    [
        ("bcq", "Pendulum-v1", "random", {}),
        ("iql", AIM, "concurrent", {}),
        ("td3_bc", AIM, "random", {}),
        ("rebrac", AIM, "concurrent", {}),
        ("cql", AIM, "random", {}),
        ("discrete_cql", "CartPole-v1", "random", {"target_period": 7}),
        ("discrete_iql", "CartPole-v1", "random", {}),
        ("anchored_pcl", AIM, "random", {}),
        ("anchored_pcl", AIM, "concurrent", {"scale_free": True}),
        ("ddpg", "Hopper-v5", "online", {}),
        ("dqn", "CartPole-v1", "online", {"target_period": 7}),
        ("trust_pcl", AIM, "online", {"path_length": 12, "replay_segments": 3}),
        ("pcl", "CartPole-v1", "online", {"replay_episodes": 20}),
        ("pcl", "Reverse", "online_demos", {"replay_episodes": 30}),
        ("dqn", "Copy", "online", {"replay_episodes": 20}),
        ("a2c", "SyntheticTree", "online", {}),
    ],
)
def test_a_resumed_run_ends_with_the_very_same_numbers(
    request, tmp_path, algorithm, task, regime, options, device
):
    # One case shows that a trace sees the restored state.
    if algorithm != "bcq":
        request.getfixturevalue("untraced")
    settings = {"updates": 40 if regime.startswith("online") else 20, "behaviour": SMALL}
    runs = [prepared(grid(algorithm, task, regime, small(algorithm) | options, **settings), 0)]
    train(runs, tmp_path / "whole", torch.device(device), quiet, NEVER)
    trained_in_stretches(runs, tmp_path / "cut", [1, 4, 9], torch.device(device))
    assert stored_numbers(tmp_path / "cut") == stored_numbers(tmp_path / "whole")


def test_the_curriculum_is_restored():
    saved, restored = (member_of(grid("pcl", "Copy", "online")) for _ in range(2))
    saved.source.fresh.env.curriculum.level += 9
    restored.source.load_state_dict(saved.source.state_dict())
    next(batches(restored))
    assert restored.source.figures()["level"] == 11


@pytest.mark.parametrize("device", DEVICES)
def test_a_population_resumes_from_within_a_measurement_and_trains_a_finished_member_along(
    request, tmp_path, device
):
    device = torch.device(device)
    runs = [prepared(grid("bcq", "Pendulum-v1", "random", evaluations=2), seed) for seed in (0, 1)]
    trained_in_stretches(runs, tmp_path / "cut", [12, 100], device)
    request.getfixturevalue("untraced")
    train(runs, tmp_path / "whole", device, quiet, NEVER)
    assert stored_numbers(tmp_path / "cut") == stored_numbers(tmp_path / "whole")

    first, second = (RunFolder.of(run, tmp_path / "cut") for run in runs)
    second.result_path.unlink()
    kept = first.result_path.stat().st_mtime_ns
    train(runs, tmp_path / "cut", device, quiet, NEVER)
    assert stored_numbers(tmp_path / "cut") == stored_numbers(tmp_path / "whole")
    assert first.result_path.stat().st_mtime_ns == kept and second.result().seeds_together == 2


def test_the_agent_behind_a_dataset_resumes_and_collects_the_same_steps(tmp_path, monkeypatch):
    recipe = planned(grid("bc", "Hopper-v5", "final_buffer", behaviour=SMALL))[0].cell.dataset
    ensure_dataset(recipe, quiet, NEVER)
    whole, shares = read_dataset(recipe.folder), []
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "another"))
    with pytest.raises(Stopped):
        ensure_dataset(recipe, stopping_after(11), NEVER)
    ensure_dataset(recipe, shares.append, NEVER)
    assert shares[0] > 0.5 and (read_dataset(recipe.folder).steps == whole.steps).all()
    assert read_dataset(recipe.folder).record["behaviour_curve"] == whole.record["behaviour_curve"]


def test_the_checkpoint_before_a_cut_off_one_is_used(tmp_path):
    checkpoints = Checkpoints(tmp_path, NEVER)
    for number in range(2):
        checkpoints.save(lambda number=number: {"number": number})
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="is damaged"):
        assert checkpoints.latest() == {"number": 0}


def test_a_checkpoint_holds_no_code_and_a_later_format_is_refused(tmp_path):
    checkpoints = Checkpoints(tmp_path, NEVER)
    for number in range(3):
        checkpoints.save(lambda number=number: {"number": torch.tensor(number)})
    assert len(list(tmp_path.iterdir())) == 2 and checkpoints.latest() == {"number": 2}
    checkpoints.save(lambda: {"code": print})
    with pytest.raises(UnpicklingError):
        checkpoints.latest()
    checkpoints.save(lambda: {"format_version": 3})
    with pytest.raises(UserError, match="format version 3"):
        checkpoints.latest()


@pytest.mark.usefixtures("untraced")
def test_a_resumed_run_keeps_its_compiling_and_its_precision(tmp_path, monkeypatch):
    monkeypatch.setattr("offpath_bench.training.engine.compiled", lambda trace, inputs: trace)
    runs = [prepared(grid("bc", AIM, "random"), 0)]
    with pytest.raises(Stopped):
        train(runs, tmp_path, CPU, stopping_after(3), NEVER, Method("on", "bfloat16"))
    with pytest.warns(UserWarning, match="keeps its precision, bfloat16"):
        train(runs, tmp_path, CPU, quiet, NEVER, Method("off", "float32"))
    result = RunFolder.of(runs[0], tmp_path).result()
    assert (result.engine, result.precision) == ("compiled", "bfloat16")
