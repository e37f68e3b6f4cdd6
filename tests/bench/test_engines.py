"""Every route to an update gives the update: eager, traced, compiled and in a CUDA graph."""

from dataclasses import replace

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close

from offpath.functional import gaussian_kl
from offpath_bench.runs.train import train
from offpath_bench.support.errors import Notice, UserError
from offpath_bench.training import engine
from offpath_bench.training.population import Population
from offpath_bench.training.update import Alone, update
from tests.bench.support import (
    AIM,
    CPU,
    DEVICES,
    NEVER,
    STACKABLE,
    batches,
    fitted,
    grid,
    member_of,
    members_of,
    prepared,
    quiet,
    small,
    trained,
    weights_of,
)

CELLS = [(*each, "random") for each in STACKABLE] + [(name, AIM, "online") for name in ("bcq", "trust_pcl")]

pytestmark = pytest.mark.usefixtures("shared_cache")


def cell(algorithm, task, regime="random"):
    period = {"target_period": 3} if algorithm == "dqn" else {}
    return grid(algorithm, task, regime, small(algorithm) | period, updates=12, evaluations=1)


def outcome(members, **settings):
    """The engine's name, and the final weights."""
    return fitted(members, **settings).engine, [weights_of(each.agent.loss) for each in members]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("algorithm", "task", "regime"), CELLS)
def test_replays_equal_eager_updates_so_they_see_fresh_noise_and_new_weights(
    algorithm, task, regime, device, monkeypatch
):
    name, replayed = outcome(members_of(cell(algorithm, task, regime), device=device))
    assert name == ("trace" if device == "cpu" else "cuda_graph")
    monkeypatch.setattr(engine.RecordingEngine, "_record", lambda self, function, inputs: function)
    _, eager = outcome(members_of(cell(algorithm, task, regime), device=device))
    assert_close(replayed, eager, atol=0 if device == "cpu" else 1e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_population_equals_a_traced_one_and_leaves_its_code_in_the_cache(
    device, tmp_path, monkeypatch
):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    monkeypatch.setenv("OFFPATH_CACHE_DIR", str(tmp_path))
    sweep = grid("bc", AIM, "random", small("bc") | {"learning_rate": [0.01, 0.001]}, updates=12)
    name, weights = outcome(members_of(sweep, device=device), compile="on")
    assert name == ("compiled" if device == "cpu" else "compiled_cuda_graph")
    assert_close(weights, outcome(members_of(sweep, device=device), compile="off")[1], atol=1e-5, rtol=1e-4)
    assert any((tmp_path / "compiled").rglob("*.py"))


@pytest.mark.parametrize(("seeds", "expected"), [([0], "trace"), ([0, 1], "compiled")])
def test_auto_compiles_once_the_updates_of_all_members_repay_it(seeds, expected, monkeypatch):
    monkeypatch.setattr("offpath_bench.training.fit.COMPILED_FROM", 24)
    monkeypatch.setattr(engine, "compiled", lambda trace, inputs: trace)
    assert fitted(members_of(cell("bc", AIM), seeds)).engine == expected


@pytest.mark.parametrize(
    ("algorithm", "task"), [each for each in STACKABLE if each[0].endswith(("pcl", "bcq"))]
)
def test_a_loss_of_ours_compiles_whole_and_once(algorithm, task):
    """As a user would compile it. The harness compiles a trace, which the tests above make of every loss."""
    torch.compiler.reset()
    member, counter = member_of(cell(algorithm, task)), CompileCounter()
    loss = member.agent.loss
    if algorithm == "bcq":
        # As on a GPU. TorchRL's loop over the critics, which a CPU takes, is compiled anew in each call.
        loss.deactivate_vmap = False
        loss._make_vmap()
    # It lists its keys in its first call.
    loss(next(batches(member)))
    agent = replace(member.agent, loss=torch.compile(loss, backend=counter, fullgraph=True))
    for _, batch in zip(range(3), batches(member), strict=False):
        update(Alone(agent), batch)
    assert counter.frame_count == 1


@pytest.mark.parametrize(("algorithm", "task"), STACKABLE)
def test_the_update_reads_nothing_back_and_holds_no_cpu_tensor(algorithm, task, monkeypatch):
    """Either is an error on the meta device, where the builders make the choices that they make on a GPU."""
    member, meta = member_of(cell(algorithm, task)), torch.device("meta")
    monkeypatch.setattr(Tensor, "is_set_to", lambda self, other: self is other)
    agents = [member.record.blueprint.build(seed, meta)[0] for seed in range(2)]
    batch = torch.stack([next(batches(member)) for _ in agents]).to(meta)
    terms = update(Population(agents, meta), batch, torch.zeros(2, 1000, device=meta))
    assert all(term.is_meta for term in terms.values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", [name for name, task in STACKABLE if task == AIM])
def test_bfloat16_changes_the_products_a_little_and_leaves_the_weights_in_float32(request, algorithm, device):
    # One case shows that a trace keeps the precision.
    if algorithm != "bc":
        request.getfixturevalue("untraced")
    exact, rough = (
        fitted(members_of(cell(algorithm, AIM), [0, 1], device), 1, precision=name)
        for name in ("float32", "bfloat16")
    )
    losses = [
        sum(term for name, term in each.terms().items() if name.startswith("loss")) for each in (exact, rough)
    ]
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.05
    assert {weight.dtype for weight in rough.members[0].agent.loss.parameters()} == {torch.float32}


def test_a_run_whose_capture_fails_says_so_and_ends_with_the_same_numbers(tmp_path, monkeypatch):
    expected = trained(tmp_path / "traced", cell("bcq", AIM))
    monkeypatch.setattr(
        "offpath.objectives.bcq.gaussian_kl", lambda *each: gaussian_kl(*each) + 0 * each[0].sum().item()
    )
    with pytest.warns(Notice, match="could not be captured"):
        folder = trained(tmp_path / "eager", cell("bcq", AIM))
    result = folder.result()
    assert (result.status, result.engine) == ("ok", "eager")
    assert "could not be captured" in result.reason
    assert (folder.path / "curve.csv").read_text() == (expected.path / "curve.csv").read_text()


def test_a_recording_that_fails_after_its_update_leaves_no_trace_of_it(monkeypatch):
    def failing(function, inputs):
        function(*inputs)
        raise RuntimeError("too late")

    _, expected = outcome(members_of(cell("bcq", AIM), [0, 1]))
    monkeypatch.setattr(engine, "traced", failing)
    with pytest.warns(Notice, match="too late"):
        _, weights = outcome(members_of(cell("bcq", AIM), [0, 1]))
    assert_close(weights, expected, atol=0, rtol=0)


def test_running_out_of_memory_names_the_setting_to_lower(tmp_path, monkeypatch):
    def exhausted(function, inputs):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(engine, "traced", exhausted)
    with pytest.raises(UserError, match="`seeds_together` in the matrix, from 2"):
        train([prepared(cell("bc", AIM), seed) for seed in (0, 1)], tmp_path, CPU, quiet, NEVER)
