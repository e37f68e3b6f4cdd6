import json

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Bounded

from offpath_bench.data.store import read_dataset
from offpath_bench.regimes.catalog import REGIMES
from offpath_bench.regimes.making import ensure_dataset
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.behaviour import BehaviourPolicy
from tests.bench.support import AIM, NEVER, grid, planned, quiet


def made(task, regime="random", **settings):
    recipe = planned(grid("pcl", task, regime, **settings))[0].cell.dataset
    ensure_dataset(recipe, quiet, NEVER)
    return recipe


def test_minari_opens_it_and_the_simulator_confirms_every_step(cache, monkeypatch):
    recipe = made("Pendulum-v1", dataset_steps=450)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(cache / "datasets"))
    dataset = minari.load_dataset(recipe.name)
    assert [len(episode) for episode in dataset] == [200, 200, 50]
    assert all(episode.truncations[-1] and not episode.terminations.any() for episode in dataset)
    assert (
        dataset.spec.env_spec.id == "Pendulum-v1"
        and "mujoco" in dataset.storage.metadata["offpath"]["versions"]
    )

    steps, simulator = read_dataset(recipe.folder).steps, gym.make("Pendulum-v1").unwrapped
    assert len(steps) == 450 and steps["action"].abs().max() > 1.9
    for step in steps.unbind(0):
        cosine, sine, speed = step["observation"].tolist()
        simulator.state = np.array([np.arctan2(sine, cosine), speed])
        observation, reward, *_ = simulator.step(step["action"].numpy())
        assert step["next", "observation"].tolist() == pytest.approx(observation, abs=1e-4)
        assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-4)


def test_the_recorded_return_is_that_of_the_stored_episodes():
    dataset = read_dataset(made(AIM, dataset_steps=100).folder)
    assert dataset.record["mean_return"] == pytest.approx(dataset.steps["next", "reward"].sum().item() / 20)


def test_falls_are_terminal_and_the_expert_beats_its_imperfect_self():
    random, imperfect, imitation = (
        read_dataset(made("Hopper-v5", regime, dataset_steps=1000).folder)
        for regime in ("random", "imperfect", "imitation")
    )
    assert (
        random.record["mean_return"]
        < 100
        < imperfect.record["mean_return"]
        < 1500
        < imitation.record["mean_return"]
    )
    ends = imperfect.steps["next"][imperfect.steps["next", "done"][:, 0]]
    assert ends["terminated"][:-1].all() and not ends["truncated"][:-1].any()


@pytest.mark.parametrize("task", ["Copy", "FrozenLake-v1"])
def test_discrete_observations_survive_storage(task):
    steps = read_dataset(made(task).folder).steps
    inside = ~steps["next", "done"][:-1, 0]
    assert len(steps) == 200 and steps["next", "done"][-1] and inside.any()
    assert torch.equal(steps["next", "observation"][:-1][inside], steps["observation"][1:][inside])


def test_it_is_made_once_and_made_again_alike_if_it_is_damaged():
    recipe = made(AIM)
    data_file, before = recipe.folder / "data" / "main_data.hdf5", read_dataset(recipe.folder).steps
    written = data_file.stat().st_mtime_ns
    made(AIM)
    assert data_file.stat().st_mtime_ns == written
    data_file.write_bytes(data_file.read_bytes()[:-100])
    assert (read_dataset(made(AIM).folder).steps == before).all()
    assert (read_dataset(made(AIM, dataset_seed=1).folder).steps["action"] != before["action"]).all()


def test_a_dataset_of_a_later_format_is_neither_read_nor_overwritten():
    path = made(AIM).folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    metadata["offpath"]["format_version"] = 2
    path.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="format version 2"):
        made(AIM)
    assert json.loads(path.read_text()) == metadata


def test_a_dataset_from_another_simulator_is_pointed_out():
    path = made(AIM).folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    metadata["offpath"]["versions"]["mujoco"] = "3.0.0"
    path.write_text(json.dumps(metadata))
    with pytest.warns(UserWarning, match="was made with mujoco 3.0.0"):
        made(AIM)


def test_the_imperfect_mixture_is_the_papers_in_half_ranges():
    expert = TensorDictModule(lambda rows: rows + 50, ["observation"], ["action"])

    def offsets(regime):
        policy = BehaviourPolicy(Bounded(0, 100, (2,)), REGIMES[regime].mixture, expert)
        return (
            policy(TensorDict(observation=torch.zeros(100_000, 2), batch_size=100_000))["action"] - 50
        ) / 50

    assert (offsets("imitation") == 0).all()
    squares = offsets("imperfect") ** 2
    assert squares.mean() == pytest.approx(0.3 / 3 + 0.7 * 0.3**2, abs=0.003)
    # A random action replaces every dimension at once.
    assert squares.prod(-1).mean() == pytest.approx(0.3 / 9 + 0.7 * 0.3**4, abs=0.002)
