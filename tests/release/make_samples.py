"""`python -m tests.release.make_samples` stores one of each format, as this version writes it.

Run it when a format changes, and keep the earlier archives: every later version must open them too.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir, suppress
from importlib.metadata import version
from pathlib import Path

import torch

from offpath_bench import load_policy
from offpath_bench.matrix.costs import TYPICAL
from offpath_bench.matrix.file import load_matrix
from offpath_bench.matrix.plan import plan_runs
from offpath_bench.regimes.experts.catalog import ExpertFiles, user_folder
from offpath_bench.regimes.experts.ppo import Recipe
from offpath_bench.regimes.experts.train import train_expert
from offpath_bench.runs.folder import RunFolder
from offpath_bench.runs.train import train
from offpath_bench.support.streams import greedy
from offpath_bench.support.workers import Stopped
from offpath_bench.tasks.catalog import find_task
from offpath_bench.tasks.envs import task_specs
from tests.bench.support import CPU, NEVER, grid, quiet, write_matrix

SAMPLES = Path(__file__).with_name("samples")
TINY = {
    "updates": 4,
    "dataset_steps": 40,
    "evaluation_episodes": 1,
    "options": {"hidden": [8], "batch_size": 4},
}
GRIDS = [
    grid("bcq ddpg dqn bc vae_bc td3_bc iql pcl anchored_pcl", "Pendulum-v1", "random", **TINY),
    grid("discrete_bcq", "CartPole-v1", "random", **TINY),
    grid("unified_pcl trust_pcl a2c dqn", "CartPole-v1", "online", **TINY),
    grid("pcl unified_pcl dqn", "Copy", "online", **TINY),
]
STOPPED = [
    grid("bcq", "Pendulum-v1", "random", **TINY | {"updates": 300}),
    grid("pcl", "Copy", "online", **TINY | {"updates": 12}),
]


def behaviour(folder):
    """All that the folder's policy writes for a few fixed observations."""
    rows = task_specs(RunFolder(folder).stored_task())[0].zero([3])
    for each in rows.values():
        each += torch.arange(each.numel()).view_as(each) % 3
    policy = load_policy(folder)
    with greedy(0):
        acted = policy(rows.set("is_init", torch.ones(3, 1, dtype=torch.bool)))
    return {
        key: acted[key].flatten().tolist() for key in ("action", "logits", "action_value") if key in acted
    }


def offpath(command):
    subprocess.run([sys.executable, "-m", "offpath_bench", *command.split()], check=True)


def archive(target):
    """The working folder, with no path of the machine in it."""
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED) as stored:
        for path in sorted(Path().rglob("[!.]*.*")):
            if path.suffix == ".json":
                path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
            stored.write(path)


def _stop_after_a_checkpoint(run):
    def report(share):
        if share > 0.5:
            raise Stopped

    with suppress(Stopped):
        train([run], Path("stopped"), CPU, report, NEVER)


def _fill():
    write_matrix(Path("matrix.toml"), *GRIDS, name="=sample")
    offpath("run matrix.toml --out run --device cpu")
    offpath("report run --out report")
    shutil.rmtree("report/figures")
    Path("report/report.html").unlink()
    for run in plan_runs(load_matrix(str(write_matrix(Path("stopped.toml"), *STOPPED)))):
        _stop_after_a_checkpoint(run)
    offpath(f"data import {next(Path('cache/datasets').glob('Pendulum*'))} --out imported-v0")
    offpath("train imported-v0 --algorithm bc --updates 4 --option hidden=[8] --out trained --device cpu")
    recipe = Recipe(stages=1, iterations_per_stage=1, envs=2, steps_per_env=8, hidden=(4,), minibatch=8)
    task = "InvertedPendulum-v5"
    train_expert(find_task(task), recipe, [0], ExpertFiles(user_folder(), task), quiet)
    TYPICAL.save()
    folders = [*sorted(Path("run/runs").iterdir()), Path("trained")]
    Path("behaviour.json").write_text(json.dumps({each.as_posix(): behaviour(each) for each in folders}))


if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["OFFPATH_CACHE_DIR"] = str(Path("cache").resolve())
        _fill()
        archive(SAMPLES / f"{version('offpath')}.zip")
