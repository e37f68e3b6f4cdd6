"""Working in a caller's process, and leaving its settings as they were."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then have one order, so that the digits are those of a command."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def like_a_command() -> Iterator[None]:
    """One thread and gradients. A builder, a callback or a simulator may draw from any global stream."""
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    # TorchRL announces every replay buffer, which would break up the progress display.
    torchrl_log, is_wanted = logging.getLogger("torchrl"), lambda record: record.levelno != logging.INFO
    torchrl_log.addFilter(is_wanted)
    try:
        with one_thread(), torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torchrl_log.removeFilter(is_wanted)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
