import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded

from offpath.data import check_dataset, check_losses
from tests.library.support import episodes


@pytest.mark.parametrize("bad", [torch.nan, -torch.inf, 3e30])
def test_unusable_values_are_named_by_key_row_and_column(bad):
    data = episodes([5])
    check_dataset(data)
    data["next", "observation"][3, 2] = bad
    with pytest.raises(ValueError, match=r"\('next', 'observation'\) at \[3, 2\]"):
        check_dataset(data)


def test_bounds_hold_for_each_dimension():
    spec = Bounded(torch.tensor([0.0, -1.0]), torch.tensor([100.0, 1.0]))
    data = TensorDict(action=torch.tensor([[100.00001, -1.0], [50.0, 0.0]]), batch_size=2)
    check_dataset(data, spec)
    data["action"][1, 1] = 50
    with pytest.raises(ValueError, match=r"'action' at \[1, 1\] is 50"):
        check_dataset(data, spec)


def test_a_non_finite_term_is_named():
    with pytest.raises(FloatingPointError, match=r"not finite: loss_qvalue$"):
        check_losses(TensorDict(loss_vae=1.0, loss_qvalue=torch.inf, kl=torch.nan))
