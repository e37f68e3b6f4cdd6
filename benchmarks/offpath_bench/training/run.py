"""One run, from its settings to its result."""

import math
import time
from collections.abc import Callable
from importlib.metadata import version

import torch

from offpath_bench.plan import Run
from offpath_bench.run_folder import Result, RunFolder
from offpath_bench.training.learner import Learner
from offpath_bench.weights import save_weights


def train(run: Run, folder: RunFolder, device: str, report: Callable[[float], None]) -> None:
    """Train, score and save."""
    started, curve = time.perf_counter(), []
    folder.start(run)
    learner = Learner(run, torch.device(device))
    if behaviour := learner.data_record.get("behaviour_curve"):
        folder.write_curve(behaviour, "behaviour.csv")
    for point in learner.learn(report):
        curve.append(point)
        folder.write_curve(curve)
    save_weights(learner.policy, folder.policy_path)
    threshold, final = run.task.threshold, curve[-1]
    if not math.isfinite(final["return_mean"]):
        raise FloatingPointError(f"the final policy's return is {final['return_mean']}")
    reached = next((each for each in curve if threshold is not None and each["return_mean"] >= threshold), {})
    result = Result(
        status="diverged" if learner.problem else "ok",
        reason=learner.problem,
        final_return=final["return_mean"],
        updates_done=final["updates"],
        env_steps=final["env_steps"],
        threshold_iterations=reached.get("iterations"),
        threshold_env_steps=reached.get("env_steps"),
        value_estimate=final.get("value_estimate"),
        true_value=final.get("true_value"),
        seconds=round(time.perf_counter() - started, 1),
        device=device,
        data_return=learner.data_record.get("mean_return"),
        data_sha256=learner.data_record.get("sha256"),
        version=version("offpath"),
    )
    folder.finish(result)
