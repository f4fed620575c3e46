"""The public calls that the sweep times on a problem. This file has the plain fits."""

from functools import partial

import accuracy
import numpy as np
import peers
import races_fit
import races_sgd
import sweep_controls
import sweep_formulas
import sweep_inference
import sweep_serving
from race import Entry
from sweep_call import Call


def numpy_descent(problem):
    def fit(tol):
        function, theta, split = peers.smooth_objective(problem)
        (value, gradient), step = function(theta), 1.0
        while np.abs(gradient).max() > tol:
            trial = function(theta - step * gradient)
            if trial[0] <= value - step * gradient @ gradient / 2:
                theta, (value, gradient), step = theta - step * gradient, trial, 1.5 * step
            else:
                step /= 2
        return split(theta)

    return fit


def scipy_entry(method):
    prepare = partial(peers.scipy_fit, method=method)
    return Entry(f"SciPy {method}", prepare, "scipy", peers.decades(-2, -10))


def fit(solver, *rivals):
    ours = partial(peers.fastlogit, solver=solver)
    return Call(f"fit {solver}", ours, rivals, accuracy.gap, peers.find_optimum, column_power=2)


def fits(problem):
    X = problem.matrix()
    terms = (X.shape[1] + 1) * (problem.classes if problem.classes > 2 else 1)
    binary, ridge, dense = problem.classes == 2, not problem.l1_ratio, not hasattr(X, "nnz")
    no_offset = problem.offset is None
    plain, narrow = no_offset and problem.sample_weight is None, terms <= 2000
    newton = [
        ridge and narrow and no_offset and peers.NEWTON_CHOLESKY,
        binary and narrow and peers.GLUM,
        ridge and narrow and dense and peers.NUMPY,
    ]
    lbfgs = [
        ridge and no_offset and peers.LBFGS,
        ridge and plain and dense and peers.INTELEX,
        ridge and scipy_entry("L-BFGS-B"),
    ]
    yield fit(
        "auto",
        *newton,
        *lbfgs,
        no_offset and (peers.NEWTON_CG if ridge else peers.NEWTON_CD if binary else peers.SAGA),
        binary and plain and problem.l1_ratio in (0, 1) and problem.alpha and peers.LIBLINEAR,
        binary and plain and dense and not ridge and peers.ADELIE,
        plain and problem.l1_ratio in (0, 1) and problem.alpha and peers.CYANURE,
    )
    if ridge:
        yield fit("lbfgs", *lbfgs)
        yield fit("cg", scipy_entry("CG"))
        yield fit("gd", Entry("NumPy", numpy_descent, "numpy", peers.decades(-2, -10)))
    if ridge and narrow:
        yield fit("newton", *newton)
        yield fit("bfgs", scipy_entry("BFGS"))
    if ridge and no_offset and problem.alpha:
        epoch = partial(Call, judge=accuracy.gap, optimum=peers.find_optimum, converges=False)
        ours = partial(races_sgd.sgd, **races_sgd.PLAIN)
        yield epoch("sgd plain epoch", ours, [races_sgd.scikit_learn_entry(**races_sgd.CONSTANT)])
        # Not quite the same job: this rule also learns each term's centre and step.
        peer = races_sgd.scikit_learn_entry(max_iter=1, tol=None)
        yield epoch("sgd default epoch", partial(races_sgd.sgd, epochs=1), [peer])
    if not problem.alpha and binary and narrow:
        unweighted = dense and not problem.is_frame and problem.sample_weight is None
        glum, statsmodels, numpy = races_fit.WITH_ERRORS
        rivals = [glum, unweighted and statsmodels, dense and numpy]
        yield Call("Logit", races_fit.inference, rivals, accuracy.gap, peers.find_optimum, None, 2)


def calls(problem, polars):
    """Each public call that suits the problem. A peer must solve the same problem."""
    others = sweep_controls, sweep_inference, sweep_formulas, sweep_serving
    found = [*fits(problem), *(call for module in others for call in module.calls(problem))]
    return [call.for_polars() if polars else call for call in found]
