"""The sweep's fits with controls, trials and lists, and its cross-validation.

Each control has an equivalent plain problem, which a peer without that control must build as part
of its time. Fits are judged on that problem.
"""

import inspect
from collections import namedtuple
from dataclasses import replace
from functools import partial

import accuracy
import numpy as np
import peers
import races_fit
from problems import Problem
from race import Entry
from sweep_call import Call, changed, n_numeric

ChosenFit = namedtuple("ChosenFit", "coef intercept converged alpha")


def gap_on(plain, problem, fit, optimum):
    return accuracy.gap(plain(problem), fit, optimum)


def optimum_of(plain, problem):
    return peers.find_optimum(plain(problem))


def peer_on(plain, prepare, problem):
    prepare(plain(problem))  # imports and compiles
    return lambda tol: prepare(plain(problem))(tol)


def equivalent(name, ours, plain, rivals):
    rivals = [replace(each, prepare=partial(peer_on, plain, each.prepare)) for each in rivals]
    return Call(name, ours, rivals, partial(gap_on, plain), partial(optimum_of, plain), None, 2)


def deviations(problem, X):
    """Each numeric term's weighted standard deviation, and 1 for levels and constants."""
    weight = np.ones(X.shape[0]) if problem.sample_weight is None else problem.sample_weight
    weight = weight / weight.sum()
    mean = weight @ X
    variance = weight @ X.power(2) - mean**2 if hasattr(X, "nnz") else weight @ (X - mean) ** 2
    scale = np.sqrt(np.where(variance > 1e-24 * mean**2, variance, 1))
    scale[n_numeric(problem) :] = 1
    return scale


def column_factors(problem):
    return np.array([1.0, 0.25, 4.0])[np.arange(problem.X.shape[1]) % 3]


def factor_scales(problem, X):
    """A factor on a ridge is the square of a scale; on a lasso it is the scale itself."""
    counts = [count for _, count in problem.split()[1]] if problem.is_frame else []
    factors = np.repeat(column_factors(problem), [1] * (X.shape[1] - sum(counts)) + counts)
    return factors if problem.l1_ratio else np.sqrt(factors)


def rescaled(scales, problem):
    X = problem.matrix()
    inverse = 1 / scales(problem, X)
    X = X.multiply(inverse).tocsr() if hasattr(X, "nnz") else X * inverse
    return Problem(**{name: getattr(problem, name) for name in Problem.__annotations__} | {"X": X})


def fit_scaled(scales, problem):
    options = {"standardize": True}
    if scales is factor_scales:
        options = {"penalty_factor": column_factors(problem).tolist()}
    fit, scale = peers.fastlogit(problem, **options), scales(problem, problem.matrix())
    return lambda: (found := fit())._replace(coef=found.coef * scale)


def successes_and_trials(problem):
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 6, len(problem.y))
    return rng.binomial(trials, 0.1 + 0.8 * problem.y), trials


def stacked(problem):
    """A weighted row for the successes, and one for the failures."""
    from scipy import sparse

    X, (successes, trials) = problem.matrix(), successes_and_trials(problem)
    X = sparse.vstack([X, X], "csr") if hasattr(X, "nnz") else np.vstack([X, X])
    weight = np.r_[successes, trials - successes].astype(float)
    return Problem(X, np.repeat([1, 0], len(trials)), problem.alpha, problem.l1_ratio, weight)


def fit_trials(problem):
    from fastlogit import LogisticRegression

    model = LogisticRegression(alpha=problem.alpha, l1_ratio=problem.l1_ratio)
    successes, trials = successes_and_trials(problem)
    return lambda: peers.answer(model.fit(problem.X, successes, trials=trials))


def nonnegative_optimum(problem):
    start = peers.fastlogit(problem, bounds=(0, None))()
    return accuracy.find_optimum(problem, start, nonnegative=True)


def nonnegative_gap(problem, fit, optimum):
    return accuracy.gap(problem, fit, optimum) if np.min(fit[0]) >= 0 else np.inf


def glum_nonnegative(problem):
    return peers.glum(problem, lower_bounds=np.zeros(problem.matrix().shape[1]))


def as_lists(problem):
    """The names of each sparse row's columns."""
    names = np.array([f"w{at:07}" for at in range(problem.X.shape[1])], object)
    return [row.tolist() for row in np.split(names[problem.X.indices], problem.X.indptr[1:-1])]


def marked(problem):
    """What the lists say: 1 for each entry, and no column that is empty."""
    X = problem.X[:, np.unique(problem.X.indices)]
    X.data[:] = 1
    return replace(problem, X=X)


