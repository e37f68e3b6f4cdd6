"""A group of runs, from their settings to their results."""

import math
import time
from collections.abc import Callable, Container
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from offpath_bench.data.store import dataset_of
from offpath_bench.evaluation.curve import policy_of
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.matrix.plan import Run
from offpath_bench.runs.folder import PHASES, Result, RunFolder
from offpath_bench.support.devices import hardware_name
from offpath_bench.support.files import digest
from offpath_bench.support.seeding import stream_seed
from offpath_bench.support.weights import save_weights
from offpath_bench.support.workers import OnProgress
from offpath_bench.training.checkpoints import Checkpoints
from offpath_bench.training.learner import Learner
from offpath_bench.training.team import Team


def train(
    runs: list[Run],
    out: Path,
    device: torch.device,
    report: OnProgress,
    interval: float,
    evaluators: int = 0,
    done: Container[str] = (),
) -> None:
    """Train, score and save. A member that has finished, here or in `done`, is trained along unrecorded."""
    first = RunFolder.of(runs[0], out).path
    first.mkdir(parents=True, exist_ok=True)
    # A worker of a killed command may still be saving its last checkpoint.
    with FileLock(first / ".training.lock"):
        folders = {run.id: RunFolder.of(run, out) for run in runs if run.id not in done}
        folders = {run_id: folder for run_id, folder in folders.items() if not folder.is_finished()}
        if not folders:
            return
        for run in runs:
            if run.id in folders:
                folders[run.id].start(run)

        def write_curve(learner: Learner) -> None:
            if folder := folders.get(learner.run.id):
                folder.write_curve(learner.curve)

        # Random streams cannot move between a CPU and a GPU.
        name = f"checkpoints-{digest([device.type, *(run.id for run in runs)])}"
        checkpoints, team = Checkpoints(first / name, interval), Team(runs, device, evaluators)
        team.train(checkpoints, report, write_curve)
        for learner in team.learners:
            if learner.run.id in folders:
                _finish(team, learner, folders[learner.run.id], partial(report, 1.0))
        checkpoints.clear()


def _finish(team: Team, learner: Learner, folder: RunFolder, poll: Callable[[], None]) -> None:
    curve, threshold, record = (
        learner.curve,
        learner.run.task.threshold,
        team.data.record if team.data else {},
    )
    final = curve[-1]
    if learner.run.task.has_simulator and not math.isfinite(final["return_mean"]):
        folder.fail(reason := f"the final policy's return is {final['return_mean']}", reason)
        return
    assert learner.final_weights is not None
    save_weights(learner.final_weights, folder.policy_path)
    folder.write_curve(curve)
    if behaviour := record.get("behaviour_curve"):
        folder.write_curve(behaviour, "behaviour.csv")
    reached = next((each for each in curve if threshold is not None and each["return_mean"] >= threshold), {})
    shares = {phase: team.seconds[phase] / len(team.learners) for phase in PHASES}
    started = time.perf_counter()
    judgement = _judge(learner, poll) if learner.run.cell.fqe else {}
    shares["evaluation"] += time.perf_counter() - started
    result = Result(
        **judgement,
        status="diverged" if learner.problem else "ok",
        reason=learner.problem or team.stepper.capture_failure,
        final_return=final["return_mean"],
        env_steps=final["env_steps"],
        threshold_iterations=reached.get("iterations"),
        threshold_env_steps=reached.get("env_steps"),
        value_estimate=final.get("value_estimate"),
        true_value=final.get("true_value"),
        seconds=round(sum(shares.values()), 1),
        seconds_by_phase={phase: round(share, 1) for phase, share in shares.items()},
        device=str(team.device),
        hardware=hardware_name(team.device),
        engine=team.stepper.engine,
        seeds_together=len(team.learners),
        dataset_steps=len(team.data.steps) if team.data else None,
        data_return=record.get("mean_return"),
        data_sha256=record.get("sha256"),
        version=version("offpath"),
    )
    folder.finish(result)


def _judge(learner: Learner, poll: Callable[[], None]) -> dict[str, Any]:
    """The final policy's estimated value, and the true one if there is a simulator."""
    run, policy = learner.run, policy_of(learner.run)
    assert run.cell.fqe is not None
    policy.load_state_dict(learner.final_weights)
    estimate = estimate_value(
        dataset_of(run).steps, policy, run.task, seed=run.seed, report=lambda share: poll(), **run.cell.fqe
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
