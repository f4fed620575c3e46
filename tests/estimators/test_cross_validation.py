import numpy as np
import problems
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import fastlogit as fl
from fastlogit._sources.folds import _deal


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("splitter", [GroupKFold(3), TimeSeriesSplit(3)])
def test_scores_and_paths_equal_separate_fits(classes, splitter):
    data, alphas = problems.dense(400, 30, classes=classes), [100, 10, 0.1]
    X, y, weights = data.X, data.y, np.random.default_rng(1).random(400)
    groups = np.arange(400) % 7 if isinstance(splitter, GroupKFold) else None
    model = fl.LogisticRegressionCV(alphas=alphas[::-1], cv=splitter)
    model.fit(X, y, weights, groups=groups)
    for at, alpha in enumerate(alphas):
        for fold, (train, test) in enumerate(splitter.split(X, y, groups)):
            fit = reference.fit(X[train], y[train], alpha=alpha, sample_weight=weights[train])
            loss = -reference.log_likelihood(X[test], y[test], *fit, sample_weight=weights[test])
            assert_allclose(model.scores_[0, at, fold], loss / weights[test].sum(), rtol=1e-3)
        coef, _ = reference.fit(X, y, alpha=alpha, sample_weight=weights)
        assert_allclose(model.coefs_path_[0, at], np.atleast_2d(coef), atol=1e-3)
    best = model.scores_[0].mean(axis=1).argmin()
    assert model.alpha_ == alphas[best]
    assert_array_equal(model.coef_, model.coefs_path_[0, best])


@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_the_grid_brackets_the_best_penalty_in_any_unit(scale):
    rng = np.random.default_rng(0)
    X = problems.gaussian(rng, 400, 60, 0.3)
    y = problems.labels(rng, problems.true_logits(rng, X, true_columns=3))
    model = fl.LogisticRegressionCV(l1_ratios=[0, 1]).fit(X * scale, y)
    assert model.l1_ratio_ == 1
    assert not model.coefs_path_[1, 0].any() and model.coefs_path_[1, 1].any()
    for scores in model.scores_.mean(axis=2):
        assert 0 < scores.argmin() < len(scores) - 1


def test_folds_are_seeded_and_keep_a_lone_class_in_training():
    data = problems.small()
    data.y[0] = 2
    scores = [
        fl.LogisticRegressionCV(alphas=3, random_state=seed).fit(data.X, data.y).scores_
        for seed in (0, 0, 1)
    ]
    assert (scores[0] == scores[1]).all() and (scores[0] != scores[2]).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scoring", ["auc", "brier"])
def test_scores_under_controls_equal_scikit_learns_of_separate_fits(classes, scoring):
    data = problems.dense(300, 4, classes=classes)
    X, y, weights = data.X.round() * [1, 10, 1, 0.1], data.y, np.random.default_rng(1).random(300)
    shared = {"standardize": True, "penalty_factor": {0: 0}, "bounds": {1: (0, None)}, "tol": 1e-12}
    model = fl.LogisticRegressionCV(alphas=[300, 3], cv=KFold(3), scoring=scoring, **shared)
    model.fit(X, y, weights)
    for at, alpha in enumerate([300, 3]):
        for fold, (train, test) in enumerate(KFold(3).split(X)):
            fit = fl.LogisticRegression(alpha=alpha, **shared).fit(
                X[train], y[train], weights[train]
            )
            found = fit.predict_proba(X[test])[:, 1 if classes == 2 else slice(None)]
            if scoring == "auc":
                expected = roc_auc_score(
                    y[test], found, sample_weight=weights[test], multi_class="ovr"
                )
            elif classes == 2:
                expected = brier_score_loss(y[test], found, sample_weight=weights[test])
            else:
                squares = ((found - np.eye(3)[y[test]]) ** 2).sum(axis=1)
                expected = np.average(squares, weights=weights[test])
            assert_allclose(model.scores_[0, at, fold], expected, rtol=1e-5)
    means = model.scores_[0].mean(axis=1)
    assert model.alpha_ == [300, 3][means.argmax() if scoring == "auc" else means.argmin()]


