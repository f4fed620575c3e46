"""One adapter a library. Each takes a Problem and returns the call that fits it to a tolerance.

Every library gets the same X. Encoding a frame or changing a layout, where a library needs it, is
part of its time; adding a column of ones is not.
"""

import inspect
from functools import partial

import accuracy
import numpy as np
import reference
from problems import Fit
from race import Entry


def decades(loosest, tightest):
    return tuple(10.0**power for power in range(loosest, tightest - 1, -1))


def fit_options(problem):
    options = {"sample_weight": problem.sample_weight, "offset": problem.offset}
    return {name: value for name, value in options.items() if value is not None}


def answer(model):
    return Fit(model.coef_, model.intercept_, bool(model.converged_))


def fastlogit(problem, **options):
    from fastlogit import LogisticRegression

    options |= {"alpha": problem.alpha, "l1_ratio": problem.l1_ratio}
    extras = fit_options(problem)
    return lambda: answer(LogisticRegression(**options).fit(problem.X, problem.y, **extras))


def find_optimum(problem):
    """The least objective. Polishing fastlogit's answer is quicker than starting from zero."""
    try:
        start = fastlogit(problem)()
    except Exception:  # the race of that fit reports it
        start = None
    return accuracy.find_optimum(problem, start)


def numpy_newton(problem):
    fit = partial(reference.fit, alpha=problem.alpha, **fit_options(problem))
    return lambda tol: fit(problem.matrix(), problem.y, tol=tol)


def smooth_objective(problem):
    """(the function theta -> (value, gradient), the first theta, the function theta -> fit)."""
    X, extras = problem.matrix(), fit_options(problem)
    shape = (problem.classes, X.shape[1] + 1) if problem.classes > 2 else (X.shape[1] + 1,)

    def split(theta):
        return theta.reshape(shape)[..., :-1], theta.reshape(shape)[..., -1]

    def function(theta):
        coef, intercept = split(theta)
        value, slope, shift = reference.log_likelihood_and_gradient(
            X, problem.y, coef, intercept, **extras
        )
        gradient = np.concatenate([problem.alpha * coef - slope, -shift[..., None]], axis=-1)
        return (problem.alpha * (coef**2).sum() / 2 - value) / len(
            problem.y
        ), gradient.ravel() / len(problem.y)

    return function, np.zeros(np.prod(shape)), split


def scipy_fit(problem, method, nonnegative=False):
    from scipy.optimize import Bounds, minimize

    def fit(tol):
        function, theta, split = smooth_objective(problem)
        options = {"gtol": tol, "maxiter": 10_000} | ({"ftol": 0} if method == "L-BFGS-B" else {})
        bounds = None
        if nonnegative:
            split(lowest := np.zeros_like(theta))[1][...] = -np.inf
            bounds = Bounds(lowest)
        found = minimize(function, theta, jac=True, method=method, bounds=bounds, options=options)
        return split(found.x)

    return fit


def like_scikit_learn(estimator, problem, **options):
    if "alpha" in inspect.signature(estimator).parameters:  # from scikit-learn 1.10
        options["alpha"] = problem.alpha
    else:
        options["C"] = 1 / problem.alpha

    def fit(tol):
        model = estimator(l1_ratio=problem.l1_ratio, tol=tol, max_iter=10_000, **options)
        model.fit(problem.matrix(), problem.y, problem.sample_weight)
        return model.coef_, model.intercept_

    return fit


def scikit_learn(problem, solver):
    from sklearn.linear_model import LogisticRegression

    return like_scikit_learn(LogisticRegression, problem, solver=solver)


def intelex(problem):
    from sklearnex.linear_model import LogisticRegression

    return like_scikit_learn(LogisticRegression, problem)


def cyanure(problem):
    from cyanure.estimators import Classifier

    options = {
        "loss": "multiclass-logistic" if problem.classes > 2 else "logistic",
        "penalty": "l1" if problem.l1_ratio else "l2",
        "lambda_1": problem.alpha / len(problem.y),
    }

    def fit(tol):
        model = Classifier(tol=tol, verbose=False, **options)
        model.fit(problem.matrix(), problem.y)
        return model.coef_.T, model.intercept_

    return fit


