"""Imports point down the layers of docs/architecture.md, and never go round in a circle.

The source is read as text, so imports inside functions, those for type checkers and those of Cython
files all count.
"""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastlogit as fl

SOURCE = Path(__file__).parents[1] / "src" / "fastlogit"
# From the top down. The modules and packages of one line may import each other.
LAYERS = [
    "__init__",
    "plot _checks _functions _logit_functions _load _config",
    "_estimators",
    "_fitting",
    "_inference",
    "_solvers",
    "_objective",
    "_serving",
    "_sources",
    "_data",
    "_kernels",
    "_parameters _warnings",
    "_public _typing _version",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}

FROM = re.compile(r"^\s*from (\.[\w.]*|fastlogit[\w.]*) c?import (\([^)]*\)|.*)", re.M)
PLAIN = re.compile(r"^\s*c?import (fastlogit[\w.]*)", re.M)


def module_of(path):
    """A Cython file belongs to its folder's module, if the folder has a .pyx of its own name."""
    folder = path.parent
    is_folders = path.stem == "__init__" or (folder / f"{folder.name}.pyx").exists()
    parts = (folder if is_folders else path.with_suffix("")).relative_to(SOURCE).parts
    return ".".join(parts) or "__init__"


def imports_in(text, modules):
    """The modules of the package that some source names."""
    named = [(module, "") for module in PLAIN.findall(text)]
    for module, names in FROM.findall(text):
        assert not module.startswith("."), "Imports are absolute."
        named += [(module, name) for name in re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names))]
    found = set()
    for module, name in named:
        inner = f"{module}.{name}".removeprefix("fastlogit.")
        found.add(inner if inner in modules else module.partition(".")[2] or "__init__")
    return found


@pytest.fixture(scope="module")
def graph():
    paths = [path for end in ("py", "pyx", "pxd", "pxi") for path in SOURCE.rglob(f"*.{end}")]
    found = {module_of(path): set() for path in paths}
    for path in paths:
        module = module_of(path)
        found[module] |= imports_in(path.read_text("utf-8"), found) - {module}
    return found


def test_every_form_of_import_is_seen():
    text = """
import fastlogit.a
from fastlogit import b, Logit
def later():
    from fastlogit.c import (
        d as e,  # f
        g,
    )
from fastlogit.h cimport Row
>>> import fastlogit.in_an_example
"""
    expected = {"a", "b", "__init__", "c.d", "c", "h"}
    assert imports_in(text, {"b", "c.d", "c.e", "c.f"}) == expected


def test_no_import_goes_up(graph):
    depth = {module: DEPTH[module.partition(".")[0]] for module in graph}
    upward = [
        (module, other)
        for module in graph
        for other in graph[module]
        if depth[other] < depth[module]
    ]
    assert not upward


def test_no_import_goes_round(graph):
    TopologicalSorter(graph).prepare()  # raises CycleError


def test_a_plain_fit_loads_neither_inference_nor_dask_nor_saving():
    script = """
import sys, fastlogit as fl
fl.LogisticRegression().fit([[0.0], [1], [2]], [0, 1, 0]).predict([[1.0]])
print(*(name for name in sys.modules if name.startswith("fastlogit.")))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not re.findall("_inference|dask|partitions|batch|export|model_file|sgd", loaded)


def test_serving_a_saved_model_loads_nothing_that_only_a_fit_needs(tmp_path):
    fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1]).save(path := tmp_path / "model")
    script = "import sys, fastlogit; fastlogit.load(sys.argv[1]).scorer()([1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert "fastlogit._serving.scorer" in loaded
    fit_only = "_solvers", "_objective", "_sources.training", "_data.survey", "_data.formulas"
    assert not {f"fastlogit.{name}" for name in fit_only} & set(loaded)
