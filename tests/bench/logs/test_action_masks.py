"""Action masks in the losses, the policies, populations, estimates and rollouts."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close

from offpath_bench import Agent, load_policy
from offpath_bench.data.logs.dataset import Steps
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.matrix.populations import families
from offpath_bench.runs.assembly import assemble
from offpath_bench.tasks.catalog import unsimulated_task
from offpath_bench.tasks.spaces import Actions
from tests.bench.logs.encoded import DISCRETE, logs_of, random_logs, run_on, trained_on
from tests.bench.support import CPU, batches, fitted, quiet

pytestmark = pytest.mark.usefixtures("untraced")

TURNS, OWN = f"{__name__}:Turns-v0", f"{__name__}:build"
HALL, VAULT = np.eye(2, dtype=np.float32)
ENTER, LEAVE, OPEN = range(3)


class Turns(gym.Env):
    """Six steps, in which the allowed action pays 1. Only the mask tells which it is."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(3, np.float32), self._next_turn()

    def step(self, action):
        return np.zeros(3, np.float32), float(action == self.turn), False, False, self._next_turn()

    def _next_turn(self):
        self.turn = self.np_random.integers(4)
        return {"action_mask": np.eye(4, dtype=np.int8)[self.turn]}


if "Turns-v0" not in gym.registry:
    gym.register("Turns-v0", Turns, max_episode_steps=6)


class Counting(nn.Linear):
    def forward(self, batch):
        masks = torch.stack([batch["action_mask"], batch["next", "action_mask"]])
        return TensorDict(loss=self.weight.sum(), last_allowed=masks[..., -1].float().sum())


class FirstAllowed(nn.Linear):
    def forward(self, mask):
        return mask.int().argmax(-1)


def build(context):
    """A user's algorithm. Both of its modules have weights only because an agent needs some."""
    loss, choose = Counting(1, 1), FirstAllowed(*context.observation_spec["action_mask"].shape, 1)
    policy = TensorDictModule(choose, ["action_mask"], ["action"])
    return Agent(loss=loss, policy=policy, optimizer=torch.optim.SGD(loss.parameters()))


def vault_logs():
    """Leaving the hall pays 1. Opening the vault pays 10, but is forbidden on the way from the hall."""
    locked, free = [True, True, False], [True, True, True]
    episodes = [
        [(HALL, locked, LEAVE, 1)],
        [(HALL, locked, ENTER, 0), (VAULT, locked, LEAVE, 0)],
        [(HALL, locked, ENTER, 0), (VAULT, locked, ENTER, -1)],
        [(HALL, locked, ENTER, 0), (VAULT, locked, LEAVE, 0)],
        [(VAULT, free, OPEN, 10)],
    ] * 20
    seen, masks, actions, rewards = map(
        np.array, zip(*(row for each in episodes for row in each), strict=True)
    )
    ends = np.array([row is each[-1] for each in episodes for row in each])
    steps = Steps(seen, actions, rewards.astype(np.float32), ends, ends, None, masks, np.roll(masks, -1, 0))
    return logs_of(steps, Actions(choices=3))


def unmasked(logs):
    return replace(logs, steps=replace(logs.steps, action_masks=None, next_action_masks=None), mask_names=[])


def member_on(logs, out, algorithm, **settings):
    (member,) = assemble([run_on(logs, out, algorithm, **settings)], CPU)
    return member


def scores(policy, rows):
    """What the policy's first network makes of each action, before any mask."""
    return next(each for each in policy.modules() if type(each) is TensorDictModule).module(
        rows["observation"]
    )


def at(values, action):
    return values.gather(-1, action[..., None])[..., 0]


def log_prob(logits, rows):
    weights = logits.exp() * rows["action_mask"]
    return (at(weights, rows["action"]) / weights.sum(-1)).log()


