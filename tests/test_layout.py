"""The package is laid out as docs/package.md says."""

import ast
import graphlib
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import tinygrad_lc as tg

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "tinygrad_lc"
ROWS = re.findall(r"^\| (\d+) \| `(\w+)", (ROOT / "docs/package.md").read_text("utf-8"), re.M)
LAYERS = {part: int(layer) for layer, part in ROWS}
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def part_of(module):
    return module.partition(".")[0]


def imports_of(module):
    """The package's modules that one imports, at any depth of its code."""
    names = []
    for node in ast.walk(FILES[module]):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    ours = [name.partition(".")[2] for name in names if part_of(name) == "tinygrad_lc"]
    return {name if name in FILES else name.rpartition(".")[0] or name for name in ours}


def test_every_part_is_on_the_map():
    assert set(map(part_of, FILES)) == set(LAYERS)


@pytest.mark.parametrize(
    "folder",
    ["engine", "arrays", "safety", "transforms", "compiler", "compiler/native", "check", "stepper"],
)
def test_a_folders_own_map_names_just_its_files(folder):
    opening = ast.get_docstring(FILES[f"{folder}/__init__".replace("/", ".")])
    files = {path.name for path in (PACKAGE / folder).glob("[a-z]*.py")}
    assert set(re.findall(r"(?<![\w/])\w+\.py\b", opening)) == files


def test_imports_point_towards_the_engine():
    wrong = [
        (module, imported)
        for module in FILES
        for imported in imports_of(module)
        if part_of(imported) != part_of(module)
        and not LAYERS.get(part_of(imported), float("inf")) < LAYERS[part_of(module)]
    ]
    assert wrong == []


def test_no_files_import_each_other_in_a_circle():
    order = graphlib.TopologicalSorter({module: imports_of(module) for module in FILES})
    assert set(order.static_order()) >= set(FILES)


def test_only_the_engine_reads_a_tensors_private_attributes():
    private = {name for name in tg.Tensor.__slots__ if re.match("_[a-z]", name)}
    assert {"_value", "_node"} < private
    found = [
        (module, node.attr)
        for module, tree in FILES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in private and part_of(module) != "engine"
    ]
    assert found == []


def test_the_engine_runs_with_no_other_file():
    code = f"""
import sys, types
import numpy as np
sys.modules["tinygrad_lc"] = package = types.ModuleType("tinygrad_lc")
package.__path__ = [{str(PACKAGE)!r}]
from tinygrad_lc.engine.ops import gather, matmul, mean, relu, subtract, sum
from tinygrad_lc.engine.tensor import Tensor

W = Tensor(np.zeros((2, 2)), requires_grad=True)
scores = matmul(np.array([[1.0, 2.0], [3.0, -1.0]]), W)
gaps = subtract(scores, gather(scores, np.array([0, 1]), keepdims=True))
mean(sum(relu(subtract(gaps, -1)), axis=1)).backward()
assert all("engine" in name for name in sys.modules if name.startswith("tinygrad_lc."))
print(W.grad.tolist())
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stderr, run.stdout) == ("", "[[1.0, -1.0], [-1.5, 1.5]]\n")


@pytest.mark.parametrize("name", ["matmul", "gather", "subtract", "relu", "sum", "mean"])
def test_the_six_ops_are_the_engines_own(name):
    assert getattr(tg.ops, name).__module__ == "tinygrad_lc.engine.ops"


def test_tg_ops_lists_ops_alone():
    listed = [getattr(tg.ops, name) for name in dir(tg.ops)]
    assert tg.ops.relu in listed
    assert [item for item in listed if isinstance(item, types.ModuleType)] == []
