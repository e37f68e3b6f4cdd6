import re

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, MultiOneHot, OneHot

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


@pytest.mark.parametrize("envs", [(), (3,)])
@pytest.mark.parametrize(
    ("spec", "bad"),
    [
        (Categorical(4), 9),
        (Categorical(4), -1),
        (Categorical(4), 1.7),
        (Categorical(4, (1,)), [4]),
        (Categorical(2, (2,)), [1, 2]),
        (Binary(3), [0, 2, 1]),
        (MultiCategorical([5, 2]), [4, 2]),
        (OneHot(3), [0.05, 0.9, 0.05]),
        (MultiOneHot([3, 2]), [1, 1, 0, 0, 0]),
        (Bounded(-2, 2, (2,)), [0, 50]),
        (Bounded(0, torch.inf, (1,)), [-1]),
        (Bounded(0, 9, (2,), dtype=torch.long), [4.47, 1]),
    ],
)
def test_an_action_outside_its_spec_is_named(spec, bad, envs):
    actions = spec.zero((5,)) if isinstance(spec, Bounded) else spec.rand((5,))
    data, spec = TensorDict(action=actions.float(), batch_size=5), spec.expand(*envs, *spec.shape)
    for whole in (data, data[:0], TensorDict(data.to_dict())):
        check_dataset(whole, spec)
    data["action"][2] = torch.tensor(bad)
    with pytest.raises(ValueError, match=r"'action' at \[2"):
        check_dataset(data, spec)


def test_choices_may_be_stored_in_either_form_but_in_no_other_shape():
    check_dataset(TensorDict(action=torch.eye(4), batch_size=4), Categorical(4))
    check_dataset(TensorDict(action=torch.arange(4), batch_size=4), OneHot(4))
    for spec in (OneHot(4), Bounded(0, 1, (4,))):
        with pytest.raises(ValueError, match=r"'action' has shape \(3, 3\); its spec has \(4,\)"):
            check_dataset(TensorDict(action=torch.eye(3), batch_size=3), spec)


@pytest.mark.parametrize(
    ("name", "given"),
    [(("agent", "move"), "action"), (("action", "move"), "agent"), ("action", ("agent", "move"))],
)
def test_a_composite_spec_is_checked_under_its_own_or_the_given_key(name, given):
    data = TensorDict({("agent", "move"): torch.tensor([0, 9])}, 2)
    with pytest.raises(ValueError, match=r"\('agent', 'move'\) at \[1\] is 9"):
        check_dataset(data, Composite({name: Categorical(4)}), action_key=given)


@pytest.mark.parametrize(
    ("key", "bad"),
    [
        (("next", "done"), 2),
        (("next", "truncated"), 0.5),
        (("next", "agent", "terminated"), -1),
        ("is_init", 0.5),
        ("action_mask", -1e9),
        ("validity_mask", 0.5),
        ("priority_weight", -1),
    ],
)
def test_a_bad_flag_or_weight_is_named(key, bad):
    data = episodes([3]).set(key, torch.tensor([0, 1, bad]))
    with pytest.raises(ValueError, match=re.escape(f"{key!r} at [2]")):
        check_dataset(data)


def test_padding_may_hold_actions_that_real_rows_may_not():
    data = TensorDict(action=torch.tensor([[0, 0], [0, 1], [0, 0]]), batch_size=3)
    with pytest.raises(ValueError, match=r"'action' at \[2\]"):
        check_dataset(data.set("mask", torch.tensor([False, True, True])), OneHot(2))


def test_a_non_finite_term_is_named():
    with pytest.raises(FloatingPointError, match=r"not finite: loss_qvalue$"):
        check_losses(TensorDict(loss_vae=1.0, loss_qvalue=torch.inf, kl=torch.nan))


def test_as_many_indices_as_choices_are_no_one_hot_row():
    with pytest.raises(ValueError, match=r"at \[3\] is 4"):
        check_dataset(TensorDict(action=torch.tensor([0, 1, 2, 4])), Categorical(4))


def test_a_bound_may_be_passed_by_the_rounding_of_the_actions_dtype():
    actions = torch.tensor([[0.4], [0.41]], dtype=torch.bfloat16)
    with pytest.raises(ValueError, match=r"at \[1, 0\]"):
        check_dataset(TensorDict(action=actions, batch_size=2), Bounded(-0.4, 0.4, (1,)))