def gradients(loss, batch):
    total = sum(term for name, term in loss(batch.copy()).items() if name.startswith("loss"))
    weights = [each for each in loss.parameters() if each.requires_grad]
    return torch.autograd.grad(total, weights, materialize_grads=True)


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_the_scores_of_a_forbidden_action_reach_no_gradient(algorithm, tmp_path):
    member = member_on(random_logs(), tmp_path, algorithm)
    loss, batch = member.agent.loss, next(batches(member))
    if hasattr(loss, "logit_penalty"):
        # It keeps every logit small, allowed or not.
        loss.logit_penalty = 0.0
    before = gradients(loss, batch)
    biases = [each for each in (*loss.parameters(), *loss.buffers()) if each.shape[-1:] == (4,)]
    assert biases
    for bias in biases:
        bias.data[..., -1] += 50
    assert_close(gradients(loss, batch), before)


@pytest.mark.parametrize("double", [False, True])
def test_dqns_target_takes_the_best_allowed_next_action(double, tmp_path):
    member = member_on(random_logs(), tmp_path, "dqn", double=double, gamma=0.9, batch_size=64)
    policy, batch = member.agent.policy, next(batches(member))
    after = batch["next"]
    lagged = scores(policy, after)
    for weight in policy.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    best = ((scores(policy, after) if double else lagged) - 1e6 * ~after["action_mask"]).argmax(-1)
    target = after["reward"][:, 0] + 0.9 * ~after["terminated"][:, 0] * at(lagged, best)
    expected = (at(scores(policy, batch), batch["action"]) - target).square().mean()
    assert_close(member.agent.loss(batch)["loss"], expected)


@pytest.mark.parametrize(
    ("algorithm", "term", "factor"), [("bc", "loss_bc", 1), ("anchored_pcl", "loss_anchor", 10)]
)
def test_the_likelihood_is_over_the_allowed_actions(algorithm, term, factor, tmp_path):
    member = member_on(random_logs(), tmp_path, algorithm)
    batch = next(batches(member))
    expected = -factor * log_prob(scores(member.agent.policy, batch), batch).mean()
    assert_close(member.agent.loss(batch)[term], expected)


@pytest.mark.parametrize("algorithm", ["pcl", "unified_pcl"])
def test_pcls_residual_has_the_masked_log_probabilities_and_soft_values(algorithm, tmp_path):
    member = member_on(random_logs(), tmp_path, algorithm, path_length=1, temperature=0.5, gamma=0.9)
    loss, policy, batch = member.agent.loss, member.agent.policy, next(batches(member))

    def value(rows):
        if algorithm == "pcl":
            return scores(loss.value_network, rows)[..., 0]
        return 0.5 * (scores(policy, rows).exp() * rows["action_mask"]).sum(-1).log()

    after = batch["next"]
    target = after["reward"][..., 0] + 0.9 * ~after["terminated"][..., 0] * value(after)
    residual = target - 0.5 * log_prob(scores(policy, batch), batch) - value(batch)
    assert_close(loss(batch)["loss_value"], residual.square().sum() / 2)


