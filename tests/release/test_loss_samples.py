"""A loss's stored `state_dict` gives the same terms and actions in every later release."""

import pytest
import torch

from tests.release.make_loss_sample import SAMPLES, behaviour, build


@pytest.mark.parametrize(
    ("release", "name"),
    [(path.stem, name) for path in sorted(SAMPLES.glob("*.pt")) for name in torch.load(path)],
)
def test_a_stored_loss_behaves_as_it_did(release, name):
    stored, loss = torch.load(SAMPLES / f"{release}.pt")[name], build(name)
    loss.load_state_dict(stored["state_dict"])
    torch.testing.assert_close(behaviour(loss, stored["batch"]), stored["behaviour"], atol=1e-5, rtol=1e-4)
