"""The option `embedding_scale`, from a matrix to a stored policy."""

from dataclasses import replace

import pytest
import torch

from offpath_bench.runs.load import load
from tests.bench.support import SMALL, grid, member_of, planned, trained

EMBEDDED = SMALL | {"embedding_scale": 10}


def embeddings(policy):
    return [each for name, each in policy.state_dict().items() if name.endswith("embedding.weight")]


@pytest.mark.parametrize("algorithm", ["pcl", "unified_pcl", "a2c", "dqn"])
def test_the_embedding_is_learned_and_stored(tmp_path, algorithm):
    folder = trained(tmp_path, grid(algorithm, "Copy", "online", EMBEDDED, updates=2, evaluations=1))
    (weight,) = embeddings(load(folder.path, "cpu", None))
    moved = (weight - 10 * torch.eye(len(weight))).abs().max()
    assert 0 < moved < 0.1


def test_a_task_without_an_lstm_ignores_it():
    assert embeddings(member_of(grid("pcl", "CartPole-v1", "online", EMBEDDED)).agent.policy) == []


@pytest.mark.parametrize(("scale", "is_same"), [(False, True), (10, False)])
def test_only_a_run_with_an_embedding_has_a_new_id(scale, is_same):
    (run,) = planned(grid("pcl", "Copy", "online", {"embedding_scale": scale}))
    older = {name: value for name, value in run.cell.options.items() if name != "embedding_scale"}
    assert (replace(run.cell, options=older).id == run.cell.id) == is_same
