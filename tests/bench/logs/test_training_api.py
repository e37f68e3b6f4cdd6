"""`offpath_bench.train`, and the run that it returns."""

import os
import random
import signal
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import offpath_bench as ob
from offpath_bench.matrix.single_run import plan_run
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.in_memory import train_in_memory
from offpath_bench.support.errors import UserError
from tests.bench.logs.toy_logs import BOUNDS, aiming, choosing, files_in, identity, interrupting, quickly
from tests.bench.own_algorithms import build, cloner
from tests.bench.support import AIM, CPU, SMALL, EachUpdate, quiet

pytestmark = [pytest.mark.usefixtures("untraced"), pytest.mark.filterwarnings("ignore:assumed")]
COMMAND = ("--updates", 5, "--option", "hidden=[16]", "--option", "batch_size=8", "--device", "cpu")


def test_whole_numbers_of_loaded_logs_are_choices_and_give_the_commands_digits(offpath_here, tmp_path):
    choosing().to_csv(tmp_path / "logs.csv", index=False)
    offpath_here("train", "logs.csv", "--algorithm", "discrete_bcq", "--out", "run", *COMMAND)
    run = quickly(ob.load_logs(choosing()), "discrete_bcq")
    assert identity(run) == identity(ob.load_run(tmp_path / "run"))


def test_a_source_that_changed_after_loading_is_not_trained_on_in_silence(tmp_path):
    choosing().to_csv(tmp_path / "logs.csv", index=False)
    logs = ob.load_logs(tmp_path / "logs.csv")
    choosing(seed=1).to_csv(tmp_path / "logs.csv", index=False)
    with pytest.raises(UserError, match="no longer as they were loaded"):
        quickly(logs, "discrete_bcq")


def test_without_a_folder_no_file_is_written():
    quickly(aiming(), "bcq", **BOUNDS)
    written, watching = [], [True]

    def watch(event, arguments):
        if watching and (
            event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        ):
            written.append(arguments[0])

    sys.addaudithook(watch)
    try:
        quickly(aiming(), "bcq", task=AIM)
    finally:
        watching.clear()
    assert written == []


def test_the_callers_threads_streams_handlers_and_grad_mode_stay():
    def state():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return streams, torch.get_num_threads(), signal.getsignal(signal.SIGTERM), torch.is_grad_enabled()

    drawing = EachUpdate(lambda training: (random.random(), np.random.seed(1)))
    torch.set_num_threads(2)
    try:
        with torch.no_grad():
            before = state()
            quickly(aiming(), "bcq", callbacks=[drawing], **BOUNDS)
            assert state() == before
    finally:
        torch.set_num_threads(1)


def test_a_saved_run_is_the_folder_that_out_gives(tmp_path):
    quickly(aiming(), "bcq", **BOUNDS).save(tmp_path / "saved")
    quickly(aiming(), "bcq", out=tmp_path / "out", **BOUNDS)
    saved, written = (files_in(tmp_path / name) for name in ("saved", "out"))
    differing = {name for name in saved | written if saved.get(name) != written.get(name)}
    # They hold the folder's path, and times.
    assert differing <= {"settings.json", "result.json"}


def test_a_loaded_run_has_the_curve_the_data_and_the_extras(tmp_path):
    run = quickly(aiming(), "bc", **BOUNDS)
    run._contents.extras["held_out"] = {"episodes": np.arange(3)}
    run.save(tmp_path / "run")
    loaded = ob.load_run(tmp_path / "run")
    pd.testing.assert_frame_equal(loaded.curve, run.curve)
    assert loaded._contents.steps().sha256 == run._contents.steps().sha256
    assert loaded._contents.extras["held_out"]["episodes"].tolist() == [0, 1, 2]


def test_an_interrupted_run_resumes_to_the_same_digits(tmp_path):
    settings = {"out": tmp_path / "run", "checkpoint_seconds": 0, **BOUNDS}
    with pytest.raises(KeyboardInterrupt):
        quickly(aiming(), "bcq", callbacks=[interrupting(at=3)], **settings)
    counting = EachUpdate(lambda training: training.done)
    resumed = quickly(aiming(), "bcq", callbacks=[counting], **settings)
    assert counting.seen[0] > 1
    assert identity(resumed) == identity(quickly(aiming(), "bcq", **BOUNDS))


@pytest.mark.parametrize("way", ["out", "save"])
def test_a_users_folder_is_left_alone(tmp_path, way):
    (tmp_path / "policy.npz").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        quickly(aiming(), "bc", out=tmp_path if way == "out" else None, **BOUNDS).save(tmp_path)


def test_other_weights_of_the_same_settings_are_not_saved_over(tmp_path):
    quickly(aiming(), "bc", out=tmp_path / "run", **BOUNDS)
    shrinking = EachUpdate(
        lambda training: next(training.members[0].agent.policy.parameters()).data.mul_(0.5)
    )
    with pytest.raises(UserError, match="other weights"):
        quickly(aiming(), "bc", callbacks=[shrinking], **BOUNDS).save(tmp_path / "run")


@pytest.fixture
def stored(tmp_path):
    quickly(aiming(), "bc", out=tmp_path / "run", **BOUNDS)
    return tmp_path / "run"


def test_saving_a_run_to_its_own_folder_writes_nothing(stored, monkeypatch):
    monkeypatch.setattr(RunFolder, "start", lambda *_: pytest.fail("the result was deleted"))
    ob.load_run(stored).save(stored)


def test_saving_restores_the_folders_data(stored):
    (stored / "training_data.npz").unlink()
    quickly(aiming(), "bc", **BOUNDS).save(stored)
    assert (stored / "training_data.npz").exists()


