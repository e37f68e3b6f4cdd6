"""The options that several algorithms share, as plain data that loads without torch."""

from typing import Annotated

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
# Likewise. As a field's default it stays off, since the folders of older runs are read with that.
EmbeddingScale = Clip
Layers = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(min_length=1, max_length=16)]


class Options(Settings):
    hidden: Layers = [400, 300]
    learning_rate: Positive = 1e-3
    batch_size: Count = 100
    standardize_observations: bool = True


class ValueOptions(Options):
    gamma: Fraction = 0.99


class TargetOptions(ValueOptions):
    target_rate: Rate = 0.005


class QLearningOptions(TargetOptions):
    """These also say how the algorithm explores when it is online."""

    epsilon: Fraction = 0.0
    exploration_noise: NonNegative = 0.1
    random_steps: Annotated[int, Field(ge=0, le=1_000_000)] = 1000


class PathOptions(ValueOptions):
    hidden: Layers = [64, 64]
    learning_rate: Positive = 5e-3
    batch_size: Count = 8
    temperature: NonNegative = 0.025
    path_length: PathLength = 10
    critic_coeff: NonNegative = 1.0
    max_grad_norm: Clip = 10.0


class UserOptions(QLearningOptions):
    """What the harness reads itself. Any other option is passed on to the builder as it is."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    path_length: PathLength = 10
    replay_episodes: Count = 5000
    replay_alpha: NonNegative = 0.5
