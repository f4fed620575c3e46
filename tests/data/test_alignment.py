import numpy as np
import pandas as pd
import pytest

import fastlogit as fl

X = pd.DataFrame({"g": np.repeat([0.0, 1.0], 40)})
Y = pd.Series(np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int))
MODEL = fl.Logit().fit(X, Y)


@pytest.mark.parametrize(
    "call",
    [
        fl.LogisticRegression().fit,
        fl.LogisticRegressionCV().fit,
        fl.SGDLogisticRegression().fit,
        fl.SGDLogisticRegression().partial_fit,
        fl.Logit(features=["g"]).fit,
        MODEL.score,
        lambda X, y: fl.Logit().fit(X, y, trials=1),
        lambda X, y: fl.Logit().fit(X, Y.to_numpy(), sample_weight=y + 1),
        lambda X, y: fl.Logit().fit_batches([(X, y)]),
        lambda X, y: fl.select_features(fl.Logit(), X, y),
        lambda X, y: fl.log_likelihood(X, y, [1.0]),
        lambda X, y: MODEL.predict(X, offset=y),
    ],
)
def test_the_same_rows_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match="same pandas index in different orders"):
        call(X, Y.sort_values())


def test_equal_and_unrelated_indexes_go_by_position():
    shuffled = X.sample(frac=1, random_state=0)
    for data in [(shuffled, Y.loc[shuffled.index]), (X.set_axis(range(5, 85)), Y)]:
        assert fl.Logit().fit(*data).params_ == pytest.approx([-1.098612, 2.197225])
