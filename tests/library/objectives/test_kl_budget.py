import math

import pytest
import torch

from offpath import KLBudgetTuner
from tests.library.support import pcl


def authors_kl(returns, weight):
    scaled = [each / weight for each in returns]
    z = sum(map(math.exp, scaled)) / len(scaled)
    return sum(each * math.exp(each) / z for each in scaled) / len(scaled) - math.log(z)


@pytest.mark.parametrize("budget", [0.0005, 0.002])
def test_the_weight_spends_the_budget_on_the_latest_episodes(budget):
    loss, returns, lengths = pcl(delay_actor=True), (30 * torch.randn(30)).tolist(), list(range(100, 130))
    KLBudgetTuner(loss, budget, rate=1.0).step(returns, lengths)
    assert authors_kl(returns[-20:], loss.prior_coeff.item()) == pytest.approx(budget * 119.5, rel=1e-4)


def test_it_moves_a_hundredth_of_the_way_and_aims_at_500_at_first():
    tuner = KLBudgetTuner(pcl(delay_actor=True, prior_coeff=100), 0.001)
    assert tuner.step([1.0] * 8, [10] * 8) == pytest.approx(104)
    # Equal returns need no prior at all.
    assert tuner.step([1.0], [10]) == pytest.approx(0.99 * 104)


def test_huge_returns_do_not_overflow_and_its_state_can_be_restored():
    first, second = (KLBudgetTuner(pcl(delay_actor=True), 0.001, rate=1.0) for _ in range(2))
    weight = first.step([1e6, 1e6 + 100] * 5, [100] * 10)
    second.load_state_dict(first.state_dict())
    assert second.step() == weight
    assert authors_kl([0, 100], weight) == pytest.approx(0.1)


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="no prior"):
        KLBudgetTuner(pcl(), 0.001)
    with pytest.raises(ValueError, match="a finite return for each length"):
        KLBudgetTuner(pcl(delay_actor=True), 0.001).step([math.nan], [3])