def glum(problem, standard_errors=False, **options):
    from glum import GeneralizedLinearRegressor

    total = len(problem.y) if problem.sample_weight is None else problem.sample_weight.sum()
    options |= {"family": "binomial", "alpha": problem.alpha / total, "l1_ratio": problem.l1_ratio}
    options["drop_first"] = problem.is_frame and not problem.alpha

    def fit(tol):
        model = GeneralizedLinearRegressor(gradient_tol=tol, robust=False, **options)
        extras = fit_options(problem) | {"store_covariance_matrix": standard_errors}
        model.fit(problem.X, problem.y, **extras)
        return model.coef_, model.intercept_

    return fit


def liblinear(problem):
    from liblinear import liblinearutil
    from scipy.sparse import csr_matrix

    # -R leaves the intercept unpenalised.
    options = f"-q -s {6 if problem.l1_ratio else 0} -c {1 / problem.alpha} -B 1 -R -e"
    liblinearutil.problem(np.array([0, 1]), csr_matrix(np.eye(2)))  # compiles its converter

    def fit(tol):
        X = csr_matrix(problem.matrix(), dtype=float)
        model = liblinearutil.train(problem.y, X, f"{options} {tol}")
        theta = np.ctypeslib.as_array(model.w, (X.shape[1] + 1,)) * (2 * model.label[0] - 1)
        return theta[:-1], theta[-1]

    return fit


def adelie(problem):
    import adelie

    rows = len(problem.y)

    def fit(tol):
        state = adelie.grpnet(
            np.asfortranarray(problem.matrix(), float),
            adelie.glm.binomial(problem.y.astype(float)),
            alpha=problem.l1_ratio,
            lmda_path=np.array([problem.alpha / rows]),
            tol=tol,
            irls_tol=tol,
            early_exit=False,
            progress_bar=False,
        )
        return state.betas[-1].toarray(), state.intercepts[-1]

    return fit


def skglm(problem):
    from skglm import SparseLogisticRegression

    def fit(tol, rows=None):
        alpha = problem.alpha / len(problem.y)
        model = SparseLogisticRegression(alpha, problem.l1_ratio, tol=tol, max_iter=200)
        model.fit(problem.X[:rows], problem.y[:rows])
        return model.coef_, model.intercept_

    fit(0.01, rows=100)  # compiles it
    return fit


def with_ones(problem):
    return np.c_[problem.matrix(), np.ones(len(problem.y))]


def statsmodels(problem):
    from statsmodels.discrete.discrete_model import Logit

    X = with_ones(problem)

    def fit(tol):
        result = Logit(problem.y, X, offset=problem.offset).fit(tol=tol, disp=False)
        return result.params[:-1], result.params[-1], result.bse

    return fit


def fastlr(problem):
    from fastlr import fastlr

    X, y = np.asfortranarray(with_ones(problem)), problem.y.astype(float)

    def fit(tol):
        theta = fastlr(X, y, tol=tol).coefficients
        return theta[:-1], theta[-1]

    return fit


def scikit_learn_entry(solver):
    prepare = partial(scikit_learn, solver=solver)
    return Entry(f"scikit-learn {solver}", prepare, "scikit-learn", decades(-1, -10))


NUMPY = Entry("NumPy", numpy_newton, "numpy", (3e-3, *decades(-4, -8)))
LBFGS, NEWTON_CG, NEWTON_CHOLESKY, NEWTON_CD, SAGA = map(
    scikit_learn_entry, ["lbfgs", "newton-cg", "newton-cholesky", "newton-cd", "saga"]
)
INTELEX = Entry("intelex", intelex, "scikit-learn-intelex", decades(3, -8))
CYANURE = Entry("cyanure", cyanure, "cyanure", decades(0, -10))
GLUM = Entry("glum", glum, "glum", decades(0, -8))
LIBLINEAR = Entry("LIBLINEAR", liblinear, "liblinear-official", decades(-1, -9))
ADELIE = Entry("adelie", adelie, "adelie", decades(-3, -12))
SKGLM = Entry("skglm", skglm, "skglm", decades(-2, -8))
STATSMODELS = Entry("statsmodels", statsmodels, "statsmodels", decades(0, -8))
FASTLR = Entry("fastlr", fastlr, "fastlr", decades(0, -8))
