import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = ROOT / "components" / "offpath"
HARNESS = ROOT / "benchmarks" / "offpath_bench"
# Each imports only those before it.
LIBRARY_LAYERS = (
    "_torchrl _settings functional data modules estimators envs tabular objectives __init__ configs"
)
HARNESS_LAYERS = """support tasks data algorithms training evaluation regimes runs matrix report
selection speed api __init__ cli __main__"""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize(
    ("root", "layers"), [(LIBRARY, LIBRARY_LAYERS), (HARNESS, HARNESS_LAYERS)], ids=["library", "harness"]
)
def test_imports_go_one_way(root, layers):
    ranks = {name: rank for rank, name in enumerate(layers.split())}
    for path in root.rglob("*.py"):
        own = ranks[path.relative_to(root).parts[0].removesuffix(".py")]
        used = {rest[0] for package, *rest in imports(path) if package == root.name}
        assert {name for name in used if ranks.get(name, ranks["__init__"]) > own} == set(), path


def test_the_library_needs_torchrl_alone_and_its_private_names_in_one_module():
    for path in LIBRARY.rglob("*.py"):
        for package, *rest in imports(path):
            allowed = {"offpath", "torch", "tensordict", "torchrl", *sys.stdlib_module_names}
            assert package in allowed or (package, path.name) == ("hydra", "configs.py"), path
            if package in ("torchrl", "tensordict") and path.name != "_torchrl.py":
                assert not any(name.startswith("_") for name in rest), path


def test_the_wheel_holds_the_expert_and_the_matrix_and_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        data = [
            "regimes/experts/bundled/Hopper-v5.npz",
            "report/templates/page.js",
            "selection/page/templates/selection.html",
            "matrices/cpu.toml",
        ]
        assert {"offpath/py.typed", *(f"offpath_bench/{each}" for each in data)} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")

    def command(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-m", "offpath_bench", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(tmp_path / "site") in command("list") and "skipped: 0" in command("plan", "quick")
