"""A loss built from `hydra_offline.yaml`, and trained on random play by TorchRL's offline trainer.

The command line changes any setting, as in `loss.threshold=0.1` or `loss=bcq env.env_name=Pendulum-v1`.
As it stands, expect a return of about 75, where the data has 22, after a minute on one core.
"""

import hydra
import torch
from hydra.utils import instantiate
from omegaconf import DictConfig
from torchrl.data import TensorDictReplayBuffer, TensorStorage
from torchrl.trainers.algorithms import OfflineToOnlineTrainer

import offpath.configs  # noqa: F401  (registers the losses, beside TorchRL's configs)
from offpath import AnchoredPCLLoss


def train(config: DictConfig) -> float:
    torch.manual_seed(config.seed)
    env, loss = instantiate(config.env), instantiate(config.loss)
    env.set_seed(config.seed)
    data = env.rollout(config.steps, break_when_any_done=False)
    weights = loss.parameter_groups() if isinstance(loss, AnchoredPCLLoss) else loss.parameters()
    OfflineToOnlineTrainer(
        loss_module=loss,
        replay_buffer=TensorDictReplayBuffer(storage=TensorStorage(data), batch_size=256),
        optimizer=instantiate(config.optimizer)(weights),
        target_net_updater=instantiate(config.target_net_updater, loss_module=loss)(),
        offline_steps=config.updates,
        progress_bar=False,
    ).train()
    with torch.no_grad():
        return sum(env.rollout(500, loss.policy())["next", "reward"].sum().item() for _ in range(5)) / 5


@hydra.main(config_path=".", config_name="hydra_offline", version_base="1.3")
def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    print(f"mean return: {train(config):.1f}")


if __name__ == "__main__":
    main()
