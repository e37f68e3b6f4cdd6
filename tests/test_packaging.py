import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = ROOT / "components" / "offpath"
LAYERS = {"functional": 0, "data": 1, "modules": 1, "estimators": 1, "envs": 1, "tabular": 1, "objectives": 2}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize(
    "path", sorted(LIBRARY.rglob("*.py")), ids=lambda path: str(path.relative_to(LIBRARY))
)
def test_the_librarys_imports_go_one_way(path):
    layer = LAYERS.get(path.relative_to(LIBRARY).parts[0].removesuffix(".py"), 2)
    for package, *rest in imports(path):
        assert package in {"offpath", "torch", "tensordict", "torchrl", *sys.stdlib_module_names}
        if package == "offpath":
            assert LAYERS.get(rest[0], 0) <= layer
        if package in ("torchrl", "tensordict") and path.name != "_torchrl.py":
            assert not any(name.startswith("_") for name in rest)


def test_the_wheel_holds_the_expert_and_the_matrix_and_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {"offpath/py.typed", "offpath_bench/experts/bundled/Hopper-v5.npz"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")

    def command(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-m", "offpath_bench", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(tmp_path / "site") in command("list") and "skipped: 0" in command("plan", "quick")
