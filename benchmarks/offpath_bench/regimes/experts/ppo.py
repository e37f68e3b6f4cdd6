"""PPO under fixed action noise, in stages that each depend on the saved state alone."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torchrl.modules import IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from offpath_bench.regimes.experts.network import ExpertNetwork, tanh_layers
from offpath_bench.support.seeding import stream_seed
from offpath_bench.tasks.catalog import Task, make_gym_env


@dataclass(frozen=True)
class Recipe:
    stages: int
    # Not learned: an expert that learns its noise away falls over in the `imperfect` regime.
    action_noise: float = 0.6
    iterations_per_stage: int = 10
    envs: int = 16
    steps_per_env: int = 256
    hidden: tuple[int, ...] = (64, 64)
    learning_rate: float = 6e-4
    epochs: int = 10
    minibatch: int = 256
    clip: float = 0.2
    gamma: float = 0.99
    gae_lambda: float = 0.95
    max_grad_norm: float = 0.5

    @classmethod
    def lasting(cls, steps: int) -> Self:
        """The default recipe, with enough stages for `steps` env steps."""
        return cls(stages=math.ceil(steps / cls(stages=1).steps_per_stage))

    @property
    def steps_per_stage(self) -> int:
        return self.iterations_per_stage * self.envs * self.steps_per_env


class PPO:
    def __init__(self, task: Task, recipe: Recipe, seed: int) -> None:
        self.task, self.recipe, self.seed = task, recipe, seed
        torch.manual_seed(stream_seed(seed, "weights"))
        self.expert = ExpertNetwork(task, recipe.hidden)
        features = len(self.expert.observation_mean)
        self.actor = ProbabilisticActor(
            TensorDictModule(self.expert.layers, in_keys=["observation"], out_keys=["loc"]),
            in_keys=["loc"],
            distribution_class=IndependentNormal,
            distribution_kwargs={"scale": recipe.action_noise},
            return_log_prob=True,
        )
        self.critic = ValueOperator(tanh_layers([features, *recipe.hidden, 1], 1.0), in_keys=["observation"])
        self.advantage = GAE(gamma=recipe.gamma, lmbda=recipe.gae_lambda, value_network=self.critic)
        self.loss = ClipPPOLoss(
            self.actor,
            self.critic,
            clip_epsilon=recipe.clip,
            entropy_bonus=False,
            critic_coeff=0.25,
            loss_critic_type="l2",
            normalize_advantage=True,
        )
        self.optimizer = torch.optim.Adam(self.loss.parameters(), eps=1e-5, fused=True)
        self.moments = {"observation": RunningMeanStd(shape=(features,)), "return": RunningMeanStd()}

    def train_stage(self, stage: int) -> None:
        """Envs and noise start afresh in each stage, so a resumed training equals an undisturbed one."""
        recipe = self.recipe
        torch.manual_seed(stream_seed(self.seed, "noise", stage))
        envs = gym.vector.SyncVectorEnv(
            [partial(make_gym_env, self.task)] * recipe.envs, autoreset_mode=gym.vector.AutoresetMode.DISABLED
        )
        observation, _ = envs.reset(seed=stream_seed(self.seed, "env", stage))
        discounted_return = np.zeros(recipe.envs)
        for iteration in range(recipe.iterations_per_stage):
            progress = (stage + iteration / recipe.iterations_per_stage) / recipe.stages
            self.optimizer.param_groups[0]["lr"] = recipe.learning_rate * (1 - progress)
            steps = []
            for _ in range(recipe.steps_per_env):
                step, observation = self._step(envs, observation, discounted_return)
                steps.append(step)
            self._learn(torch.stack(steps, dim=1))
        envs.close()

    def state_dict(self) -> dict[str, Any]:
        moments = {
            name: [torch.tensor(value, dtype=torch.float64) for value in (each.mean, each.var, each.count)]
            for name, each in self.moments.items()
        }
        return {**{name: part.state_dict() for name, part in self._parts().items()}, "moments": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        for name, each in self.moments.items():
            each.mean, each.var, each.count = (value.numpy() for value in state["moments"][name])

    def _parts(self) -> dict[str, Any]:
        return {"expert": self.expert, "critic": self.critic, "optimizer": self.optimizer}

    @torch.no_grad()
    def _step(
        self, envs: gym.vector.VectorEnv, observation: np.ndarray, discounted_return: np.ndarray
    ) -> tuple[TensorDictBase, np.ndarray]:
        expert, seen, returns = self.expert, self.moments["observation"], self.moments["return"]
        seen.update(observation)
        expert.observation_mean.copy_(torch.from_numpy(seen.mean))
        expert.observation_std.copy_(torch.from_numpy(np.sqrt(seen.var + 1e-8)))
        standardized = expert.standardize(torch.from_numpy(observation).float())
        distribution = IndependentNormal(expert.layers(standardized), self.recipe.action_noise)
        action = distribution.sample()
        taken = self.task.for_env(expert.to_task_units(action).numpy())
        following, reward, terminated, truncated, _ = envs.step(taken)
        done = terminated | truncated
        discounted_return[:] = self.recipe.gamma * discounted_return + reward
        returns.update(discounted_return)
        discounted_return[done] = 0
        step = {
            "observation": standardized,
            "action": action,
            "action_log_prob": distribution.log_prob(action),
            "next": {
                "observation": expert.standardize(torch.from_numpy(following).float()),
                "reward": (reward / np.sqrt(returns.var + 1e-8)).astype(np.float32)[:, None],
                "terminated": terminated[:, None],
                "done": done[:, None],
            },
        }
        if done.any():
            following, _ = envs.reset(options={"reset_mask": done})
        return TensorDict(step, batch_size=len(done)), following

    def _learn(self, rollout: TensorDictBase) -> None:
        with torch.no_grad():
            rows = self.advantage(rollout).exclude("next").reshape(-1)
        for _ in range(self.recipe.epochs):
            for minibatch in rows[torch.randperm(len(rows))].split(self.recipe.minibatch):
                terms = self.loss(minibatch)
                self.optimizer.zero_grad()
                (terms["loss_objective"] + terms["loss_critic"]).backward()
                torch.nn.utils.clip_grad_norm_(self.loss.parameters(), self.recipe.max_grad_norm)
                self.optimizer.step()