@pytest.mark.parametrize("seed", range(12))
def test_a_small_lasso_path_is_within_its_gap(seed):
    """Such a path has a kernel of its own, so `LogisticRegression` is a separate answer."""
    rng = np.random.default_rng(seed)
    X = problems.gaussian(rng, 101, [5, 150][seed % 2], 0.6) + 3
    trials, weights = rng.integers(1, [2, 2, 6][seed % 3], 101), rng.random(101) * (X[:, 4] > 2)
    y, offset = (
        rng.binomial(trials, fl.sigmoid(X[:, 0] - X[:, 1])),
        rng.normal(size=101) * (seed > 5),
    )
    factors, ratio = rng.choice([0.5, 1, 3], X.shape[1]), [1, 0.5, 0][seed // 4]
    bounds = {0: (None, 0.4), 1: (0, None), 2: (0.1, 0.1), 3: (None, 0)} if seed > 2 else None
    shared = {"penalty_factor": factors, "bounds": bounds, "fit_intercept": seed % 5 > 0}
    data = {"X": X, "y": y, "sample_weight": weights, "offset": offset, "trials": trials}
    model = fl.LogisticRegressionCV(
        alphas=30, l1_ratios=ratio, tol=1e-5, standardize=False, **shared
    )
    model.fit(**data)

    def objective(alpha, coef, intercept):
        logits = X @ coef[0] + intercept + offset
        penalty = factors @ (ratio * np.abs(coef[0]) + (1 - ratio) * coef[0] ** 2 / 2)
        return weights @ (trials * np.logaddexp(0, logits) - y * logits) + alpha * penalty

    assert model.converged_ and model.gap_ <= 1e-5
    for alpha, *fit in zip(
        model.alphas_[0], model.coefs_path_[0], model.intercepts_path_[0], strict=True
    ):
        best = fl.LogisticRegression(alpha=alpha, l1_ratio=ratio, tol=1e-11, **shared).fit(**data)
        ratio_to_best = objective(alpha, *fit) / objective(alpha, best.coef_, best.intercept_)
        assert -1e-10 <= ratio_to_best - 1 <= model.gap_


def test_the_rule_of_one_standard_error():
    data = problems.dense(300, 20)
    best, model = (
        fl.LogisticRegressionCV(l1_ratios=1, rule=rule).fit(data.X, data.y)
        for rule in ("min", "1se")
    )
    means, (alphas,) = model.scores_[0].mean(axis=1), model.alphas_
    limit = means.min() + model.scores_[0, means.argmin()].std(ddof=1) / np.sqrt(5)
    assert model.alpha_ == alphas[means <= limit].max() > best.alpha_
    assert_array_equal(model.coef_, model.coefs_path_[0, alphas == model.alpha_][0])


@pytest.mark.parametrize("seed", range(5))
def test_one_wild_row_does_not_decide(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(90, 2))
    y = 3 * X[:, 1] + rng.logistic(size=90) > 0
    X[0, 0] = 9999
    assert fl.LogisticRegressionCV(standardize=False).fit(X, y).coef_[0, 1] > 1


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_reaches_the_difference_of_two_times(l1_ratio):
    at = np.arange(600)
    length = at * 7 % 5 - 2.0
    X, y = np.c_[1e4 * at, 1e4 * at + length], length + 0.8 * (at * 3 % 7 - 3) > 0
    assert fl.LogisticRegressionCV(l1_ratios=l1_ratio).fit(X, y).coef_[0, 1] > 0.5


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_noise_in_large_units_does_not_end_the_search(l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 160))
    y = 4 * X[:, 0] + rng.logistic(size=150) > 0
    X *= np.r_[1, np.full(12, 1e4), np.full(147, 1e-4)]
    assert fl.LogisticRegressionCV(l1_ratios=l1_ratio, standardize=False).fit(X, y).coef_[0, 0] > 1


