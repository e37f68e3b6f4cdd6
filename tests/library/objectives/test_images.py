"""Default networks for images and dictionaries, and the encoder that they share."""

from copy import deepcopy

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.modules import ConvNet
from torchrl.objectives import SoftUpdate

from offpath import AnchoredPCLLoss, BCQLoss, ConditionalVAE, DiscreteBCQLoss, PCLLoss, UnifiedPCLLoss
from tests.library.support import gradient, total

STEPS, CANDIDATES = 6, 10
ACTIONS = {
    PCLLoss: Bounded(-1, 1, (1,)),
    UnifiedPCLLoss: Categorical(3),
    AnchoredPCLLoss: Bounded(-1, 1, (1,)),
    BCQLoss: Bounded(-1, 1, (1,)),
    DiscreteBCQLoss: Categorical(3),
}


def image(*shape):
    return Bounded(0, 255, shape, dtype=torch.uint8)


MIXED = Composite(
    pixels=image(20, 24, 3), speed=Unbounded(2), hand=Composite(gear=Categorical(4), depth=image(40, 30))
)


def build(kind, spec=MIXED, **options):
    loss = kind.from_specs(spec, ACTIONS[kind], hidden=(8,), **options)
    if kind in (AnchoredPCLLoss, BCQLoss, DiscreteBCQLoss):
        SoftUpdate(loss, tau=0.5)
    return loss


def steps(kind, spec=MIXED):
    states = spec.rand((STEPS + 1,))
    outcome = states[1:].update({"reward": torch.randn(STEPS, 1), "done": torch.zeros(STEPS, 1).bool()})
    noise = {
        "vae_noise": (2,),
        "actor_noise": (2,),
        "target_noise": (CANDIDATES, 2),
        "candidate_noise": (CANDIDATES, 2),
    }
    batch = states[:-1].update({"action": ACTIONS[kind].rand((STEPS,)), "next": outcome})
    return batch.update({key: torch.randn(STEPS, *shape) for key, shape in noise.items()})


def conv_nets(loss):
    return [each for each in loss.policy().modules() if isinstance(each, ConvNet)]


def own_encoder():
    return nn.Sequential(nn.Conv2d(3, 2, 5, 5), nn.Tanh())


PIXELS = Composite(pixels=image(20, 24, 3), speed=Unbounded(2))


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("key", list(MIXED.keys(True, True)), ids=str)
def test_every_entry_of_a_mixed_observation_reaches_the_loss(kind, key):
    loss, batch = build(kind), steps(kind)
    changed = batch.clone()
    changed[key] = changed[key].roll(1, 0)
    assert total(loss(changed)) != total(loss(batch))


@pytest.mark.parametrize("kind", ACTIONS)
def test_batch_dimensions_make_no_difference(kind):
    policy, batch = build(kind).policy(), steps(kind)
    actions = policy(batch.clone())["action"]
    assert_close(policy(batch.clone().reshape(2, 3))["action"].flatten(0, 1), actions)
    assert_close(policy(batch[0].clone())["action"], actions[0])


@pytest.mark.parametrize(
    ("spec", "channels"),
    [
        (image(84, 84), [1]),
        (image(4, 84, 84), [4]),
        (image(16, 32, 3), [3]),
        (Unbounded((3, 32, 32)), [3]),
        (image(32, 32), []),
        (Unbounded((40, 40)), []),
        (Unbounded((20, 20, 20)), []),
        (image(4, 8, 64), []),
    ],
)
def test_which_entries_are_images(spec, channels):
    loss, spec = build(DiscreteBCQLoss, spec), Composite(observation=spec)
    assert [each[0].in_channels for each in conv_nets(loss)] == channels
    assert total(loss(steps(DiscreteBCQLoss, spec))).isfinite()


def test_bytes_with_channels_last_equal_floats_with_channels_first():
    of_bytes, of_floats = build(PCLLoss, image(20, 24, 3)), build(PCLLoss, Unbounded((3, 20, 24)))
    of_floats.load_state_dict(of_bytes.state_dict())
    batch = steps(PCLLoss, Composite(observation=image(20, 24, 3)))
    floats = batch.apply(lambda each: each.permute(0, 3, 1, 2) / 255 if each.ndim == 4 else each)
    assert_close(of_floats(floats).to_dict(), of_bytes(batch).to_dict())


@pytest.mark.parametrize(
    ("kind", "options", "terms"),
    [
        (PCLLoss, {}, {"loss_actor", "loss_value"}),
        (PCLLoss, {"recurrent": True}, {"loss_actor", "loss_value"}),
        (PCLLoss, {"separate_losses": True}, {"loss_actor"}),
        (UnifiedPCLLoss, {}, {"loss_actor", "loss_value"}),
        (BCQLoss, {}, {"loss_vae", "loss_qvalue"}),
        (BCQLoss, {"separate_losses": True}, {"loss_vae"}),
        (DiscreteBCQLoss, {}, {"loss_qvalue", "loss_imitation"}),
    ],
)
def test_which_terms_train_the_encoder(kind, options, terms):
    encoder = own_encoder()
    loss = build(kind, PIXELS, encoder=encoder, **options)
    out = loss(steps(kind, PIXELS))
    assert {
        name
        for name, term in out.items()
        if term.requires_grad and gradient(term, encoder.parameters()).any()
    } == terms
    assert set(encoder.parameters()) <= set(loss.parameters())


