"""The sweep's unpenalised fits, and the tests and checks that follow them, beside statsmodels."""

from functools import partial
from itertools import pairwise

import numpy as np
from race import Entry
from sweep_call import PLAIN, Call, changed, column_names, n_numeric

MOST_TERMS = 100
MOST_REFITS = 30
CLUSTERS = 50
AGREEMENT = 1e-3  # the fits behind two answers may differ by a hundredth of a standard error


def matrix(problem):
    """The dense terms, after a column of ones."""
    X = changed(problem, alpha=0.0).matrix()
    return np.c_[np.ones(X.shape[0]), X.toarray() if hasattr(X, "nnz") else X]


def attribute_terms(problem):
    """For each column of X, its columns of `matrix`."""
    counts = [count - 1 for _, count in problem.split()[1]] if problem.is_frame else []
    ends = 1 + np.cumsum([0] + [1] * n_numeric(problem) + counts)
    return [np.arange(*pair) for pair in pairwise(ends)]


def suits(problem):
    """Whether a plain fit is likely to have one finite optimum."""
    terms = problem.matrix().shape[1]
    if problem.classes > 2 or terms > MOST_TERMS or np.bincount(problem.y).min() < 10 * terms:
        return False
    X = matrix(problem)[:20_000]
    X = X - X.mean(axis=0)
    return np.linalg.matrix_rank(X / (X.std(axis=0) + 1e-100), 1e-4) == X.shape[1] - 1


def ours(step, problem):
    import fastlogit

    return partial(step, fastlogit, fastlogit.Logit().fit(problem.X, problem.y), problem)


def theirs(step, problem):
    from statsmodels.discrete.discrete_model import Logit

    return partial(step, Logit, Logit(problem.y, matrix(problem)).fit(**PLAIN), problem)


def robust(cov_type, fl, _, problem):
    groups = np.arange(len(problem.y)) % CLUSTERS if cov_type == "cluster" else None
    model = fl.Logit(cov_type=cov_type).fit(problem.X, problem.y, groups=groups)
    return model.z_


def statsmodels_robust(cov_type, Logit, _, problem):
    options = {"cov_type": "HC0"}
    if cov_type == "cluster":
        groups = np.arange(len(problem.y)) % CLUSTERS
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    z = Logit(problem.y, matrix(problem)).fit(tol=1e-4, **PLAIN, **options).tvalues
    return z * np.sqrt(1 - 1 / CLUSTERS) if cov_type == "cluster" else z


def summary(_, model, problem):
    str(model.summary())
    return model.z_


def statsmodels_summary(_, fit, problem):
    str(fit.summary())
    return fit.tvalues


def contrast(_, model, problem):
    found = model.contrast({model.terms_[0]: 1, model.terms_[-1]: -1})
    return found.estimate, found.std_err


def statsmodels_contrast(_, fit, problem):
    found = fit.t_test(np.r_[1, np.zeros(len(fit.params) - 2), -1])
    return found.effect.item(), found.sd.item()


def wald_test(_, model, problem):
    return model.wald_test(np.eye(len(model.terms_))[1:]).statistic


def statsmodels_wald_test(_, fit, problem):
    return fit.wald_test(np.eye(len(fit.params))[1:], scalar=True).statistic


def marginal_effects(_, model, problem):
    found = model.marginal_effects(problem.X)
    return lambda: (found["effect"] / found["std_err"])[: n_numeric(problem)]


def statsmodels_marginal_effects(_, fit, problem):
    """For a level it takes a derivative, which is less work than our difference."""
    found = fit.get_margeff()
    return lambda: found.tvalues[: n_numeric(problem)]


def vif(_, model, problem):
    return model.vif()["gvif"]


def numpy_vif(problem):
    """Fox and Monette's ratio of determinants, by way of the inverse."""
    covariance = theirs(lambda _, fit, __: fit.cov_params(), problem)()[1:, 1:]
    blocks = [np.ix_(terms - 1, terms - 1) for terms in attribute_terms(problem)]

    def call():
        scale = np.sqrt(np.diag(covariance))
        inverse = np.linalg.inv(correlation := covariance / np.outer(scale, scale))
        return [np.linalg.det(correlation[at] @ inverse[at]) for at in blocks]

    return call


