"""The sweep's uses of a fitted model. Peers get the same coefficients, so answers must match."""

import os
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import reference
from race import Calls, Entry
from sweep_call import Call, changed, column_names, n_numeric

AGREEMENT = 1e-9
SCORED_ROWS = 50
fitted_on = [None, None]  # the last problem's y and its model, since a fit can take seconds


def fitted(problem):
    from fastlogit import LogisticRegression

    if fitted_on[0] is not problem.y:
        model = LogisticRegression(alpha=problem.alpha or 1.0, l1_ratio=problem.l1_ratio, tol=1e-3)
        fitted_on[:] = problem.y, model.fit(problem.X, problem.y, problem.sample_weight)
    return fitted_on[1]


def scikit_learn_fitted(problem):
    """For float32 input its coefficients are float32 too, as after its own fit."""
    from sklearn.linear_model import LogisticRegression

    ours, model = fitted(problem), LogisticRegression()
    dtype = np.float32 if getattr(problem.X, "dtype", None) == np.float32 else float
    model.coef_, model.intercept_ = ours.coef_.astype(dtype), ours.intercept_.astype(dtype)
    model.classes_, model.n_features_in_ = ours.classes_, ours.coef_.shape[1]
    return model


def first_rows(problem, rows):
    return changed(problem, X=problem.X[:rows], y=problem.y[:rows], alpha=1.0)


def comparable(name, call):
    """scikit-learn takes the logarithm of a rounded probability, so compare the probabilities."""
    return (lambda: partial(np.exp, call())) if name == "predict_log_proba" else call


def method(name, rows, problem):
    part = first_rows(problem, rows)
    call = partial(getattr(fitted(problem), name), part.X, *[part.y] * (name == "score"))
    return comparable(name, call)


def scikit_learn_method(name, rows, problem):
    call, part = getattr(scikit_learn_fitted(problem), name), first_rows(problem, rows)
    return comparable(name, lambda: call(part.matrix(), *[part.y] * (name == "score")))


def evaluate(problem):
    import fastlogit

    call = partial(fastlogit.evaluate, fitted(problem), problem.X, problem.y)
    names = ("log_loss", "brier", "auc")[: 2 + (problem.classes == 2)]
    return lambda: (found := call()) and [getattr(found, name) for name in names]


def scikit_learn_evaluate(problem):
    """Only the log loss, the Brier score and the AUC."""
    from sklearn import metrics

    predict = scikit_learn_method("predict_proba", None, problem)
    scores = [metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score]

    def call():
        chances = predict()[:, 1] if problem.classes == 2 else predict()
        return [score(problem.y, chances) for score in scores[: 2 + (problem.classes == 2)]]

    return call


def projected(X):
    return X @ np.cos(np.arange(X.shape[1]))


def design_matrix(problem):
    model = fitted(problem)
    return lambda: partial(projected, model.design_matrix(problem.X))


def scipy_design_matrix(problem):
    from scipy.sparse import csr_array

    def call(whole):
        matrix = csr_array(whole.matrix(), dtype=float, copy=whole.is_sparse)
        np.asarray_chkfinite(matrix.data)
        return partial(projected, matrix)

    return partial(call, first_rows(problem, None))


def scored_rows(problem):
    part = problem.X[:SCORED_ROWS]
    if not problem.is_frame:
        return list(part)
    return part.to_dicts() if hasattr(part, "to_dicts") else part.to_dict("records")


def score_rows(name, problem):
    return Calls(getattr(fitted(problem).scorer(), name), scored_rows(problem))


def numpy_logits(problem):
    model = fitted(problem)
    coef, intercept = model.coef_.squeeze(), model.intercept_.squeeze()
    return Calls(lambda row: np.dot(coef, row) + intercept, scored_rows(problem))


