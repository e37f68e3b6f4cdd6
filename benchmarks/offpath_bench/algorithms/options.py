"""Each algorithm's options, as plain data that loads without torch."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue

from offpath_bench.support.settings import Settings

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
PathLength = Annotated[int, Field(ge=1, le=1000)]
# TOML has no null, so `false` turns it off.
Clip = Annotated[Positive | None, BeforeValidator(lambda value: None if value is False else value)]
Layers = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(min_length=1, max_length=16)]


class Options(Settings):
    hidden: Layers = [400, 300]
    learning_rate: Positive = 1e-3
    batch_size: Count = 100
    standardize_observations: bool = True


class VAEOptions(Options):
    hidden: Layers = [750, 750]
    latent_clip: NonNegative = 0.5


class ValueOptions(Options):
    gamma: Fraction = 0.99


class TargetOptions(ValueOptions):
    target_rate: Rate = 0.005


class QLearningOptions(TargetOptions):
    """These also say how the algorithm explores when it is online."""

    epsilon: Fraction = 0.0
    exploration_noise: NonNegative = 0.1
    random_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 1000


class BCQOptions(QLearningOptions):
    # None gives the paper's sizes, which differ between the VAE and the other networks.
    hidden: Layers | None = None  # type: ignore[assignment]
    num_candidates: Count = 10
    min_q_weight: Fraction = 0.75
    max_perturbation: NonNegative = 0.05
    latent_clip: NonNegative = 0.5


class DiscreteBCQOptions(QLearningOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 64
    epsilon: Fraction = 0.1
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.3
    loss_function: Literal["smooth_l1", "l2"] = "smooth_l1"
    anneal: bool = False


class DDPGOptions(QLearningOptions):
    actor_learning_rate: Positive = 1e-4
    critic_weight_decay: NonNegative = 1e-2


class DQNOptions(QLearningOptions):
    """The defaults are the BCQ paper's, for continuous actions."""

    bins: Annotated[int, Field(ge=2, le=1000)] = 10
    double: bool = False
    target_period: Count = 1
    priority_alpha: Fraction = 0.0
    priority_beta: Fraction = 0.4
    replay_episodes: Count = 5000
    max_grad_norm: Clip = None


class TD3BCOptions(TargetOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    alpha: NonNegative = 2.5
    policy_noise: NonNegative = 0.2
    noise_clip: NonNegative = 0.5
    policy_delay: Count = 2


class IQLOptions(TargetOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    expectile: Fraction = 0.7
    inverse_temperature: NonNegative = 3.0


class PathOptions(ValueOptions):
    hidden: Layers = [64, 64]
    learning_rate: Positive = 5e-3
    batch_size: Count = 8
    temperature: NonNegative = 0.025
    path_length: PathLength = 10
    critic_coeff: NonNegative = 1.0
    max_grad_norm: Clip = 10.0


class PCLOptions(PathOptions):
    front_padding: bool = False
    replay_episodes: Count = 5000
    replay_alpha: NonNegative = 0.5


class UnifiedPCLOptions(PCLOptions):
    temperature: Positive = 0.025


class TrustPCLOptions(PathOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 1e-4
    batch_size: Count = 64
    gamma: Fraction = 0.995
    temperature: NonNegative = 0.0
    max_grad_norm: Clip = 40.0
    target_rate: Rate = 0.01
    kl_budget: Positive = 0.001
    clip_residual: Positive = 1.0
    replay_segments: Count = 5000
    replay_alpha: NonNegative = 0.001


class AnchoredPCLOptions(TargetOptions):
    hidden: Layers = [256, 256]
    batch_size: Count = 16
    target_rate: Rate = 0.02
    path_length: PathLength = 5
    prior_coeff: NonNegative = 1.0
    anchor_coeff: NonNegative = 10.0
    clip_residual: Positive = 4.0
    weight_decay: NonNegative = 0.3


class UserOptions(QLearningOptions):
    """What the harness reads itself. Any other option is passed on to the builder as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    path_length: PathLength = 10
    replay_episodes: Count = 5000
    replay_alpha: NonNegative = 0.5
