"""`help()` is enough: each public docstring lists its parameters, and has an example that runs."""

import doctest
import inspect
import re

import pytest

import fastlogit as fl


def public_objects():
    """By name. An inherited method comes once, and scikit-learn's routing is left to its manual."""
    found = {}
    for name in fl.__all__:
        each = getattr(fl, name)
        if isinstance(each, type) and issubclass(each, Exception):
            continue
        found[name] = each
        if isinstance(each, type) and not issubclass(each, tuple):
            for member, method in inspect.getmembers(each, callable):
                if not re.fullmatch("_.*|set_.*_request|get_metadata_routing", member):
                    found[method.__qualname__] = method
    return found


OBJECTS = public_objects()
ESTIMATORS = [name for name, each in OBJECTS.items() if hasattr(each, "fit")]


def section(text, title):
    """The names that a numpydoc section lists."""
    body = re.search(rf"^{title}\n-+\n(.*?)(\n\n|\Z)", text, re.M | re.S)
    entries = re.findall(r"^(\S.*?)(?: : .*)?$", body[1] if body else "", re.M)
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("name", OBJECTS)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(OBJECTS[name]), {}, name, None, 0)
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test)
    assert result.attempted and not result.failed


@pytest.mark.parametrize(
    "name", sorted(OBJECTS.keys() - {"ChiSquare", "Contrast", "Evaluation", "Report"})
)
def test_the_parameters_are_listed(name):
    parameters = inspect.signature(OBJECTS[name]).parameters.keys() - {"self"}
    assert section(inspect.getdoc(OBJECTS[name]), "Parameters") == parameters


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_fitted_attributes_are_listed(name):
    further = {"strata": [0] * 20} if name == "ConditionalLogit" else {}
    model = OBJECTS[name]().fit({"gold": [1, 2, 3, 4] * 5}, [0, 1, 0, 1] * 5, **further)
    fitted = {each for each in dir(model) if each.endswith("_") and not each.startswith("_")}
    assert section(inspect.getdoc(model), "Attributes") == fitted
