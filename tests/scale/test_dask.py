import copy
import subprocess
import sys
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.callbacks import Callback
from scale.scale_cases import CASES, N, as_dask, assert_same_fit, case, numbers, table

import fastlogit as fl


@pytest.mark.parametrize("name", CASES)
def test_partitions_give_the_fit_in_memory(name):
    model, arguments = case(name)
    expected = copy.copy(model).fit(**arguments)
    lazy = {name: as_dask(values) for name, values in arguments.items()}
    assert_same_fit(model.fit(**lazy), expected, arguments["X"])


def test_tall_data_takes_few_passes():
    X, y = numbers(100_000)
    graphs = []
    with Callback(start=graphs.append):
        model = fl.LogisticRegression().fit(da.from_array(X, (2500, 4)), da.from_array(y, 2500))
    assert len(graphs) <= 6
    assert_same_fit(model, fl.LogisticRegression().fit(X, y), X)


def test_other_layouts():
    X, y = numbers()
    X -= X.mean(axis=0)
    expected = fl.LogisticRegression().fit(X, y, 2.0)
    lazy = da.from_array(X, (300, 4))
    frame = dd.from_pandas(pd.DataFrame(X, columns=expected.terms_[1:]).assign(y=y), npartitions=3)
    for data in [
        (da.from_array(X, (250, 3)), da.from_array(y, 400)),
        (lazy, y.tolist()),
        (lazy, da.from_array(y[:, None], (300, 1))),
        (lazy.map_blocks(scipy.sparse.csr_array), y),
        (frame.drop(columns="y").values, frame["y"]),
        (frame.drop(columns="y"), frame[["y"]]),
    ]:
        assert_same_fit(fl.LogisticRegression().fit(*data, 2.0), expected, X)


def test_columns_of_one_filtered_and_shuffled_parquet_frame_stay_aligned(tmp_path):
    X, y = table()
    dd.from_pandas(X.assign(y=y), npartitions=6).to_parquet(tmp_path)
    model = fl.LogisticRegression(missing="indicator")
    expected = copy.copy(model).fit(X[X.year > 1998], y[X.year > 1998])
    frame = dd.read_parquet(tmp_path)
    frame = frame[frame.year > 1998]
    for rows in (frame, frame.shuffle("item", shuffle_method="tasks")):
        assert_same_fit(model.fit(rows[list(X.columns)], rows["y"]), expected, X)


@pytest.mark.parametrize("name", ["weights, offset", "classes", "table", "Logit"])
def test_predictions_are_lazy_and_equal(name):
    model, arguments = case(name)
    model.fit(**arguments)
    lazy = {name: as_dask(values) for name, values in arguments.items()}
    assert model.score(**lazy) == pytest.approx(model.score(**arguments))
    graphs, found, expected = [], [], []
    with Callback(start=graphs.append):
        for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
            found.append(getattr(model, method)(lazy["X"], offset=lazy.get("offset")))
            expected.append(getattr(model, method)(arguments["X"], offset=arguments.get("offset")))
    assert not graphs
    model.fit(**arguments | {"y": np.asarray(arguments["y"])[::-1]})  # too late to matter
    np.testing.assert_array_equal(found[0].compute(), expected[0], strict=True)
    for result, values in zip(found[1:], expected[1:], strict=True):
        assert isinstance(result, da.Array)
        assert result.shape[1:] == values.shape[1:]
        np.testing.assert_allclose(result.compute(), values, rtol=1e-9, atol=1e-12)


def test_a_prediction_can_become_a_column():
    X, y = table()
    model = fl.LogisticRegression(missing="indicator").fit(X, y)
    frame = dd.from_pandas(X, npartitions=4)
    frame["p"] = model.predict_proba(frame)[:, 1]
    np.testing.assert_allclose(frame.compute()["p"], model.predict_proba(X)[:, 1])


