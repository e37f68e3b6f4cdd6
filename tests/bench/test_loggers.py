import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchrl.record.loggers import CSVLogger

from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.support.errors import Notice
from offpath_bench.training.method import Method
from tests.bench.support import AIM, CPU, NEVER, grid, prepared, quiet

pytestmark = pytest.mark.usefixtures("shared_cache", "untraced")


def logged(out, logger):
    runs = [prepared(grid("bc", AIM, "random"), seed) for seed in (0, 1)]
    train(runs, out, CPU, quiet, NEVER, Method(logger=logger))
    return [RunFolder.of(run, out) for run in runs]


def from_tensorboard(folder, name):
    (events,) = folder.glob("*/events.out.tfevents.*")
    return {each.step: each.value for each in EventAccumulator(str(events)).Reload().Scalars(name)}


def from_csv(folder, name):
    (path,) = folder.glob(f"*/scalars/{name}.csv")
    return pd.read_csv(path, header=None, index_col=0)[1].to_dict()


@pytest.mark.parametrize(("logger", "read"), [("tensorboard", from_tensorboard), ("csv", from_csv)])
def test_each_member_logs_its_own_losses_and_returns(tmp_path, logger, read):
    for folder in logged(tmp_path, logger):
        losses, returns = (read(folder.logs_path, name) for name in ("train/loss_bc", "eval/return_mean"))
        assert returns == pytest.approx({each["updates"]: each["return_mean"] for each in folder.curve()})
        assert list(losses) == list(range(1, 21))
        assert losses[20] == pytest.approx(folder.curve()[-1]["loss_bc"])


@pytest.mark.parametrize("method", ["__init__", "log_scalar", "close"])
def test_a_logger_that_fails_warns_and_costs_no_run(tmp_path, monkeypatch, method):
    def broken(*arguments, **settings):
        raise OSError("no room")

    monkeypatch.setattr(CSVLogger, method, broken)
    with pytest.warns(Notice, match="csv logger failed.*no room"):
        folders = logged(tmp_path, "csv")
    assert [each.result().status for each in folders] == ["ok", "ok"]
