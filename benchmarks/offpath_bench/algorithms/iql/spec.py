"""IQL's options and defaults."""

import re

from offpath_bench.algorithms.options import Count, Fraction, Layers, NonNegative, Positive, TargetOptions
from offpath_bench.algorithms.spec import CONTINUOUS, LOGS, Algorithm, target_rate_for_budget
from offpath_bench.tasks.catalog import Task


class IQLOptions(TargetOptions):
    hidden: Layers = [256, 256]
    learning_rate: Positive = 3e-4
    batch_size: Count = 256
    expectile: Fraction = 0.7
    inverse_temperature: NonNegative = 3.0


def is_locomotion(task: Task) -> bool:
    """The tasks whose rewards the authors scale. On a sparse task, that would multiply them by 1,000."""
    return re.fullmatch(r"(.*[:/])?(halfcheetah|hopper|walker2d)(-v\d+)?", task.name.lower()) is not None


ALGORITHM = Algorithm(
    summary="Implicit Q-learning",
    options=IQLOptions,
    paper=CONTINUOUS,
    logs={**LOGS, "target_rate": target_rate_for_budget(0.005)},
    revision=1,
    # Revision 1 scaled the rewards of every task.
    extra_revision=lambda task: 0 if is_locomotion(task) else 1,
    uses_return_range=is_locomotion,
    update_cost=1.0,
    online=False,
    varying=("learning_rate", "gamma", "target_rate", "expectile", "inverse_temperature"),
    look=("#0088FF", "P"),
)
