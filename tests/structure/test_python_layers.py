"""The Python package's imports run one way."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "python"

# Each may import itself and those before it.
LAYERS = [
    "version",
    "catalog",
    "arrays",
    "compiler",
    "weights",
    "dispatch",
    "cpu",
    "gpu",
    "ops",
    "tuning",
    "checkpoints",
    "released_paths",
    "__init__",
    "torch_ops",
    "packed",
    "torch",
    "vllm",
    "cli",
    "__main__",
]

MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports_of(module):
    """The package's modules that it imports, inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {member if member in MODULES else node.module for member in members}
    return names & MODULES.keys()


def rank(module):
    return LAYERS.index([*module.split("."), "__init__"][1])


def test_no_module_imports_a_later_layer():
    upward = [(m, name) for m in MODULES for name in imports_of(m) if rank(name) > rank(m)]
    assert upward == []


def test_no_imports_form_a_circle():
    graph = {module: imports_of(module) for module in MODULES}
    assert any(graph.values())
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))