def influence(fl, model, problem):
    return fl.influence(model, problem.X, problem.y)["leverage"]


def statsmodels_influence(_, fit, problem):
    found = fit.get_influence()
    found.cooks_distance, fit.resid_dev, fit.resid_pearson  # noqa: B018 (computed on first use)
    return found.hat_matrix_diag


def predict_interval(_, model, problem):
    return model.predict_interval(problem.X)


def statsmodels_predict_interval(_, fit, problem):
    return fit.get_prediction(matrix(problem)).conf_int()


def drop1(fl, model, problem):
    return fl.drop1(model, problem.X, problem.y)["lr_chi2"]


def statsmodels_drop1(Logit, fit, problem):
    def statistic(terms):
        reduced = Logit(problem.y, np.delete(fit.model.exog, terms, axis=1))
        return 2 * (fit.llf - reduced.fit(tol=1e-3, **PLAIN).llf)

    return [statistic(terms) for terms in attribute_terms(problem)]


def add1(problem):
    import fastlogit

    model = fastlogit.Logit(features=[0]).fit(problem.X, problem.y)
    return lambda: fastlogit.add1(model, problem.X, problem.y)["lr_chi2"]


def statsmodels_add1(Logit, fit, problem):
    first, *others = attribute_terms(problem)

    def likelihood(*terms):
        X = fit.model.exog[:, np.r_[0, first, *terms]]
        return Logit(problem.y, X).fit(tol=1e-3, **PLAIN).llf

    base = likelihood()
    return [2 * (likelihood(terms) - base) for terms in others]


def profile(fl, model, problem):
    name = model.terms_[1]
    limits = fl.profile_conf_int(model, problem.X, problem.y, terms=[name])
    return np.ravel(limits) / model.std_err_[1]


def statsmodels_profile(Logit, fit, problem):
    from scipy.optimize import brentq

    X, start = np.delete(fit.model.exog, 1, axis=1), np.delete(fit.params, 1)

    def excess(z):
        model = Logit(problem.y, X, offset=z * fit.bse[1] * fit.model.exog[:, 1])
        return 2 * (fit.llf - model.fit(start, tol=1e-3, **PLAIN).llf) - 1.959964**2

    z = fit.tvalues[1]
    return [brentq(excess, z + side, z + 4 * side, xtol=1e-4) for side in (-1, 1)]


STEPS = {
    "Logit hc0": (partial(robust, "hc0"), partial(statsmodels_robust, "hc0")),
    "Logit cluster": (partial(robust, "cluster"), partial(statsmodels_robust, "cluster")),
    "summary": (summary, statsmodels_summary),
    "contrast": (contrast, statsmodels_contrast),
    "wald_test": (wald_test, statsmodels_wald_test),
    "marginal_effects": (marginal_effects, statsmodels_marginal_effects),
    "influence": (influence, statsmodels_influence),
    "predict_interval": (predict_interval, statsmodels_predict_interval),
    "profile_conf_int": (profile, statsmodels_profile),
    "drop1": (drop1, statsmodels_drop1),
}


def calls(problem):
    if not suits(problem):
        return

    def call(name, prepare, peer, peer_name="statsmodels"):
        power = 3 if name == "drop1" else 2
        entries = [Entry(peer_name, peer, "statsmodels")]
        return Call(name, prepare, entries, agreement=AGREEMENT, column_power=power)

    columns = len(column_names(problem))
    for name, (step, peer) in STEPS.items():
        if name != "drop1" or columns <= MOST_REFITS:
            yield call(name, partial(ours, step), partial(theirs, peer))
    if columns > 1:
        yield call("add1", add1, partial(theirs, statsmodels_add1))
        yield call("vif", partial(ours, vif), numpy_vif, "NumPy")
