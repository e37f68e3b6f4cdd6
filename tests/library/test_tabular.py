"""The BCQ paper's theorems on random MDPs."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from offpath.tabular import (
    MDP,
    batch_mdp,
    extrapolation_error,
    greedy_policy,
    is_coherent,
    q_learning,
    seen_pairs,
    total_error,
)

STATES, ACTIONS, GAMMA, OPTIMISTIC = 6, 3, 0.8, 20.0


def random_problem(seed):
    """A deterministic MDP whose last state is terminal, and a coherent batch with gaps everywhere."""
    torch.manual_seed(seed)
    following = torch.randint(STATES, (STATES, ACTIONS))
    mdp = MDP.deterministic(following, torch.rand(STATES, ACTIONS), GAMMA, torch.arange(STATES) == STATES - 1)
    rows, reached = [], [0]
    for state in reached:
        for action in torch.randperm(ACTIONS)[: int(torch.randint(1, ACTIONS, ()))].tolist():
            rows.append([state, action, int(following[state, action])])
            if rows[-1][2] not in (*reached, STATES - 1):
                reached.append(rows[-1][2])
    return mdp, torch.tensor(rows)


@pytest.mark.parametrize("seed", range(20))
def test_bcql_has_no_error_and_is_the_best_batch_constrained_policy(seed):
    mdp, batch = random_problem(seed)
    seen = seen_pairs(mdp, batch)
    qvalues = q_learning(mdp, batch, constrained=True, initial_value=OPTIMISTIC)
    policy = greedy_policy(qvalues, seen)
    assert is_coherent(mdp, batch) and total_error(mdp, batch, policy, 0, OPTIMISTIC) < 1e-9
    assert_close(qvalues[seen], mdp.qvalues(policy)[seen])
    options = [row.nonzero().flatten().tolist() or [0] for row in seen]
    others = [
        mdp.qvalues(torch.eye(ACTIONS).double()[list(each)])[seen] for each in itertools.product(*options)
    ]
    assert_close(torch.stack(others).amax(0), qvalues[seen])


@pytest.mark.parametrize("seed", range(20))
def test_optimistic_q_learning_solves_the_batch_mdp_and_has_an_error(seed):
    mdp, batch = random_problem(seed)
    qvalues = q_learning(mdp, batch, constrained=False, initial_value=OPTIMISTIC)
    policy = greedy_policy(qvalues)
    in_batch_mdp = batch_mdp(mdp, batch, OPTIMISTIC).qvalues(torch.cat([policy, policy[-1:]]))
    assert_close(in_batch_mdp[: STATES - 1], qvalues[: STATES - 1])
    assert total_error(mdp, batch, policy, 0, OPTIMISTIC) > 1


def test_the_error_obeys_the_papers_recursion_under_stochastic_dynamics():
    shape = (STATES, ACTIONS, STATES)
    mdp = MDP(torch.randn(shape).double().softmax(-1), torch.randn(shape), GAMMA)
    batch = torch.stack([torch.randint(size, (40,)) for size in shape], -1)
    policy = torch.randn(STATES + 1, ACTIONS).double().softmax(-1)
    estimated = batch_mdp(mdp, batch, 3.0)
    error = extrapolation_error(mdp, batch, policy[:-1], 3.0)
    backup = estimated.reward + GAMMA * (policy * estimated.qvalues(policy)).sum(-1)
    gap = torch.nn.functional.pad(mdp.transition, (0, 1)) - estimated.transition[:-1]
    assert_close(error, (gap * backup[:-1]).sum(-1) + GAMMA * mdp.transition @ (policy[:-1] * error).sum(-1))
    assert error.abs().min() > 0 and not seen_pairs(mdp, batch).all()


def test_the_two_state_counter_example():
    mdp = MDP.deterministic(torch.tensor([[0, 1], [0, 1]]), torch.tensor([[0.0, 1.0], [0.0, 0.0]]), GAMMA)
    batch, best = torch.tensor([[0, 1, 1], [1, 0, 0]]), 1 / (1 - GAMMA**2)
    qvalues, seen = q_learning(mdp, batch, constrained=True), seen_pairs(mdp, batch)
    assert qvalues[seen].tolist() == pytest.approx([best, GAMMA * best])
    # A normalised kernel for each action, with one sample each, gives every state that sample's value.
    kernel = greedy_policy(qvalues.amax(0).expand(2, 2))
    constrained = greedy_policy(qvalues, seen)
    assert (kernel * mdp.qvalues(kernel)).sum(-1)[0] == pytest.approx(1)
    assert (constrained * mdp.qvalues(constrained)).sum(-1)[0] == pytest.approx(best)
    assert mdp.occupancy(constrained, 0).tolist() == pytest.approx([1 / (1 + GAMMA), GAMMA / (1 + GAMMA)])


def test_bad_batches_and_mdps_are_refused():
    mdp = MDP.deterministic(torch.tensor([[1], [0]]), torch.zeros(2, 1), GAMMA)
    with pytest.raises(ValueError, match="coherent"):
        q_learning(mdp, torch.tensor([[0, 0, 1]]), constrained=True)
    for row in ([1, 0, 1], [5, 0, 0]):
        with pytest.raises(ValueError, match="row 1 of the batch"):
            batch_mdp(mdp, torch.tensor([[0, 0, 1], row]))
    with pytest.raises(ValueError, match="distribution"):
        MDP(torch.ones(2, 1, 2), torch.zeros(2, 1, 2), GAMMA)
