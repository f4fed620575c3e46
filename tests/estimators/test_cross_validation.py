import numpy as np
import problems
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import fastlogit as fl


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


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": 9}, "more than the 6 rows"),
        ({"cv": [([0, 2], [1])]}, "fold 0 lack a class"),
        ({"cv": [([0, 1], [6])]}, "row numbers from 0 to 5"),
        ({"cv": []}, "no folds"),
        ({"alphas": [0]}, "above 0"),
    ],
)
def test_errors(params, message):
    with pytest.raises(ValueError, match=message):
        fl.LogisticRegressionCV(**params).fit(np.arange(6.0)[:, None], [0, 1] * 3)
