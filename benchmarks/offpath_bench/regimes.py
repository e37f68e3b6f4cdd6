"""Where a run's data comes from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mixture:
    """How a dataset's actions depart from the expert's. `noise` is a standard deviation, in half ranges."""

    random_share: float
    noise: float

    @property
    def needs_expert(self) -> bool:
        return self.random_share < 1


@dataclass(frozen=True)
class Regime:
    summary: str
    # None where the learner collects its own data.
    mixture: Mixture | None


UNIFORM = Mixture(random_share=1.0, noise=0.0)
IMPERFECT = Mixture(random_share=0.3, noise=0.3)

REGIMES = {
    "online": Regime("the learner collects its own data", None),
    "imitation": Regime("a dataset of an expert's actions", Mixture(random_share=0.0, noise=0.0)),
    "imperfect": Regime(
        "a dataset of an expert's actions, 30% random and the rest with noise 0.3", IMPERFECT
    ),
    "random": Regime("a dataset of uniformly random actions", UNIFORM),
}
