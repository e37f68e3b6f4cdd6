"""A target updater for losses without targets."""

from torchrl.objectives import LossModule, TargetNetUpdater


class NoTargetUpdate(TargetNetUpdater):
    """Does nothing. `OfflineToOnlineTrainer` demands an updater, and `SoftUpdate` refuses plain PCL."""

    def __init__(self, loss_module: LossModule) -> None:
        if any(name.startswith("target_") for name, _ in loss_module.named_children()):
            raise ValueError(f"this {type(loss_module).__name__} has target networks; use SoftUpdate")
        self.loss_module = loss_module
        self.initialized = True

    def step(self) -> None:
        pass

    def __repr__(self) -> str:
        return "NoTargetUpdate()"
