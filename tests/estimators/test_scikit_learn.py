import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import problems
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import fastlogit as fl

EXPECTED_FAILURES = {"check_supervised_y_2d": "A column-vector y just works, without a warning."}
ESTIMATORS = [fl.LogisticRegression, fl.LogisticRegressionCV, fl.SGDLogisticRegression, fl.Logit]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [fl.LogisticRegression(), fl.LogisticRegressionCV(alphas=3)])
def test_check_estimator(estimator):
    check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES)


@pytest.mark.filterwarnings("ignore")  # scikit-learn renames its parameters between versions
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_same_optimum(classes, l1_ratio):
    data = problems.dense(300, 7, 0.3, classes=classes)
    theirs = linear_model.LogisticRegression(
        C=1 / 5, l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=10**5, random_state=0
    )
    if theirs.get_params().get("penalty") == "l2":
        theirs.set_params(penalty="elasticnet")
    ours = fl.LogisticRegression(alpha=5, l1_ratio=l1_ratio).fit(data.X, data.y)
    expected = theirs.fit(data.X, data.y).predict_proba(data.X)
    assert_allclose(ours.predict_proba(data.X), expected, atol=2e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_meta_estimators_clone_and_pickle(estimator):
    data = problems.small()
    pipeline = make_pipeline(StandardScaler(), estimator())
    grid = {f"{estimator.__name__.lower()}__fit_intercept": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", error_score="raise").fit(
        data.X, data.y
    )
    assert search.best_score_ > 0.8
    assert CalibratedClassifierCV(estimator(), cv=2).fit(data.X, data.y).score(data.X, data.y) > 0.7
    model = estimator().fit(data.X, data.y)
    pickled = pickle.dumps(model)
    assert not any(name in pickled for name in (b"_avx", b"_baseline", b"_neon"))
    assert_array_equal(pickle.loads(pickled).predict_proba(data.X), model.predict_proba(data.X))
    with pytest.raises(NotFittedError) as caught:
        clone(model).predict(data.X)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), fl.NotFittedError)


def test_metadata_routing():
    data, rng = problems.small(), np.random.default_rng(0)
    weights, groups = rng.random(500), np.arange(500) % 5
    with sklearn.config_context(enable_metadata_routing=True):
        model = fl.LogisticRegression().set_fit_request(sample_weight="w")
        model.set_score_request(sample_weight=False)
        search = GridSearchCV(model, {"alpha": [1.0]}, cv=GroupKFold(2))
        search.fit(data.X, data.y, w=weights, groups=groups)
        with pytest.raises(ValueError, match="not explicitly"):
            cross_val_score(
                fl.LogisticRegression(), data.X, data.y, params={"sample_weight": weights}
            )
    expected = fl.LogisticRegression().fit(data.X, data.y, weights)
    assert_array_equal(search.best_estimator_.coef_, expected.coef_)


def test_importing_and_fitting_load_numpy_alone():
    script = """
import sys, numpy.random
before = set(sys.modules)
import fastlogit as fl
for name in ("LogisticRegression", "LogisticRegressionCV", "SGDLogisticRegression", "Logit"):
    getattr(fl, name)().fit([[0.0], [1], [1]] * 10, [0, 1] * 15).scorer()([1.0])
added = {name.split(".")[0] for name in set(sys.modules) - before}
print(*sorted(name for name in added - sys.stdlib_module_names if "cython" not in name))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"fastlogit"]


def test_an_unchanged_request_stays_as_it_was():
    from sklearn.utils.metadata_routing import UNCHANGED

    model = fl.LogisticRegression().set_fit_request(sample_weight=True)
    model.set_fit_request(sample_weight=UNCHANGED, offset=False)
    requests = model.get_metadata_routing().fit.requests
    assert requests["sample_weight"] is True and requests["offset"] is False


@pytest.mark.parametrize("options", [{}, {"missing": "indicator"}])
def test_only_text_labels_are_feature_names(options, tmp_path):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(50, 3))), rng.random(50) < 0.5
    model = fl.LogisticRegression(**options).fit(X, y)
    model.save(tmp_path / "model.json")
    for each in (model, fl.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert not hasattr(each, "feature_names_in_")
        np.testing.assert_allclose(each.predict_proba(X[[2, 0, 1]]), model.predict_proba(X))
    assert model.fit(X.rename(columns=str), y).feature_names_in_.tolist() == ["0", "1", "2"]


def test_a_legacy_random_state_deals_the_folds():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.random(60) < 0.5
    first, again, other = (
        fl.LogisticRegressionCV(random_state=np.random.RandomState(seed)).fit(X, y).scores_
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
