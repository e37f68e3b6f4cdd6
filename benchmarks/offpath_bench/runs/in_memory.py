"""A population of runs, from their settings to their contents. It touches no run's folder."""

import math
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from offpath_bench.data.dataset import Dataset
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.recipe import LogsRecipe
from offpath_bench.evaluation.curve import Curve, Point, Record
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.runs.assembly import Assembly, assemble
from offpath_bench.runs.builders import own_builder
from offpath_bench.runs.contents import Contents
from offpath_bench.runs.folder import PHASES, Result
from offpath_bench.runs.learned import Learned
from offpath_bench.runs.run import Run
from offpath_bench.runs.weights import as_arrays, networks_of
from offpath_bench.support.devices import hardware_name
from offpath_bench.support.errors import UserError
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.streams import CPU
from offpath_bench.support.versions import commit, versions
from offpath_bench.support.workers import OnProgress
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.fit import fit
from offpath_bench.training.loop import Callback, Training
from offpath_bench.training.method import Method
from offpath_bench.training.reporting import Logging, Progress

LOGGED = ("return_mean", "episode_std", "value_estimate", "true_value", "train_return", "level", "env_steps")


def train_in_memory(
    runs: Sequence[Run],
    steps: Steps,
    device: torch.device,
    report: OnProgress,
    method: Method = Method(),  # noqa: B008
    **settings: Any,
) -> list[Contents]:
    """Train runs on logs as one population, or one run alone. The settings are those of `trained_members`."""
    recipes = {run.cell.dataset for run in runs if isinstance(run.cell.dataset, LogsRecipe)}
    known = dict.fromkeys(recipes, steps)
    # A saved run would refuse its own data.
    assert all(recipe.sha256 == steps.sha256 for recipe in recipes), "use LogsRecipe.with_steps"
    return [
        contents for _, contents in trained_members(runs, device, report, method, known=known, **settings)
    ]


def trained_members(
    runs: Sequence[Run],
    device: torch.device,
    report: OnProgress,
    method: Method,
    *,
    known: Mapping[LogsRecipe, Steps] | None = None,
    start: Learned | None = None,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logging] = (),
    checkpoints: Callable[[dict[str, Any]], Checkpoints] | None = None,
    on_curve: Callable[[int, list[Point]], None] = lambda member, points: None,
    wanted: Container[int] | None = None,
) -> Iterator[tuple[int, Contents]]:
    """Each `wanted` member, as soon as it is judged. Logs that are not `known` are read by their recipe."""

    def on_point(index: int) -> None:
        points = records[index].points
        on_curve(index, points)
        for logger in (each for each in loggers if each.member == index):
            logger.log("eval", {name: points[-1].get(name) for name in LOGGED}, points[-1]["updates"])

    try:
        started, parts = time.perf_counter(), assemble(runs, device, known, start)
        setup, records = time.perf_counter() - started, [each.record for each in parts]
        curve = Curve(records, runs[0].cell.measurement, device, report, on_point, method.threads)
        saving = [checkpoints({"curve": curve})] if checkpoints else []
        training = fit(
            [each.agent for each in parts],
            [each.source for each in parts],
            updates=runs[0].cell.updates,
            callbacks=[*saving, curve, *loggers, Progress(report), *callbacks],
            seed=[run.training_seed for run in runs],
            compile=method.compile,
            precision=method.precision,
        )
        if not training.has_ended:
            raise UserError(
                f"a callback stopped the training after {training.done:,} of {training.updates:,} updates, "
                "so there is no finished run. To stop early and keep the agent, use offpath_bench.fit"
            )
        training.seconds.update({"setup": setup})
        for index, (run, own) in enumerate(zip(runs, parts, strict=True)):
            if wanted is None or index in wanted:
                steps = (
                    known.get(run.cell.dataset)
                    if known and isinstance(run.cell.dataset, LogsRecipe)
                    else None
                )
                result = _result(run, own, training, partial(report, 1.0))
                yield index, _contents(run, own, result, device, steps, start)
    except torch.OutOfMemoryError as error:
        lower = (
            f"`seeds_together` in the matrix, from {len(runs)}"
            if len(runs) > 1
            else "`batch_size` or `hidden`"
        )
        raise UserError(f"{device} ran out of memory; lower --workers, or {lower}") from error


def logged_settings(run: Run) -> dict[str, Any]:
    names = {name: getattr(run.cell, name) for name in ("algorithm", "task", "regime", "updates")}
    return {"run_id": run.id, "seed": run.seed, **names, **run.cell.options}


def _contents(
    run: Run,
    parts: Assembly,
    result: Result,
    device: torch.device,
    steps: Steps | None,
    start: Learned | None,
) -> Contents:
    record = parts.record
    assert record.final_weights is not None
    networks = as_arrays(networks_of(parts.agent)) if isinstance(run.cell.dataset, LogsRecipe) else {}
    return Contents(
        run=run,
        task=run.task,
        result=result,
        curve=record.points,
        behaviour_curve=parts.dataset.record.get("behaviour_curve", []) if parts.dataset else [],
        policy_weights=as_arrays(record.final_weights),
        # A member that is no longer finite has an earlier policy, which its critics would not match.
        agent_weights=networks if all(np.isfinite(each).all() for each in networks.values()) else {},
        device=device,
        builder=own_builder(run.cell.algorithm),
        known_steps=steps,
        extras=start.extras if start else {},
    )


def _result(run: Run, parts: Assembly, training: Training, poll: Callable[[], None]) -> Result:
    record, dataset, threshold = parts.record, parts.dataset, run.task.threshold
    curve, final, facts = record.points, record.points[-1], dataset.record if dataset else {}
    if run.task.has_simulator and not math.isfinite(final["return_mean"]):
        return Result(status="failed", reason=f"the final policy's return is {final['return_mean']}")
    reached = next((each for each in curve if threshold is not None and each["return_mean"] >= threshold), {})
    shares = {phase: training.seconds[phase] / len(training.members) for phase in PHASES}
    started = time.perf_counter()
    judgement = _judge(run, record, dataset, poll) if run.cell.fqe and dataset else {}
    shares["evaluation"] += time.perf_counter() - started
    return Result(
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


def _judge(run: Run, record: Record, dataset: Dataset, poll: Callable[[], None]) -> dict[str, Any]:
    """The final policy's estimated value, and the true one if there is a simulator."""
    assert run.cell.fqe is not None
    policy = record.blueprint.blank_policy(CPU)
    policy.load_state_dict(record.final_weights)
    images = {column: each.numpy(force=True) for column, each in dataset.images.items()}
    estimate = estimate_value(
        dataset.steps.cpu(),
        policy,
        run.task,
        images=images,
        seed=run.seed,
        report=lambda share: poll(),
        **run.cell.fqe,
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
