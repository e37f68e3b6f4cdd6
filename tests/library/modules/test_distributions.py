import pytest
import torch
from torch.testing import assert_close

from offpath.modules.distributions import Choices, ClippedNormal
from offpath.modules.specs import ChoiceLayout
from tests.library.support import assert_frequencies


@pytest.mark.parametrize("layout", [ChoiceLayout((2, 3), False, (2,)), ChoiceLayout((2, 3), True, (5,))])
def test_choices_are_drawn_as_often_as_they_are_scored(layout):
    logits = torch.tensor([0.25, 0.75, 0.5, 0.2, 0.3]).log()
    actions, counts = Choices(logits, layout).sample((20_000,)).unique(dim=0, return_counts=True)
    probabilities = Choices(logits.expand(6, 5), layout).log_prob(actions).exp()
    assert_close(probabilities.sort().values, torch.tensor([0.05, 0.075, 0.125, 0.15, 0.225, 0.375]))
    assert_frequencies(counts, probabilities)


def test_a_clipped_normal_has_mass_one_and_its_bounds_hold_the_tails():
    low, high = torch.tensor([0.0]), torch.tensor([3.0])
    distribution = ClippedNormal(torch.tensor([2.0]), torch.tensor([1.5]), low, high)
    at_bounds = distribution.log_prob(torch.stack([low, high])).exp()
    inside = 3 * distribution.log_prob(torch.linspace(1e-4, 3 - 1e-4, 5000)[:, None]).exp().mean()
    assert_close(at_bounds.sum() + inside, torch.tensor(1.0), atol=1e-3, rtol=0)
    drawn = distribution.sample((20_000,))
    counts = torch.stack(
        [(drawn == low).sum(), (drawn == high).sum(), ((drawn > low) & (drawn < high)).sum()]
    )
    assert_frequencies(counts, torch.cat([at_bounds, inside[None]]))


@pytest.mark.parametrize("bound", [1.0, torch.inf])
def test_a_clipped_normal_scores_an_action_on_its_bound_moderately(bound):
    loc = torch.zeros(1, requires_grad=True)
    log_prob = ClippedNormal(
        loc, torch.tensor([0.1]), torch.tensor([-bound]), torch.tensor([bound])
    ).log_prob(torch.ones(1))
    assert -55 < log_prob < -45 and 99 < torch.autograd.grad(log_prob, loc)[0] < 102


def test_the_entropy_of_masked_heads_is_that_of_their_allowed_choices():
    logits, mask = torch.randn(4, 5, requires_grad=True), torch.tensor([1, 1, 0, 1, 1]).bool().expand(4, 5)
    entropy = Choices(logits, ChoiceLayout((3, 2), False, (2,)), mask).entropy()
    expected = sum(
        torch.distributions.Categorical(logits=part).entropy() for part in (logits[:, :2], logits[:, 3:])
    )
    torch.testing.assert_close(entropy, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (entropy, expected)))


def test_the_mass_on_a_bound_and_its_gradient_equal_torchs_from_either_far_tail_to_the_middle():
    loc = torch.tensor([-300.0, -8, -0.5, 0, 0.5, 3, 300], requires_grad=True)
    zero = torch.zeros(1)
    ours = ClippedNormal(loc[:, None], zero + 1, zero - 1, zero).log_prob(zero)
    expected = torch.special.log_ndtr(loc.double())
    assert_close(ours, expected.float())
    assert_close(*(torch.autograd.grad(each.sum(), loc) for each in (ours, expected)), rtol=1e-4, atol=1e-6)
