"""A model that was fitted with an offset asks for one wherever it predicts."""

import pickle
import shutil
import subprocess

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl

X = np.repeat([[0.0], [1.0]], 40, axis=0)
Y = np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)
OFFSET = np.full(80, -3.0)
FITS = {
    "penalised": lambda: fl.LogisticRegression().fit(X, Y, offset=OFFSET),
    "batches": lambda: fl.LogisticRegression().fit_batches([{"X": X, "y": Y, "offset": -3}]),
    "cv": lambda: fl.LogisticRegressionCV().fit(X, Y, offset=OFFSET),
    "sgd": lambda: fl.SGDLogisticRegression().fit(X, Y, offset=OFFSET),
    "stream": lambda: fl.SGDLogisticRegression().partial_fit(X, Y, offset=OFFSET),
    "logit": lambda: fl.Logit().fit(X, Y, offset=OFFSET),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_every_estimator_asks(fit, tmp_path):
    fit().save(tmp_path / "model.json")
    model = pickle.loads(pickle.dumps(fl.load(tmp_path / "model.json")))
    scorer = pickle.loads(pickle.dumps(model.scorer()))
    live = fl.SGDLogisticRegression.from_model(model)
    live.learn_one(X[0], 1, offset=0.0)
    for call in (
        lambda: model.predict(X),
        lambda: model.predict_proba(da.from_array(X)),
        lambda: model.score(X, Y),
        lambda: scorer(X[0]),
        lambda: scorer.predict(X[0]),
        lambda: scorer.catalog({"x0": [0, 1]}),
        lambda: live.learn_one(X[0], 1),
        lambda: live.partial_fit(X, Y),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    assert_allclose(model.decision_function(X, offset=0), X @ model.coef_[0] + model.intercept_)
    lazy = model.decision_function(da.from_array(X, 30), offset=2).compute()
    assert lazy[0] == pytest.approx(scorer.logit(X[0], offset=2))


@pytest.fixture(params=[0, 1])
def model(request):
    """Whichever the baseline, an offset of -3 gives back the shares of class 1, 0.25 and 0.75."""
    model = fl.Logit(baseline=request.param).fit(X, Y, offset=OFFSET)
    event_share = 0.75 if request.param else 0.25
    assert model.params_[0] == pytest.approx(3 + fl.logit(event_share))
    return model


@pytest.mark.filterwarnings("ignore:The model has no interaction")
def test_the_offset_goes_with_the_event(model):
    assert_allclose(model.predict_proba([[0], [1]], offset=-3)[:, 1], [0.25, 0.75])
    assert_allclose(np.abs(fl.logit(model.predict_interval(X, offset=-3)).mean(axis=1)), np.log(3))
    assert model.scorer()([0], offset=-3) == pytest.approx(0.25)
    top = model.scorer().catalog({"x0": [0, 1]}, offset=-3).top({})
    assert_allclose([p for _, p in top], [0.75, 0.25])
    live = fl.SGDLogisticRegression.from_model(model)
    for row in np.random.default_rng(0).permutation(80):
        live.learn_one(X[row], Y[row], offset=-3.0)
    assert_allclose(live.predict_proba([[0], [1]], offset=-3)[:, 1], [0.25, 0.75], atol=0.05)


def test_onnx_takes_an_offset(model):
    session = pytest.importorskip("onnxruntime").InferenceSession(
        model.to_onnx().SerializeToString()
    )
    for offset in (OFFSET[:1], OFFSET[:2]):
        (found,) = session.run(["probabilities"], {"X": X[[0, -1]], "offset": offset})
        assert_allclose(found[:, 1], [0.25, 0.75])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_takes_an_offset(model, tmp_path):
    main = 'int main(void) { double row[] = {0}; printf("%.9f", model_probability(row, -3)); }'
    (tmp_path / "main.c").write_text(f"#include <stdio.h>\n{model.to_c()}{main}\n")
    subprocess.run(
        ["cc", "-Wall", "-Werror", "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
    )
    assert float(subprocess.check_output([tmp_path / "main"])) == pytest.approx(0.25)
