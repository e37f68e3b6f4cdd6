import pytest
import torch

from offpath_bench.evaluation.rollouts import greedy_returns
from offpath_bench.regimes.experts.catalog import (
    BUNDLED,
    ExpertFiles,
    find_expert,
    find_references,
    user_folder,
)
from offpath_bench.regimes.experts.network import load_expert
from offpath_bench.regimes.experts.ppo import Recipe
from offpath_bench.regimes.experts.train import train_expert
from offpath_bench.support.errors import UserError
from offpath_bench.tasks.catalog import find_task
from tests.bench.support import AIM, grid, planned

TINY = Recipe(
    stages=3,
    iterations_per_stage=2,
    envs=4,
    steps_per_env=64,
    hidden=(16,),
    epochs=4,
    minibatch=64,
    learning_rate=0.01,
)


@pytest.mark.parametrize(
    ("name", "least"), [("Hopper-v5", 3000), ("Walker2d-v5", 3000), ("HalfCheetah-v5", 4000)]
)
def test_a_bundled_expert_scores_what_its_record_says_on_new_episodes(name, least):
    task, files = find_task(name), find_expert(name)
    mean = greedy_returns(task, load_expert(task, files), 10, seed=12345).mean().item()
    assert files.folder == BUNDLED
    assert mean >= least
    assert mean == pytest.approx(files.record()["measured"]["return_mean"], rel=0.1)


def test_a_trained_expert_learns_opens_the_regimes_and_is_checked():
    task, files = find_task(AIM), ExpertFiles(user_folder(), AIM)
    assert find_references(task.name) is None
    record = train_expert(task, TINY, [0, 1], files, lambda line: None)
    returns = record["selection"]["best_return_by_seed"]
    assert returns[record["selection"]["seed"]] == max(returns.values())
    # Always aiming at the middle gives -0.6.
    assert find_references(task.name).random < -2
    assert find_references(task.name).expert > -0.3
    assert planned(grid("bc", AIM, "imitation"))[0].cell.dataset.expert_sha256 == record["weights_sha256"]
    files.weights_path.write_bytes(files.weights_path.read_bytes() + b" ")
    with pytest.raises(UserError, match="checksum"):
        load_expert(task, files)


def test_a_resumed_training_equals_an_undisturbed_one(tmp_path, monkeypatch):
    def interrupt(line):
        raise KeyboardInterrupt

    def train(report):
        record = train_expert(find_task(AIM), TINY, [0], ExpertFiles(tmp_path, AIM), report)
        (checkpoint,) = user_folder().glob("training/*.pt")
        return record, torch.load(checkpoint, weights_only=True)["ppo"]["expert"]

    whole, lines = train(print), []
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path / "another"))
    with pytest.raises(KeyboardInterrupt):
        train(interrupt)
    resumed = train(lines.append)
    assert lines[0] == "seed 0: resuming after stage 1 of 3"
    assert len(lines) == 3
    assert resumed[0] == whole[0]
    torch.testing.assert_close(resumed[1], whole[1], atol=0, rtol=0)
