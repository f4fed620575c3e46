"""The sweep's formulas, absorbed effects and strata. The peers here always get a pandas frame."""

from functools import partial

import numpy as np
import races_groups
from race import Entry
from sweep_call import PLAIN, Call, column_names, n_numeric, with_columns

MOST_COLUMNS = 6
MOST_LEVELS = 20
GROUP_ROWS = 40
SET_ROWS = 5
AGREEMENT = 2e-3  # of z statistics or probabilities, with the peers at their default tolerances


def formulas(problem):
    """One model, as fastlogit and as formulaic spell it: a spline, a square and a cross."""
    numeric = column_names(problem)[: n_numeric(problem)][:MOST_COLUMNS]
    first, *others = numeric
    knots = np.quantile(problem.split()[0][:, 0], [1 / 3, 2 / 3]).tolist()
    names = column_names(problem)[n_numeric(problem) :]
    counts = [count for _, count in problem.split()[1]]
    factors = [name for name, count in zip(names, counts, strict=True) if count <= MOST_LEVELS]
    rest = [*others, *factors, *(f"{name}:{others[0]}" for name in factors[:1] if others)]
    return tuple(
        " + ".join([f"y ~ {spline}", *rest])
        for spline in (
            f"ns({first}, knots={knots})",
            f"cr({first}, knots={knots}, constraints='center')",
        )
    )


def fit_formula(problem):
    import formulaic  # noqa: F401 (as for the peers, importing is not timed)

    from fastlogit import Logit

    frame, model = with_columns(problem.X, y=problem.y), Logit(formula=formulas(problem)[0])
    return lambda: model.fit(frame) and (lambda: model.predict_proba(frame)[:, 1])


def glum_formula(problem):
    from glum import GeneralizedLinearRegressor

    frame, options = problem.X.assign(y=problem.y), {"alpha": 0, "drop_first": True}
    model = GeneralizedLinearRegressor(
        family="binomial", formula=formulas(problem)[1], gradient_tol=1e-6, **options
    )
    return lambda: model.fit(frame) and partial(model.predict, frame)


def statsmodels_formula(problem):
    from statsmodels.formula.api import logit

    frame, formula = problem.X.assign(y=problem.y), formulas(problem)[1]
    return lambda: logit(formula, frame).fit(tol=1e-4, **PLAIN).predict


def predict_formula(problem):
    from fastlogit import Logit

    model = Logit(formula=formulas(problem)[0]).fit(problem.X, problem.y)
    return lambda: model.predict_proba(problem.X)[:, 1]


def statsmodels_predict_formula(problem):
    from statsmodels.formula.api import logit

    fit = logit(formulas(problem)[1], problem.X.assign(y=problem.y)).fit(**PLAIN)
    return partial(fit.predict, problem.X)


def grouped(problem, n_effects):
    """A frame with columns of groups, and the formula that absorbs them."""
    rng, rows = np.random.default_rng(0), len(problem.y)
    groups = {"unit": rng.integers(rows // GROUP_ROWS, size=rows), "day": np.arange(rows) % 12}
    numeric = column_names(problem)[: n_numeric(problem)][:MOST_COLUMNS]
    formula = f"y ~ {' + '.join(numeric)} | {' + '.join(list(groups)[:n_effects])}"
    return with_columns(problem.X, y=problem.y, **groups), formula


def absorb(n_effects, problem):
    import formulaic  # noqa: F401

    from fastlogit import Logit

    frame, formula = grouped(problem, n_effects)
    return lambda: Logit(formula=formula).fit(frame).z_


def fereg_absorb(n_effects, problem):
    from fereg import feglm, ssc

    frame, formula = grouped(problem, n_effects)
    options = {"family": "logit", "vcov": "iid", "ssc": ssc(k_adj=False, G_adj=False)}
    return lambda: feglm(formula, data=frame, **options).tstat()


def choice_sets(problem):
    """The first numeric columns in sets of rows, from each of which one row is chosen."""
    X = problem.split()[0] if problem.is_frame else problem.X
    X = X[: len(X) // SET_ROWS * SET_ROWS, :MOST_COLUMNS]
    X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-100)  # xlogit needs this
    appeal = problem.y[: len(X)] + np.random.default_rng(0).gumbel(size=len(X))
    chosen = appeal.reshape(-1, SET_ROWS).argmax(axis=1)[:, None] == np.arange(SET_ROWS)
    return X, chosen.ravel().astype(int), np.arange(len(X)) // SET_ROWS


def conditional(problem):
    from fastlogit import ConditionalLogit

    X, y, strata = choice_sets(problem)
    return lambda: ConditionalLogit().fit(X, y, strata=strata).log_likelihood_


def xlogit_conditional(problem):
    return races_groups.xlogit_conditional(choice_sets(problem), "loglikelihood")


def calls(problem):
    if problem.is_sparse or problem.classes > 2 or np.bincount(problem.y).min() < 100:
        return
    numeric = problem.split()[0] if problem.is_frame else problem.X
    sample = numeric[:20_000, :MOST_COLUMNS]
    if not sample.size or np.linalg.matrix_rank(sample - sample[0]) < sample.shape[1]:
        return
    call = partial(Call, agreement=AGREEMENT, peers_read_polars=False)
    yield call("ConditionalLogit", conditional, [Entry("xlogit", xlogit_conditional, "xlogit")])
    if not problem.is_frame:
        return
    for n_effects in (1, 2):
        peer = Entry("fereg", partial(fereg_absorb, n_effects), "fereg")
        yield call(f"absorb {n_effects}", partial(absorb, n_effects), [peer])
    if len(np.unique(np.quantile(numeric[:, 0], np.linspace(0, 1, 7)))) == 7:
        fits = [
            Entry("statsmodels", statsmodels_formula, "statsmodels"),
            Entry("glum", glum_formula, "glum"),
        ]
        yield call("formula fit", fit_formula, fits)
        peer = Entry("statsmodels", statsmodels_predict_formula, "statsmodels")
        yield call("formula predict_proba", predict_formula, [peer])
