import gc

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# Importing, tracing and compiling make millions of objects, which the collector would search again and again.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def untraced(request, monkeypatch):
    """A trace takes longer than a few updates, and test_engines.py shows that it changes no number."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("offpath_bench.training.engine.traced", lambda function, inputs: function)


@pytest.fixture
def short_fits(monkeypatch):
    """For the estimators, which are tested at their full length elsewhere."""
    monkeypatch.setattr("offpath_bench.evaluation.estimators.fqe.MIN_UPDATES", 60)
    monkeypatch.setattr("offpath_bench.evaluation.estimators.fqe.MOST_A_STEP", 1)
    monkeypatch.setattr("offpath_bench.evaluation.estimators.fqe.PASSES", 1)
    monkeypatch.setattr("offpath_bench.evaluation.behaviour.MAX_UPDATES", 10)


def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other cores idle."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
