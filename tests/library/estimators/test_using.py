"""Running a network on other weights, whether they shadow its own or are swapped in."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torch.testing import assert_close

from offpath.estimators.base import using, using_each
from tests.library.support import gradient


class ListsItsWeights(nn.Sequential):
    """A shadowing attribute would not reach this one."""

    def forward(self, value):
        return nn.functional.linear(value, *self.parameters())


def tied():
    layer = nn.Linear(2, 2)
    return nn.Sequential(nn.Sequential(layer), nn.Tanh(), nn.Sequential(layer))


LAYERS = {
    "plain": lambda: nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3), nn.Linear(3, 2)),
    "tied": tied,
    "batch_norm": lambda: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)),
}


def wrapped(layers):
    return TensorDictModule(layers, ["x"], ["y"])


def output(network):
    return network(TensorDict(x=torch.arange(8.0).reshape(4, 2).sin(), batch_size=4))["y"]


def weights_of(network):
    return TensorDict.from_module(network, as_module=True)


@pytest.fixture(params=LAYERS)
def networks(request):
    return [wrapped(LAYERS[request.param]()) for _ in range(3)]


def test_the_given_weights_apply(networks):
    own, other, _ = networks
    with using(weights_of(other), own):
        assert_close(output(own), output(other))


def test_they_reach_a_network_that_lists_its_parameters():
    own, other = (wrapped(ListsItsWeights(nn.Linear(2, 2))) for _ in range(2))
    with using(weights_of(other), own):
        assert_close(output(own), output(other))


def test_the_networks_own_weights_are_back_after_an_error(networks):
    own, other, _ = networks
    before = output(own)
    with pytest.raises(ZeroDivisionError), using(weights_of(other), own):
        raise ZeroDivisionError
    assert_close(output(own), before)


def test_leaving_an_inner_context_restores_the_outer_one(networks):
    own, outer, inner = networks
    with using(weights_of(outer), own):
        with using(weights_of(inner), own):
            pass
        assert_close(output(own), output(outer))


def test_a_shared_layer_takes_new_weights_while_its_other_user_runs_on_its_own():
    shared = nn.Linear(2, 2)
    first, second = wrapped(shared), wrapped(ListsItsWeights(shared))
    other = wrapped(ListsItsWeights(nn.Linear(2, 2)))
    with using(weights_of(first), first), using(weights_of(other), second):
        assert_close(output(first), output(other))


def test_each_member_of_a_stack_gets_the_gradient_that_a_swap_gives(networks):
    own, stack = networks[0], TensorDict.from_modules(*networks[1:], as_module=True)

    def gradient_in(contexts):
        total = 0
        for power, context in enumerate(contexts, 3):
            with context:
                total = total + output(own).pow(power).sum()
        return gradient(total, stack.parameters())

    swaps = (each.to_module(own, preserve_module_state=False) for each in stack.unbind(0))
    assert_close(gradient_in(using_each(stack, own)), gradient_in(swaps))


def test_detached_members_carry_no_gradient(networks):
    own, stack = networks[0], TensorDict.from_modules(*networks[1:], as_module=True)
    with next(using_each(stack, own, detach=True)):
        assert not output(own).requires_grad
