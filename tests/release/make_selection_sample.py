"""`python -m tests.release.make_selection_sample` stores a selection, and a run that goes on from it."""

import shutil
import tempfile
from contextlib import chdir
from importlib.metadata import version

from offpath_bench import load_run
from tests.bench.selection.toys import WARD_FLAGS, wards
from tests.release.make_samples import SAMPLES, archive, offpath

SELECTIONS = SAMPLES / "selections"


def _fill():
    wards(40).to_csv("log.csv", index=False)
    offpath(f"select log.csv {' '.join(map(str, WARD_FLAGS))} --updates 4 --workers 1 --out choice")
    offpath("train --from choice/best --updates 2 --out later")
    load_run("choice/best").predict(wards(40)).to_csv("answers.csv", index=False)
    # They are run folders like any other, and most of the size.
    shutil.rmtree("choice/candidates")


if __name__ == "__main__":
    SELECTIONS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _fill()
        archive(SELECTIONS / f"{version('offpath')}.zip")