@pytest.mark.parametrize(
    ("kind", "in_the_loss"),
    [
        (BCQLoss, [STEPS] * 3),
        (DiscreteBCQLoss, [STEPS] * 3),
        (PCLLoss, [STEPS, 1]),
        (UnifiedPCLLoss, [STEPS, 1]),
    ],
)
def test_a_state_is_encoded_once_by_each_copy_of_the_weights(kind, in_the_loss):
    loss, batch, sizes = build(kind, PIXELS), steps(kind, PIXELS), []
    conv_nets(loss)[0].register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    loss(batch)
    loss.policy()(batch)
    assert sizes == [*in_the_loss, STEPS]


@pytest.mark.parametrize("kind", [BCQLoss, DiscreteBCQLoss])
def test_a_shared_encoder_gives_the_terms_of_networks_that_each_have_it_inside(kind):
    """Its lagged copy must feed the target critics, and its live weights all else."""
    encoder = TensorDictModule(nn.Linear(2, 3), ["speed"], ["code"])
    spec = Composite(speed=Unbounded(2), other=Unbounded(1))
    shared, batch = build(kind, spec, encoder=encoder), steps(kind, spec)

    def inside(network):
        return TensorDictSequential(encoder, network)

    if kind is BCQLoss:
        vae = shared.vae_network
        vae = ConditionalVAE(inside(vae.encoder), inside(vae.decoder), latent_dim=2)
        critics = [deepcopy(inside(shared.qvalue_network)) for _ in range(2)]
        for critic, weights in zip(critics, shared.qvalue_network_params.data.unbind(0), strict=True):
            TensorDict.from_module(critic[1]).data.update_(weights)
        plain = kind(
            vae, inside(shared.perturbation_network), critics, action_spec=ACTIONS[kind], delay_actor=False
        )
    else:
        plain = kind(inside(shared.qvalue_network), inside(shared.imitation_network))
    SoftUpdate(plain, tau=0.5)
    for weight in {*encoder.parameters(), *plain.qvalue_network_params["module", "0"].values(True, True)}:
        weight.data.add_(0.5)
    assert_close(shared(batch).to_dict(), plain(batch).to_dict())
    assert_close(shared.policy()(batch.clone())["action"], plain.policy()(batch.clone())["action"])


@pytest.mark.parametrize("kind", ACTIONS)
def test_a_copy_in_float64_trains_its_own_encoder_and_acts_by_it(kind):
    loss, batch = build(kind, PIXELS), steps(kind, PIXELS)
    copy = deepcopy(loss).double()
    total(copy(batch.apply(lambda each: each.double() if each.is_floating_point() else each))).backward()
    assert [conv_nets(each)[0][0].weight.grad is not None for each in (loss, copy)] == [False, True]


def test_an_encoder_takes_the_whole_vector_where_there_is_no_image():
    spec = Composite(speed=Unbounded(2), gear=Categorical(4))
    loss = build(BCQLoss, spec, encoder=nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5)))
    assert loss.encoder_network.module.network[1].num_batches_tracked == 0
    assert total(loss(steps(BCQLoss, spec))).isfinite()


def test_an_unusable_encoder_or_image_is_refused():
    with pytest.raises(ValueError, match=r"the encoder reads \['camera'\]"):
        build(BCQLoss, encoder=TensorDictModule(nn.Identity(), ["camera"], ["code"]))
    with pytest.raises(TypeError, match="encoder must be a module"):
        build(PCLLoss, encoder="resnet")
    with pytest.raises(ValueError, match=r"'pixels' has shape \(6, 24, 20, 3\)"):
        build(BCQLoss, PIXELS)(steps(BCQLoss, Composite(pixels=image(24, 20, 3), speed=Unbounded(2))))
    with pytest.raises(ValueError, match="its spec has uint8"):
        build(BCQLoss, PIXELS)(steps(BCQLoss, Composite(pixels=Unbounded((20, 24, 3)), speed=Unbounded(2))))


def test_an_encoder_with_a_batch_norm_is_never_given_a_single_row():
    encoder = nn.Sequential(own_encoder(), nn.Flatten(), nn.LazyBatchNorm1d())
    assert total(build(PCLLoss, PIXELS, encoder=encoder)(steps(PCLLoss, PIXELS))).isfinite()


@pytest.mark.parametrize("kind", ACTIONS)
def test_weights_for_flattened_images_load_once_that_is_asked_for(kind):
    spec = Composite(observation=Unbounded((3, 20, 24)))
    old, batch = build(kind, Unbounded(3 * 20 * 24)), steps(kind, spec)
    with pytest.raises(RuntimeError, match='encoder="flatten"'):
        build(kind, spec).load_state_dict(old.state_dict())
    loss = build(kind, spec, encoder="flatten")
    loss.load_state_dict(old.state_dict())
    flattened = batch.apply(lambda each: each.flatten(1) if each.ndim == 4 else each)
    assert_close(loss(batch).to_dict(), old(flattened).to_dict())
