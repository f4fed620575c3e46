"""The SGD rules, on every build and layout."""

import numpy as np
import pytest
import reference
from kernels.designs import draw
from numpy.testing import assert_allclose

from fastlogit._data.design import Design
from fastlogit._kernels import AVAILABLE, load
from fastlogit._kernels.rows import Rows
from fastlogit._solvers.sgd.stream import PRECISION, Rule, Stream, begin

pytestmark = [
    pytest.mark.parametrize("build", AVAILABLE),
    pytest.mark.parametrize("layout", ["C", "F", "sparse", "table"]),
]


def cases(layout):
    for seed in range(40):
        rng, design, _, _, theta, offset = draw(layout, seed)
        X = design.dense(0, design.n_rows).astype(float)
        labels = rng.integers(max(2, len(theta)), size=len(X)).astype("i4")
        weights = rng.integers(1, 4, size=len(X)) / 2 if rng.random() < 0.5 else None
        yield rng, design, X, len(theta), (labels, weights, offset)


def learn(build, rule, stream, design, response):
    learner = load("fastlogit._kernels.sgd", build).Learner(rule, stream)
    whole_weight = design.n_rows if rule.name == "anchored" else 0
    assert learner.run(Rows(design), *response, None, whole_weight) is None
    return learner


def test_the_plain_rule_against_numpy(build, layout):
    rule = Rule("plain", 0, 0, 0.02, True)
    for rng, design, X, n_outputs, (labels, weights, offset) in cases(layout):
        theta = np.zeros((n_outputs, 1 + design.n_terms))
        for at, row in enumerate(np.c_[np.ones(len(X)), X]):
            z = theta @ row + (0 if offset is None else offset[at])
            z = z if n_outputs == 1 else z[None]
            residual = reference.log_likelihood_and_residual(z, labels[at : at + 1])[1]
            theta += 0.02 * (1 if weights is None else weights[at]) * np.outer(residual, row)
        dense = rng.random(design.n_terms) < (1 if layout in "CF" else 0.5)
        stream = begin(rule, n_outputs, dense)
        coef, intercept, _ = learn(
            build, rule, stream, design, (labels, weights, offset)
        ).coefficients()
        assert_allclose(np.c_[intercept, coef], theta, atol=1e-12)


@pytest.mark.parametrize("name", ["ftrl", "anchored"])
def test_no_rule_depends_on_the_build_the_layout_or_a_term_s_lane(build, layout, name):
    rule = Rule(name, 0.1, 1.0, 0, True)
    for rng, design, X, n_outputs, response in cases(layout):
        order = rng.permutation(design.n_terms)
        fields_order = np.r_[0, 1 + order]
        stream = begin(rule, n_outputs, np.ones(design.n_terms, bool))
        stream.fields[PRECISION] = rng.uniform(50, 100, stream.fields.shape[1:])
        shuffled = Stream(stream.fields[..., fields_order].copy(), stream.dense)
        matrix = Design(*X.shape, matrix=X[:, order].copy())
        expected = learn(AVAILABLE[0], rule, shuffled, matrix, response).state()[0]
        fields = learn(build, rule, stream, design, response).state()[0]
        assert_allclose(fields[..., fields_order], expected, rtol=1e-8, atol=1e-8)