@pytest.mark.parametrize(
    ("algorithm", "options", "state", "mask", "masked", "ignoring"),
    [
        ("dqn", {}, HALL, [True, True, False], LEAVE, ENTER),
        ("discrete_bcq", {"threshold": 0.1, "target_rate": 0.1}, HALL, [True, True, False], LEAVE, ENTER),
        # The logger opened the vault whenever it could, which was seldom.
        ("bc", {}, VAULT, [True, True, True], OPEN, LEAVE),
    ],
)
def test_ignoring_the_masks_teaches_another_action(
    algorithm, options, state, mask, masked, ignoring, tmp_path
):
    rows, found = TensorDict(observation=state[None], action_mask=torch.tensor([mask]), batch_size=1), []
    for number, logs in enumerate([vault_logs(), unmasked(vault_logs())]):
        settings = {"updates": 100, "learning_rate": 0.05, "batch_size": 64, **options}
        folder = trained_on(logs, tmp_path / str(number), algorithm, **settings)
        found.append(load_policy(folder.path)(rows.copy())["action"].item())
    assert found == [masked, ignoring]


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_a_policy_keeps_to_the_mask_in_its_task_and_when_loaded(algorithm, tmp_path):
    folder = trained_on(random_logs(), tmp_path, algorithm, task=TURNS)
    assert folder.result().final_return == 6
    policy, only = load_policy(folder.path), torch.arange(40) % 4
    rows = TensorDict(observation=torch.randn(40, 3), batch_size=40)
    assert_close(policy(rows.copy().set("action_mask", torch.eye(4).bool()[only]))["action"], only)
    everything = policy(rows.copy().set("action_mask", torch.ones(40, 4).bool()))
    assert_close(policy(rows), everything.exclude("action_mask"))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (torch.tensor([[True] * 4, [False] * 4]), "allows no action in row 1"),
        (torch.ones(2, 1).bool(), r"of shape \(2, 4\)"),
        (torch.ones(2, 4), "must be torch.bool"),
    ],
)
def test_a_loaded_policy_refuses_a_bad_mask(mask, message, tmp_path):
    policy = load_policy(trained_on(random_logs(), tmp_path, "bc").path)
    with pytest.raises(ValueError, match=message):
        policy(TensorDict(observation=torch.zeros(2, 3), action_mask=mask, batch_size=2))


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_the_members_of_a_population_have_their_own_masks(algorithm, tmp_path):
    runs = [run_on(random_logs(), tmp_path / str(seed), algorithm, seed=seed) for seed in range(2)]
    together, alone = assemble(runs, CPU), assemble(runs[1:], CPU)
    assert_close(fitted(together).terms(1), fitted(alone).terms(0), atol=1e-4, rtol=1e-4)


def test_runs_with_and_without_masks_form_no_population(tmp_path):
    both = [random_logs(masked=False), random_logs()]
    assert len(families(run_on(logs, tmp_path / str(at), "bc") for at, logs in enumerate(both))) == 2


def test_a_users_algorithm_is_given_the_masks(tmp_path):
    last = trained_on(random_logs(), tmp_path, OWN, task=TURNS).curve()[-1]
    assert (last["last_allowed"], last["return_mean"]) == (0, 6)


def test_propensities_and_groups_stay_out_of_the_batches(tmp_path):
    logs = random_logs()
    steps = replace(logs.steps, propensities=np.full(100, 1e20, np.float32), groups=np.arange(100) // 10)
    plain, tagged = (
        member_on(each, tmp_path / str(at), "dqn")
        for at, each in enumerate([logs, replace(logs, steps=steps)])
    )
    assert_close(next(batches(tagged)), next(batches(plain)), atol=0, rtol=0)
    assert {"propensity", "group"} <= set(tagged.dataset.steps.keys())


def test_an_estimate_asks_the_policy_with_each_states_own_mask():
    def policy(rows):
        """Enters from the hall. In the vault it opens if it may, and otherwise leaves."""
        inside = torch.where(rows["action_mask"][:, OPEN], OPEN, LEAVE)
        return rows.set("action", torch.where(rows["observation"][:, 0] == 1, ENTER, inside))

    logs = vault_logs()
    steps, task = as_tensordict(logs.steps), unsimulated_task(logs.spaces, 2)
    estimate = estimate_value(steps, policy, task, gamma=0.5, updates=200, seed=0, report=quiet)
    # One episode in five starts at an open vault, and the others earn nothing.
    assert estimate.fqe_estimate == pytest.approx(2, abs=0.2)


def test_evaluate_takes_the_tasks_masks(offpath_here, tmp_path):
    trained_on(random_logs(), tmp_path / "run", "bc")
    found = json.loads(offpath_here("evaluate", "run", "--task", TURNS, "--episodes", 3, "--json").stdout)
    assert (found["mean_return"], found["warnings"]) == (6, [])


def test_a_task_without_masks_is_warned_of(offpath_here, tmp_path):
    logs, warning = random_logs(width=4, choices=2), 'CartPole-v1 gives no info["action_mask"]'
    folder = trained_on(logs, tmp_path / "run", "bc", task="CartPole-v1")
    assert warning in folder.stored_run().cell.dataset.warnings[0]
    assert warning in offpath_here("evaluate", "run", "--task", "CartPole-v1", "--episodes", 1).stderr
