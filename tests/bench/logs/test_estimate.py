"""Fitted Q evaluation against exact values, and the warning about far actions."""

import pytest
import torch
from tensordict import TensorDict

from offpath.tabular import MDP
from offpath_bench.data.logs.tensors import as_tensordict
from offpath_bench.evaluation.estimate import estimate_value
from offpath_bench.tasks.catalog import unsimulated_task
from offpath_bench.tasks.spaces import Actions, Spaces
from tests.bench.logs.samples import read
from tests.bench.support import quiet

STATES, CHOICES, GAMMA = 6, 2, 0.9


def test_the_estimate_is_the_exact_value_on_a_tabular_mdp():
    transition = torch.rand(STATES, CHOICES, STATES).pow(3)
    transition /= transition.sum(-1, keepdim=True)
    transition[-1] = 0
    reward = torch.rand(STATES, CHOICES, 1) + torch.tensor([0.0, 2.0])[:, None]
    # Episodes start in state 0 and are cut off after four steps, so a cut taken as terminal would show.
    state, alive, rows = torch.zeros(6000, dtype=torch.long), torch.ones(6000, dtype=torch.bool), []
    for step in range(4):
        action = torch.randint(CHOICES, state.shape)
        following = torch.multinomial(transition[state, action] + 1e-12, 1)[:, 0]
        columns = {
            "obs": torch.eye(STATES)[state],
            "next_obs": torch.eye(STATES)[following],
            "action": action,
        }
        columns |= {"reward": reward[state, action], "terminated": following == STATES - 1}
        columns |= {"episode": torch.arange(6000), "step": torch.full_like(state, step)}
        rows.append(TensorDict(columns | {"truncated": torch.zeros_like(alive)}, 6000)[alive])
        state, alive = following, alive & (following != STATES - 1)
    logs = read(torch.cat(rows).to_dict(), discrete_actions=CHOICES)
    steps, task = as_tensordict(logs.steps), unsimulated_task(logs.spaces, 4)
    mdp, exact = MDP(transition, reward.expand_as(transition), GAMMA), []
    for table in (torch.tensor([1, 1, 0, 1, 1, 0]), torch.tensor([0, 1, 0, 0, 0, 0])):

        def policy(rows, table=table):
            return rows.set("action", table[rows["observation"].argmax(-1)])

        exact.append(mdp.qvalues(torch.eye(CHOICES).double()[table])[0, table[0]].item())
        estimate = estimate_value(steps, policy, task, gamma=GAMMA, updates=800, seed=0, report=quiet)
        assert estimate.fqe_estimate == pytest.approx(exact[-1], rel=0.05)
    assert exact[0] > 1.5 * exact[1] and (estimate.start_states, estimate.far_actions) == (6000, 0)
    discounted = sum(GAMMA**step * each["reward"].sum().item() for step, each in enumerate(rows))
    assert estimate.data_discounted_return == pytest.approx(discounted / 6000)
    assert ["cut off" in warning for warning in estimate.warnings] == [True]


@pytest.mark.parametrize(("sign", "far"), [(1, False), (-1, True)])
def test_actions_unlike_the_datas_in_the_same_states_give_a_warning(sign, far):
    states = 2 * torch.rand(2000, 1) - 1
    stored = 50 + 40 * states + torch.randn(2000, 1)
    logs = read({"obs": states, "action": stored, "reward": torch.ones(2000), "done": torch.ones(2000)})
    task = unsimulated_task(Spaces(1, Actions.between([0], [100])), 1)

    def policy(rows):
        return rows.set("action", 50 + sign * 40 * rows["observation"])

    estimate = estimate_value(
        as_tensordict(logs.steps), policy, task, gamma=0.9, updates=1, seed=0, report=quiet
    )
    assert ["far from" in warning for warning in estimate.warnings] == [True] * far
    assert estimate.far_actions > 0.8 if far else estimate.far_actions == 0
