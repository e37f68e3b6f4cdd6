"""A population of runs, from their settings to their folders."""

import math
import time
from collections.abc import Callable, Container
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from offpath_bench.data.dataset import Dataset
from offpath_bench.evaluation.curve import Curve, Record
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.runs.assembly import Assembly, assemble
from offpath_bench.runs.folder import PHASES, Result, RunFolder, checkpoints_path, list_members
from offpath_bench.runs.run import Run
from offpath_bench.support.devices import hardware_name
from offpath_bench.support.errors import UserError
from offpath_bench.support.files import digest
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import CPU
from offpath_bench.support.versions import commit, versions
from offpath_bench.support.weights import save_weights
from offpath_bench.support.workers import OnProgress
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.fit import fit
from offpath_bench.training.loop import Training
from offpath_bench.training.method import Method
from offpath_bench.training.reporting import Logging, Progress

LOGGED = ("return_mean", "episode_std", "value_estimate", "true_value", "train_return", "level", "env_steps")


def train(
    runs: list[Run],
    out: Path,
    device: torch.device,
    report: OnProgress,
    interval: float,
    method: Method = Method(),  # noqa: B008
    unrecorded: Container[str] = (),
) -> None:
    """Train, score and save. Members that have finished, or whose ids are `unrecorded`, only train along."""
    path = checkpoints_path(runs, out, device.type)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A worker of a killed command may still be saving its last checkpoint.
    with FileLock(path.with_name(f".{digest(path.name)}.lock")):
        folders = {
            index: folder
            for index, run in enumerate(runs)
            if run.id not in unrecorded and not (folder := RunFolder.of(run, out)).is_finished()
        }
        for index, folder in folders.items():
            folder.start(runs[index])
        try:
            if folders:
                _train(runs, folders, path, device, report, interval, method)
        except torch.OutOfMemoryError as error:
            lower = (
                f"`seeds_together` in the matrix, from {len(runs)}"
                if len(runs) > 1
                else "`batch_size` or `hidden`"
            )
            raise UserError(f"{device} ran out of memory; lower --workers, or {lower}") from error


def _train(
    runs: list[Run],
    folders: dict[int, RunFolder],
    path: Path,
    device: torch.device,
    report: OnProgress,
    interval: float,
    method: Method,
) -> None:
    started, parts = time.perf_counter(), assemble(runs, device)
    setup, records = time.perf_counter() - started, [each.record for each in parts]
    loggers = {
        index: Logging(index, method.logger, folder.logs_path, runs[index].name, _settings(runs[index]))
        for index, folder in folders.items()
        if method.logger
    }

    def on_point(index: int) -> None:
        points = records[index].points
        if index in folders:
            folders[index].write_curve(points)
        if index in loggers:
            loggers[index].log("eval", {name: points[-1].get(name) for name in LOGGED}, points[-1]["updates"])

    list_members(runs, path)
    curve = Curve(records, runs[0].cell.measurement, device, report, on_point, method.threads)
    checkpoints = Checkpoints(path, interval, {"curve": curve})
    training = fit(
        [each.agent for each in parts],
        [each.source for each in parts],
        updates=runs[0].cell.updates,
        callbacks=[checkpoints, curve, *loggers.values(), Progress(report)],
        seed=[run.seed for run in runs],
        compile=method.compile,
        precision=method.precision,
    )
    training.seconds.update({"setup": setup})
    for index, folder in folders.items():
        _finish(runs[index], parts[index], training, folder, partial(report, 1.0))
    checkpoints.clear()


def _settings(run: Run) -> dict[str, Any]:
    names = {name: getattr(run.cell, name) for name in ("algorithm", "task", "regime", "updates")}
    return {"run_id": run.id, "seed": run.seed, **names, **run.cell.options}


def _finish(
    run: Run, parts: Assembly, training: Training, folder: RunFolder, poll: Callable[[], None]
) -> None:
    record, dataset, threshold = parts.record, parts.dataset, run.task.threshold
    curve, final, facts = record.points, record.points[-1], dataset.record if dataset else {}
    if run.task.has_simulator and not math.isfinite(final["return_mean"]):
        folder.fail(reason := f"the final policy's return is {final['return_mean']}", reason)
        return
    assert record.final_weights is not None
    save_weights(record.final_weights, folder.policy_path)
    folder.write_curve(curve)
    if behaviour := facts.get("behaviour_curve"):
        folder.write_curve(behaviour, "behaviour.csv")
    reached = next((each for each in curve if threshold is not None and each["return_mean"] >= threshold), {})
    shares = {phase: training.seconds[phase] / len(training.members) for phase in PHASES}
    started = time.perf_counter()
    judgement = _judge(run, record, dataset, poll) if run.cell.fqe and dataset else {}
    shares["evaluation"] += time.perf_counter() - started
    result = Result(
        **judgement,
        status="diverged" if record.problem else "ok",
        reason=record.problem or training.failure,
        final_return=final["return_mean"],
        env_steps=final["env_steps"],
        threshold_iterations=reached.get("iterations"),
        threshold_env_steps=reached.get("env_steps"),
        value_estimate=final.get("value_estimate"),
        true_value=final.get("true_value"),
        seconds=round(sum(shares.values()), 1),
        seconds_by_phase={phase: round(share, 1) for phase, share in shares.items()},
        device=str(training.device),
        hardware=hardware_name(training.device),
        engine=training.engine,
        precision=training.precision,
        seeds_together=len(training.members),
        dataset_steps=len(dataset.steps) if dataset else None,
        data_return=facts.get("mean_return"),
        data_sha256=facts.get("sha256"),
        version=versions()["offpath"],
        commit=commit(),
    )
    folder.finish(result)


def _judge(run: Run, record: Record, dataset: Dataset, poll: Callable[[], None]) -> dict[str, Any]:
    """The final policy's estimated value, and the true one if there is a simulator."""
    assert run.cell.fqe is not None
    policy = record.blueprint.blank_policy(CPU)
    policy.load_state_dict(record.final_weights)
    estimate = estimate_value(
        dataset.steps.cpu(), policy, run.task, seed=run.seed, report=lambda share: poll(), **run.cell.fqe
    )
    figures = {
        name: getattr(estimate, name) for name in ("fqe_estimate", "far_actions", "data_discounted_return")
    }
    if run.task.has_simulator:
        episodes, seed = run.cell.evaluation_episodes, stream_seed(run.seed, "evaluation")
        figures["discounted_return"] = (
            greedy_returns(run.task, policy, episodes, seed, estimate.gamma).mean().item()
        )
    return figures
