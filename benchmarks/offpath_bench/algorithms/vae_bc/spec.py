"""The options and defaults of cloning with a VAE."""

from offpath_bench.algorithms.options import Layers, NonNegative, Options
from offpath_bench.algorithms.spec import CONTINUOUS, Algorithm


class VAEOptions(Options):
    hidden: Layers = [750, 750]
    latent_clip: NonNegative = 0.5


ALGORITHM = Algorithm(
    summary="Behaviour cloning with BCQ's VAE",
    options=VAEOptions,
    paper=CONTINUOUS,
    revision=1,
    update_cost=0.25,
    online=False,
    clones=True,
    varying=("learning_rate", "latent_clip"),
    look=("#44AA99", "D"),
)