def test_misaligned_inputs_are_errors():
    X, y = table()
    frame, labels = dd.from_pandas(X, npartitions=3), dd.from_pandas(y, npartitions=3)
    array = da.from_array(numbers()[0], (300, 4))
    for data, message in [
        ((frame, labels.repartition(npartitions=2)), "2 partitions where X has 3"),
        ((frame, labels[labels.index != 400]), "partition 1.*299 rows where X has 300"),
        ((frame.map_partitions(lambda rows: rows[::-1]), labels), "their indexes differ"),
        ((frame, y), "y is in memory"),
        ((frame, None), "requires y"),
        ((frame["gold"], labels), "2 dimensions"),
        ((array, da.zeros(N + 1)), "y has 901 rows, but X has 900"),
        ((X, labels), "collected in memory"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fl.LogisticRegression(missing="indicator").fit(*data)


def test_errors_name_the_row():
    X, y = numbers()
    model = fl.LogisticRegression().fit(X, y)
    X[777, 2] = np.inf
    for rows in (X, pd.DataFrame(X)):
        with pytest.raises(ValueError, match=r"infinity at row 777, column '?2"):
            model.fit(as_dask(rows), as_dask(y))
    with pytest.raises(ValueError, match=r"partition 5, with rows counted from its start.*row 177"):
        model.predict(as_dask(X)).compute()
    weights = np.where(np.arange(N) == 777, -1, 1)
    with pytest.raises(ValueError, match=r"partition 5: sample_weight is negative.*row 777"):
        model.fit(as_dask(X), y, weights)


def test_partitions_that_change_are_an_error():
    X, y = numbers()
    noise = np.random.default_rng(0)
    noisy = as_dask(X).map_blocks(lambda rows: rows + noise.random(), meta=X[:0])
    with pytest.raises(ValueError, match="changed between passes"):
        fl.LogisticRegression().fit(noisy, y)


@pytest.mark.parametrize(
    "name", ["SGDLogisticRegression", "LogisticRegressionCV", "log_likelihood"]
)
def test_what_needs_rows_in_memory_refuses_without_computing(name):
    X, y = numbers()
    call = getattr(fl, name)
    call = call().fit if isinstance(call, type) else partial(call, coef=np.zeros(4))
    graphs = []
    for rows in (as_dask(X), as_dask(pd.DataFrame(X))):
        with Callback(start=graphs.append), pytest.raises(TypeError, match="in memory"):
            call(rows, as_dask(y))
    assert not graphs


def test_cross_validation_gives_its_reason_and_a_way_round():
    with pytest.raises(TypeError, match=r"folds that it picks by row number.*a few alphas"):
        fl.LogisticRegressionCV().fit(*map(as_dask, numbers()))


def test_labels_that_move_without_their_rows_are_refused():
    X, y = numbers()
    moving = as_dask(y).map_blocks(np.random.default_rng(0).permutation, meta=y[:0])
    with pytest.raises(ValueError, match="changed between passes"):
        fl.LogisticRegression().fit(as_dask(X), moving)


def test_frames_whose_rows_come_in_another_order_each_time():
    X, y = numbers()
    rows = pd.DataFrame({"gold": X[:, 0], "key": np.arange(N) % 5, "y": y})
    keys = pd.DataFrame({"key": range(5), "region": list("abcab")})
    expected = rows.merge(keys)
    model = fl.LogisticRegression().fit(expected[["gold", "region"]], expected["y"])
    merged = dd.from_pandas(rows, 8).merge(dd.from_pandas(keys, 3), broadcast=False)
    reordered = merged.map_partitions(lambda part: part.sample(frac=1))
    for frame in (merged, merged.shuffle("gold"), reordered):
        fitted = fl.LogisticRegression().fit(frame[["gold", "region"]], frame["y"])
        assert_same_fit(fitted, model, expected)
        scored = frame.map_partitions(
            lambda part: part.assign(chance=model.predict_proba(part)[:, 1]),
            meta=frame.dtypes.to_dict() | {"chance": float},
        ).compute()
        np.testing.assert_allclose(scored["chance"], model.predict_proba(scored)[:, 1])


def test_the_bits_do_not_depend_on_the_scheduler():
    X, y = (da.from_array(values, (20, *values.shape[1:])) for values in numbers())
    with dask.config.set(scheduler="synchronous"):
        expected = fl.LogisticRegression().fit(X, y).coef_
    np.testing.assert_array_equal(fl.LogisticRegression().fit(X, y).coef_, expected)


def test_fits_without_dask_do_not_load_it():
    code = (
        "import sys, fastlogit as fl; X, y = [[0.0], [1.0]], [0, 1]; m = fl.LogisticRegression();"
        "m.fit(X, y).fit_batches([(X, y)]).score(X, y); sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
