"""A key that is absent counts as missing, but a misspelt one is named."""

import numpy as np
import pytest

import fastlogit as fl

ROW = {"gold": 1.0, "days_7": 2.0, "rate": 3.0}


@pytest.fixture(scope="module")
def model():
    X = np.random.default_rng(0).normal(size=(3, 40))
    X[:, :4] = np.nan
    columns = dict(zip(ROW, X, strict=True))
    return fl.LogisticRegression(missing="indicator").fit(columns, np.arange(40) % 2)


def renamed(name, key):
    return {key if each == name else each: value for each, value in ROW.items()}


@pytest.mark.parametrize("key", ["Gold", "gold ", "glod", "gol", "golds", "gild"])
def test_a_near_match_is_named(model, key):
    row, match = renamed("gold", key), f"lacks the field 'gold'.*unknown field '{key}'"
    with pytest.warns(UserWarning, match=match):
        assert model.scorer()(row) == model.scorer()(ROW | {"gold": None})
    for rows in ([row], [row] * 3000, [ROW] * 3000 + [row]):
        with pytest.warns(UserWarning, match=match):
            model.predict_proba(rows)


@pytest.mark.filterwarnings("error")
def test_other_extra_keys_are_ignored(model):
    for name, key in [("gold", "id"), ("gold", 5), ("days_7", "days_1"), ("rate", "date")]:
        expected = model.scorer()(ROW | {name: None})
        assert model.scorer()(renamed(name, key)) == expected
        assert model.predict_proba([renamed(name, key)] * 3000)[0, 1] == pytest.approx(expected)
    assert model.scorer()({"gold": 1, "Gold": 5}) == model.scorer()({"gold": 1})
