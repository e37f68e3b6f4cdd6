"""`python -m tests.release.make_image_sample` stores an import of images, and a run on it."""

import tempfile
from contextlib import chdir
from importlib.metadata import version

import numpy as np

from offpath_bench import load_run
from tests.release.make_samples import SAMPLES, archive, offpath

IMAGES = SAMPLES / "images"


def _fill():
    rng = np.random.default_rng(0)
    screens = rng.integers(256, size=(12, 3, 4, 3), dtype=np.uint8).repeat(6, 1).repeat(5, 2)
    log = {"obs/screen": screens, "obs/speed": rng.normal(size=12), "terminals": rng.random(12) < 0.3}
    log |= {"actions": rng.uniform(-1, 1, 12), "rewards": rng.random(12)}
    np.savez("log.npz", **log)
    offpath("data import log.npz --out log-v0")
    offpath("train log-v0 --algorithm bc --updates 2 --option hidden=[4] --out run")
    load_run("run").predict(log).to_csv("answers.csv", index=False)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _fill()
        archive(IMAGES / f"{version('offpath')}.zip")
