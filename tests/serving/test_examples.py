"""Runs the examples in the docstrings of the scorer, the catalog and the plots."""

import doctest

import pytest
from matplotlib import pyplot

from fastlogit import plot
from fastlogit._serving.ranking import Catalog
from fastlogit._serving.scorer import Scorer


@pytest.mark.parametrize(
    "owner", [Scorer, Catalog, *(getattr(plot, name) for name in plot.__all__)]
)
def test_example(owner):
    pyplot.switch_backend("Agg")
    example = doctest.DocTestParser().get_doctest(owner.__doc__, {}, owner.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    pyplot.close("all")
    assert attempted and not failed