def test_a_run_whose_folder_has_moved_says_so(stored, tmp_path):
    run = ob.load_run(stored)
    stored.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="has moved"):
        run.save(tmp_path / "copy")


def test_a_damaged_curve_is_left_out_with_a_warning(stored):
    (stored / "curve.csv").write_text("updates;x\n1,5;2\n")
    with pytest.warns(UserWarning, match="has no curve"):
        assert ob.load_run(stored).curve.empty


def test_renamed_columns_are_not_answered_with_the_old_run(stored):
    frame = aiming().rename(columns={"action": "dose"})
    with pytest.raises(UserError, match="other data or settings"):
        quickly(frame, "bc", out=stored, columns={"action": "dose"}, **BOUNDS)


def test_a_run_loads_on_the_device_auto(stored):
    assert len(ob.load_run(stored, device="auto").predict(aiming().head(2))) == 2


def notebook_builder(rate):
    cell = {"cloner": cloner}
    exec(f"def build(context):\n    return cloner(rate={rate})", cell)
    return cell["build"]


def test_a_notebooks_builder_trains_and_loads_again(tmp_path):
    run = quickly(aiming(), notebook_builder(0.1), out=tmp_path / "run", **BOUNDS)
    loaded = ob.load_run(tmp_path / "run", builder=notebook_builder(0.1))
    pd.testing.assert_frame_equal(loaded.predict(aiming()), run.predict(aiming()))


def test_an_edited_builder_is_not_answered_with_the_old_result(tmp_path):
    quickly(aiming(), notebook_builder(0.1), out=tmp_path / "run", **BOUNDS)
    with pytest.raises(UserError, match="load_run, or choose another `out`"):
        quickly(aiming(), notebook_builder(0.2), out=tmp_path / "run", **BOUNDS)


def test_a_notebooks_builder_resumes_with_a_warning(tmp_path):
    settings = {"out": tmp_path / "run", "checkpoint_seconds": 0, **BOUNDS}
    with pytest.raises(KeyboardInterrupt):
        quickly(aiming(), notebook_builder(0.1), callbacks=[interrupting(at=3)], **settings)
    with pytest.warns(UserWarning, match="edited the builder"):
        quickly(aiming(), notebook_builder(0.1), **settings)


def test_two_builders_of_one_name_train_their_own_weights():
    first, second = (quickly(aiming(), notebook_builder(rate), **BOUNDS) for rate in (0.1, 0.2))
    assert first._contents.weights_id != second._contents.weights_id


def test_a_modules_builder_has_the_name_that_the_command_takes():
    run = quickly(aiming(), build, options={"weight": 1.0}, **BOUNDS)
    assert run._contents.run.cell.algorithm == "tests.bench.own_algorithms:build"


def test_a_logger_of_ones_own_is_sent_the_losses():
    names = []
    logger = SimpleNamespace(log_hparams=quiet, log_scalar=lambda name, value, step: names.append(name))
    quickly(aiming(), "bcq", logger=logger, **BOUNDS)
    assert "train/loss_actor" in names


def test_a_population_in_memory_gives_each_member_what_it_learns_alone():
    logs = ob.load_logs(aiming(), **BOUNDS)
    runs = [
        plan_run(logs._read.recipe, "bcq", SMALL | {"max_perturbation": each}, 5, 0) for each in (0.05, 0.3)
    ]
    together = train_in_memory(runs, logs._read.logs.steps, CPU, quiet)[1]
    alone = quickly(logs, "bcq", options={"max_perturbation": 0.3})._contents
    torch.testing.assert_close(together.agent_weights, alone.agent_weights, atol=1e-4, rtol=0)


def test_a_run_on_some_of_the_steps_can_be_saved(tmp_path):
    logs = ob.load_logs(aiming(), **BOUNDS)
    steps = replace(logs._read.logs.steps, rewards=2 * logs._read.logs.steps.rewards)
    (contents,) = train_in_memory(
        [plan_run(logs._read.recipe.with_steps(steps), "bc", SMALL, 2, 0)], steps, CPU, quiet
    )
    contents.save(tmp_path / "run")
    assert Contents.load(tmp_path / "run").steps().sha256 == steps.sha256


def test_a_run_in_memory_is_exported_but_over_no_other_file(tmp_path):
    run = quickly(aiming(), "bc", **BOUNDS)
    assert ob.export(run, tmp_path / "policy.pt2")["action_names"] == ["action"]
    (tmp_path / "mine.pt2").write_text("mine")
    with pytest.raises(UserError, match="not what Offpath writes"):
        ob.export(run, tmp_path / "mine.pt2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "bqc"}, "nearest is 'b"),
        ({"algorithm": None}, "needs logs and an algorithm"),
        ({"algorithm": 3}, "a name, or a function"),
        ({"updates": 0}, "updates must be"),
        ({"updates": 2.5}, "updates must be"),
        ({"options": {"hiden": (8,)}}, "hidden"),
        ({"options": {"hidden": {8}}}, "not a set"),
        ({"logger": "csv"}, "give `out`"),
        ({"callbacks": [print]}, "instances of offpath_bench.Callback"),
        ({"callbacks": [EachUpdate(lambda training: training.stop())]}, "a callback stopped"),
        ({"reward_scale": 2.0}, "loaded already"),
        ({"checkpoint_seconds": "x"}, "checkpoint_seconds must be"),
        ({"device": "tpu"}, "must be auto, cpu"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        quickly(ob.load_logs(aiming(), **BOUNDS), **{"algorithm": "bc"} | settings)
