"""`python -m tests.release.make_encoded_sample` stores what a log with an encoding and masks leads to."""

import tempfile
from contextlib import chdir
from importlib.metadata import version

import numpy as np
import pandas as pd

from offpath_bench import load_run
from tests.release.make_samples import SAMPLES, archive, offpath

ENCODED = SAMPLES / "encoded"
FLAGS = "--column action_mask=can_* --column propensity=p --column group=customer --missing indicate"


def _fill():
    generator = np.random.default_rng(0)
    action = generator.choice(["call", "mail", "wait"], 40)
    columns = {
        "episode": np.arange(40) // 4,
        "customer": np.arange(40) // 8,
        "obs_0": np.where(generator.random(40) < 0.2, np.nan, generator.normal(size=40)),
        "obs_1": generator.choice(["east", "west"], 40),
        "action": action,
        "reward": generator.normal(size=40),
        "p": 0.5,
    }
    masks = {f"can_{each}": (action == each) | (generator.random(40) < 0.5) for each in sorted(set(action))}
    pd.DataFrame(columns | masks).to_csv("log.csv", index=False)
    offpath(f"data import log.csv {FLAGS} --ends terminal --out imported-v0")
    offpath("train imported-v0 --algorithm discrete_bcq --updates 4 --option hidden=[8] --out trained")
    offpath("export trained --out policy.onnx")
    load_run("trained").predict(pd.read_csv("log.csv")).to_csv("answers.csv", index=False)


if __name__ == "__main__":
    ENCODED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _fill()
        archive(ENCODED / f"{version('offpath')}.zip")