def python_explain(problem):
    """Each column's part of the logit, by hand. It is not centred, so only the sums match ours."""
    model, names = fitted(problem), column_names(problem)
    coef, intercept = model.coef_[0], model.intercept_[0]
    if not problem.is_frame:
        names = ["intercept", *names]
        return lambda row: dict(zip(names, [intercept, *(coef * row).tolist()], strict=True))
    weights = dict(zip(model.terms_[1:], coef.tolist(), strict=True))
    numeric = [(name, weights[name]) for name in names[: n_numeric(problem)]]
    factors = names[len(numeric) :]

    def explain(row):
        shares = {name: weight * row[name] for name, weight in numeric}
        for name in factors:
            shares[name] = weights[f"{name}[{row[name]}]"]
        shares["intercept"] = intercept
        return shares

    return explain


def explain_rows(problem):
    return Calls(python_explain(problem), scored_rows(problem))


def python_logits(problem):
    explain = python_explain(problem)
    return Calls(lambda row: sum(explain(row).values()), scored_rows(problem))


def save_and_load(problem):
    import fastlogit

    model, folder = fitted(problem), tempfile.TemporaryDirectory()

    def call():
        model.save(path := Path(folder.name) / "model.json")
        return fastlogit.load(path).coef_

    return call


def joblib_save_and_load(problem):
    import joblib

    model, folder = scikit_learn_fitted(problem), tempfile.TemporaryDirectory()
    path, draft = Path(folder.name) / "model.pickle", Path(folder.name) / "draft"

    def call(folder=folder):  # which lasts as long as the call does
        # As safe against a crash as fastlogit's write, though with no checksum.
        with open(draft, "wb") as file:
            joblib.dump(model, file, protocol=pickle.HIGHEST_PROTOCOL)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
        return joblib.load(path).coef_

    return call


def pickled(fit, problem):
    model = fit(problem)
    return lambda: pickle.loads(pickle.dumps(model)).coef_


def function(name, module, problem):
    coef = np.random.default_rng(0).normal(size=problem.X.shape[1]) / problem.X.max()
    call = getattr(__import__(module), name)
    return partial(call, problem.X, problem.y, coef, sample_weight=problem.sample_weight)


def calls(problem):
    single = getattr(problem.X, "dtype", None) == np.float32
    # scikit-learn then computes in float32, which can also turn a near tie.
    call = partial(Call, agreement=1e-3 if single else AGREEMENT)
    binary = problem.classes == 2

    def scikit_learn(prepare):
        return [Entry("scikit-learn", prepare, "scikit-learn")]

    names = "predict", "predict_proba", "predict_log_proba", "decision_function", "score"
    methods = [(name, name, None) for name in names]
    methods += [(f"predict_proba of {rows}", "predict_proba", rows) for rows in (1, 30, 300)]
    for title, name, rows in methods:
        peer = partial(scikit_learn_method, name, rows)
        yield call(title, partial(method, name, rows), scikit_learn(peer))
    # scikit-learn's log loss clips the probabilities.
    yield Call("evaluate", evaluate, scikit_learn(scikit_learn_evaluate), agreement=1e-3)
    yield call("design_matrix", design_matrix, [Entry("SciPy", scipy_design_matrix, "scipy")])
    if binary and not problem.is_frame:
        for name in ("log_likelihood", "log_likelihood_and_gradient"):
            peer = Entry("NumPy", partial(function, name, reference.__name__), "numpy")
            yield call(name, partial(function, name, "fastlogit"), [peer])
    if binary and not problem.is_sparse:
        peer = Entry("Python", explain_rows, "numpy")
        yield call("explain", partial(score_rows, "explain"), [peer])
    if not problem.is_sparse and (binary or not problem.is_frame):
        name, peer = ("Python", python_logits) if problem.is_frame else ("NumPy", numpy_logits)
        yield call("scorer", partial(score_rows, "logit"), [Entry(name, peer, "numpy")])
    joblib = Entry("joblib", joblib_save_and_load, "scikit-learn")
    yield call("save and load", save_and_load, [joblib])
    peer = partial(pickled, scikit_learn_fitted)
    yield call("pickle", partial(pickled, fitted), scikit_learn(peer))
