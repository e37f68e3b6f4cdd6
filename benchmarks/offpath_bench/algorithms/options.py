"""Each algorithm's options, as plain data that loads without torch."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Layers = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(min_length=1, max_length=16)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Options(Settings):
    hidden: Layers = [400, 300]
    learning_rate: Positive = 1e-3
    batch_size: Count = 100
    standardize_observations: bool = True


class ValueOptions(Options):
    gamma: Fraction = 0.99


class QLearningOptions(ValueOptions):
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    exploration_noise: NonNegative = 0.1
    random_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 1000


class BCQOptions(QLearningOptions):
    # None gives the paper's sizes, which differ between the VAE and the other networks.
    hidden: Layers | None = None  # type: ignore[assignment]
    num_candidates: Count = 10
    min_q_weight: Fraction = 0.75
    max_perturbation: NonNegative = 0.05
    latent_clip: NonNegative = 0.5


class DDPGOptions(QLearningOptions):
    actor_learning_rate: Positive = 1e-4
    critic_weight_decay: NonNegative = 1e-2


class PCLOptions(ValueOptions):
    hidden: Layers = [64, 64]
    learning_rate: Positive = 5e-3
    batch_size: Count = 8
    temperature: NonNegative = 0.025
    path_length: Annotated[int, Field(ge=1, le=1000)] = 10
    critic_coeff: NonNegative = 1.0
    front_padding: bool = False
    max_grad_norm: Positive = 10.0
    replay_episodes: Count = 5000
    replay_alpha: NonNegative = 0.5


class UnifiedPCLOptions(PCLOptions):
    temperature: Positive = 0.025


# The one setting that the PCL authors published for these tasks.
ALGORITHMIC_PCL = {
    "hidden": [128],
    "learning_rate": 0.01,
    "batch_size": 400,
    "gamma": 0.9,
    "front_padding": True,
}
