"""Where a run's data comes from."""

from dataclasses import dataclass

from offpath_bench.tasks.mixture import Mixture


@dataclass(frozen=True)
class Regime:
    summary: str
    # The data is an expert's, or random.
    mixture: Mixture | None = None
    # The data is all that a DDPG agent collected while it trained under this noise.
    ddpg_noise: float | None = None
    # The learner sees the data as it arrived.
    growing: bool = False
    demonstrations: int = 0
    # The data is the user's own.
    given: bool = False

    @property
    def online(self) -> bool:
        return self.mixture is None and self.ddpg_noise is None and not self.given


LOGS = "logs"
UNIFORM = Mixture(random_share=1.0, noise=0.0)
IMPERFECT = Mixture(random_share=0.3, noise=0.3)

REGIMES = {
    "online": Regime("the learner collects its own data"),
    "online_demos": Regime("online, with ten expert episodes kept in the replay", demonstrations=10),
    "final_buffer": Regime(
        "a dataset of all that a DDPG agent met in training, with noise 0.5", ddpg_noise=0.5
    ),
    "concurrent": Regime(
        "a DDPG agent's data, with noise 0.1, revealed as it was collected", ddpg_noise=0.1, growing=True
    ),
    "imitation": Regime("a dataset of an expert's actions", Mixture(random_share=0.0, noise=0.0)),
    "imperfect": Regime(
        "a dataset of an expert's actions, 30% random and the rest with noise 0.3", IMPERFECT
    ),
    "random": Regime("a dataset of uniformly random actions", UNIFORM),
    LOGS: Regime("your own data, from the source in [grid.data]", given=True),
}