def test_counts_are_split_as_their_rows_would_be():
    X, successes = {"k": list("abcdef")}, np.array([100, 200, 400, 600, 800, 900])
    model = fl.LogisticRegressionCV(class_weight={0: 1, 1: 2}).fit(X, successes, trials=1000)
    assert_allclose(model.predict_proba(X)[:, 1], 2 * successes / (1000 + successes), atol=0.02)
    weights, y = np.r_[1000 - successes, successes], np.repeat([0, 1], 6)
    rows = fl.LogisticRegressionCV(class_weight={0: 1, 1: 2}).fit({"k": X["k"] * 2}, y, weights)
    assert_allclose(rows.scores_, model.scores_, rtol=1e-4)
    # Splitting each count evenly would hold out the training rows again, and so trust pure noise.
    noise = np.random.default_rng(0).binomial(20, 0.5, 200)
    model = fl.LogisticRegressionCV(categorical=["k"]).fit({"k": np.arange(200)}, noise, trials=20)
    assert model.alpha_ > 10


@pytest.mark.parametrize("size", [1, 7, 10**10])
def test_each_observation_is_held_out_once(size):
    counts, classes = np.array([1, 0, 1, 1, 1, 1, 1]) * size, np.array([0, 0, 0, 0, 1, 1, 1])
    held = np.array(list(_deal(counts, classes, 3, 0)))
    assert_array_equal(held.sum(axis=0), counts)
    assert_allclose(held[:, classes == 1].sum(axis=1), size, rtol=1e-3)


def test_a_class_that_a_fold_lacks_stays_in_training():
    data = problems.small()
    data.y[:2] = 2
    assert fl.LogisticRegressionCV(cv=KFold(5)).fit(data.X, data.y).converged_


def test_the_scores_choose_whether_to_standardise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 100))
    y = 2 * X[:, 0] + rng.logistic(size=300) > 0
    fit = lambda X, **params: fl.LogisticRegressionCV(**params).fit(X, y)  # noqa: E731
    drowned, singled_out = (X * np.r_[unit, np.ones(99)] for unit in (1e-3, 1e3))
    model = fit(drowned)
    assert model.standardize_ and not fit(singled_out).standardize_ and not fit(X).standardize_
    assert not fit(drowned, alphas=[10, 1]).standardize_
    again = fl.LogisticRegression(alpha=model.alpha_, standardize=True).fit(drowned, y)
    assert_allclose(model.predict_proba(drowned), again.predict_proba(drowned), atol=1e-3)
    assert fl.SGDLogisticRegression.from_model(model).standardize is True


def test_a_lasso_adds_few_terms_a_step_and_stops_past_its_best():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 300))
    y = X[:, :5].sum(axis=1) + rng.logistic(size=200) > 0
    model = fl.LogisticRegressionCV(l1_ratios=1, penalty_factor={299: 0}).fit(X, y)
    sizes = np.count_nonzero(model.coefs_path_[0, :, 0], axis=1)
    assert sizes[0] == 1 and np.diff(sizes).max() <= 15
    assert 3 <= model.alpha_ / model.alphas_[0, -1] < 6
    assert "held-out log_loss" in str(model.summary())


def test_many_folds_and_terms_that_separate_a_fold():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=42), np.arange(42) < 3]
    y = np.r_[1, 1, 0, X[3:, 0] + rng.logistic(size=39) > 0]
    assert fl.LogisticRegressionCV(cv=21, penalty_factor=[1, 0]).fit(X, y).converged_


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": 9}, "more than the 6 rows"),
        ({"cv": [([0, 2], [1])]}, "fold 0 lack a class"),
        ({"cv": [([0, 1], [6])]}, "row numbers from 0 to 5"),
        ({"cv": []}, "no folds"),
        ({"alphas": [0]}, "above 0"),
        ({"scoring": "accuracy"}, "scoring must be one of 'log_loss', 'auc', 'brier'"),
        ({"rule": "2se"}, "rule must be one of"),
        ({"standardize": "yes"}, "standardize must be 'auto', True or False"),
        ({"rule": "1se", "cv": [([0, 1], [2])]}, "two or more folds"),
        ({"scoring": "auc", "cv": 6}, "two classes among the held-out rows"),
    ],
)
def test_errors(params, message):
    with pytest.raises(ValueError, match=message):
        fl.LogisticRegressionCV(**params).fit(np.arange(6.0)[:, None], [0, 1] * 3)