def list_frame(problem, library):
    return __import__(library).DataFrame({"words": as_lists(problem)})


def fit_lists(library, problem):
    return peers.fastlogit(changed(problem, X=list_frame(problem, library)))


def peer_lists(prepare, problem):
    from sklearn.preprocessing import MultiLabelBinarizer

    lists, encode = as_lists(problem), MultiLabelBinarizer(sparse_output=True).fit_transform
    prepare(problem)
    return lambda tol: prepare(replace(problem, X=encode(lists).astype(float)))(tol)


def cross_validation(scoring, problem):
    from fastlogit import LogisticRegressionCV

    model = LogisticRegressionCV(alphas=races_fit.ALPHAS, cv=5, scoring=scoring)
    return lambda: ChosenFit(*peers.answer(model.fit(problem.X, problem.y)), model.alpha_)


def scikit_learn_cross_validation(scoring, solver, problem):
    from sklearn.linear_model import LogisticRegressionCV

    names = {"log_loss": "neg_log_loss", "brier": "neg_brier_score", "auc": "roc_auc"}
    name = "roc_auc_ovr" if scoring == "auc" and problem.classes > 2 else names[scoring]
    grid = {"alphas": races_fit.ALPHAS}
    if "alphas" not in inspect.signature(LogisticRegressionCV).parameters:  # before 1.10
        grid = {"Cs": 1 / races_fit.ALPHAS}
    model = LogisticRegressionCV(cv=5, scoring=name, solver=solver, **grid)
    return lambda: model.fit(problem.matrix(), problem.y)


def gap_at_chosen_alpha(problem, fit, _):
    problem = replace(problem, alpha=float(fit.alpha))
    return accuracy.gap(problem, fit, accuracy.find_optimum(problem, fit))


def calls(problem):
    X = problem.matrix()
    terms = (X.shape[1] + 1) * (problem.classes if problem.classes > 2 else 1)
    binary, ridge = problem.classes == 2, not problem.l1_ratio
    plain = problem.offset is None and problem.sample_weight is None
    if not problem.alpha:
        return
    # The peers that most often win the plain fit.
    rivals = [
        ridge and terms <= 2000 and problem.offset is None and peers.NEWTON_CHOLESKY,
        ridge and problem.offset is None and peers.NEWTON_CG,
        binary and terms <= 2000 and not (plain and ridge) and peers.GLUM,
        not ridge and not binary and peers.SAGA,
    ]
    weighted = [entry for entry in rivals if entry]
    rivals = weighted + [peers.LIBLINEAR] * (binary and plain and problem.l1_ratio in (0, 1))
    scalings = {"standardize": deviations}
    if problem.l1_ratio in (0, 1):
        scalings["penalty_factor"] = factor_scales
    for name, scales in scalings.items():
        ours = partial(fit_scaled, scales)
        yield equivalent(f"fit {name}", ours, partial(rescaled, scales), rivals)
    if binary and plain:
        yield equivalent("fit trials", fit_trials, stacked, weighted)
    if ridge:
        scipy = partial(peers.scipy_fit, method="L-BFGS-B", nonnegative=True)
        bounded = [
            Entry("SciPy L-BFGS-B", scipy, "scipy", peers.decades(-2, -10)),
            binary and terms <= 2000 and replace(peers.GLUM, prepare=glum_nonnegative),
        ]
        ours = partial(peers.fastlogit, bounds=(0, None))
        yield Call("fit bounds", ours, bounded, nonnegative_gap, nonnegative_optimum, None, 2)
    if problem.is_sparse and X.nnz <= 3e6:
        encoded = [replace(each, prepare=partial(peer_lists, each.prepare)) for each in rivals]
        for library in ("pandas", "polars"):
            call = equivalent(f"fit lists, {library}", partial(fit_lists, library), marked, [])
            yield replace(call, peers=[each for each in encoded if each.package == "scikit-learn"])
    if ridge and plain and np.bincount(problem.y).min() >= 5 and X.shape[0] * terms <= 2e6:
        for scoring in ("log_loss", "auc", "brier"):
            entries = [
                Entry(
                    f"scikit-learn {solver}",
                    partial(scikit_learn_cross_validation, scoring, solver),
                    "scikit-learn",
                )
                for solver in ("newton-cholesky" if terms <= 200 else "newton-cg", "lbfgs")
            ]
            ours = partial(cross_validation, scoring)
            yield Call(f"cv {scoring}", ours, entries, gap_at_chosen_alpha, column_power=2)
