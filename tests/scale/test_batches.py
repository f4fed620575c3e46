import copy
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import scipy.sparse
from scale.scale_cases import CASES, CUTS, N, assert_same_fit, case, cut, numbers, table

import fastlogit as fl
from fastlogit._sources import pieces


def as_batches(arguments, cuts=CUTS):
    columns = [cut(values, cuts) for values in arguments.values()]
    return [dict(zip(arguments, each, strict=True)) for each in zip(*columns, strict=True)]


def pairs(X, y, cuts=CUTS):
    return list(zip(cut(X, cuts), cut(y, cuts), strict=True))


class Counted:
    """A re-iterable that counts its passes, and may spoil them from the `when`th on."""

    def __init__(self, batches, spoil=None, when=2):
        self.batches, self.spoil, self.when, self.passes = batches, spoil, when, 0

    def __iter__(self):
        self.passes += 1
        batches = copy.deepcopy(self.batches)
        if self.spoil and self.passes >= self.when:
            self.spoil(batches)
        return iter(batches)


@pytest.mark.parametrize("name", CASES)
def test_batches_give_the_fit_in_memory(name):
    model, arguments = case(name)
    expected = copy.copy(model).fit(**arguments)
    assert_same_fit(model.fit_batches(as_batches(arguments)), expected, arguments["X"])


def test_tuples_with_weights_reach_the_reference_optimum():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(N, 3)), rng.random(N)
    y = rng.random(N) < fl.sigmoid(X[:, 0])
    model = fl.LogisticRegression().fit_batches(
        lambda: zip(*map(cut, (X, y, weights)), strict=True)
    )
    coef, intercept = reference.fit(X, y * 1.0, alpha=1.0, sample_weight=weights, tol=1e-12)
    np.testing.assert_allclose(model.coef_.ravel(), np.ravel(coef), atol=1e-4)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-4)
    assert model.classes_.dtype == bool


@pytest.mark.parametrize("form", ["dense", "sparse", "mixed", "table"])
@pytest.mark.parametrize("class_weight", [None, {0: 3.0}])
def test_a_kept_sample_saves_passes(form, class_weight):
    n_rows = 40_000
    X, y = numbers(n_rows)
    options = {"class_weight": class_weight}
    if form == "table":
        X, y = table(n_rows)
        y = (y == "yes").astype(int)
        options |= {"missing": "indicator", "interactions": [("region", "gold")]}
    else:
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        X[np.abs(X) < 0.3] = 0
    batches = pairs(X, y, range(0, n_rows + 1, 5000))
    forms = {
        "sparse": [scipy.sparse.csr_array],
        "mixed": [scipy.sparse.coo_array, np.asfortranarray, np.ndarray.tolist],
    }.get(form, [lambda X: X])
    source = Counted([(forms[at % len(forms)](X), y) for at, (X, y) in enumerate(batches)])
    model = fl.LogisticRegression(**options).fit_batches(source)
    assert_same_fit(model, fl.LogisticRegression(**options).fit(X, y), X)
    if form != "table":  # whose rare indicator the sample cannot know well
        assert source.passes <= 6 + (class_weight is not None)


def test_the_sample_is_bounded():
    census = pieces.Census(10**9, 33, np.array([9e8, 1e8]), 268.0)
    assert census.sample_rates() @ census.class_weights * 268 < 1.5 * pieces.SAMPLE_BYTES


def test_one_batch_is_alive_at_a_time():
    batches, alive = pairs(*numbers()), []

    def load(X, y):
        assert not any(each() is not None for each in alive)
        X = X.copy()
        alive.append(weakref.ref(X))
        return X, y

    fl.LogisticRegression().fit_batches(lambda: (load(*batch) for batch in batches))
    assert len(alive) > 2 * len(batches)


def test_a_reader_may_refill_one_buffer():
    X, y = numbers(20_000)
    buffer = np.empty((1000, 4))

    def read():
        for rows, labels in pairs(X, y, range(0, 20_001, 1000)):
            buffer[:] = rows
            yield buffer, labels

    assert_same_fit(fl.LogisticRegression().fit_batches(read), fl.LogisticRegression().fit(X, y), X)


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow, pa.Table.to_pandas])
def test_parquet_row_groups(tmp_path, convert):
    X, y = table()
    pq.write_table(pa.table(X.assign(y=y)), tmp_path / "rows.parquet", row_group_size=200)

    def read():
        with pq.ParquetFile(tmp_path / "rows.parquet") as file:
            for at in range(file.num_row_groups):
                group = file.read_row_group(at)
                names = list(X.columns)[:: -1 if at else 1]  # columns are matched by name
                yield convert(group.select(names)), convert(group)["y"]

    model = fl.LogisticRegression(missing="indicator")
    assert_same_fit(copy.copy(model).fit_batches(read), model.fit(X, y), X)


def test_logit_finds_separation_and_aliasing_across_batches():
    g = np.repeat([0.0, 1.0], 40)
    y = np.r_[np.arange(40) < 10, np.arange(40) < 30].astype(int)
    cuts = [0, 10, 40, 70, 80]  # within each batch, the column and y are both constant
    model = fl.Logit().fit_batches(pairs(g[:, None], y, cuts))
    np.testing.assert_allclose(model.params_, [-1.098612, 2.197225], rtol=1e-6)
    np.testing.assert_allclose(model.std_err_, [0.365148, 0.516398], rtol=2e-6)
    model = fl.Logit(cov_type="hc3").fit_batches(pairs(g[:, None], y, cuts))
    assert model.std_err_[1] == pytest.approx(0.529639, rel=2e-6)
    with pytest.warns(fl.CollinearityWarning, match="x1"):
        assert fl.Logit().fit_batches(pairs(np.c_[g, 1 - g], y, cuts)).aliased_ == ["x1"]
    with pytest.warns(fl.SeparationWarning, match="x0"):
        model = fl.Logit().fit_batches(pairs(g[:, None], np.maximum(y, g), cuts))
    assert model.params_[0] == pytest.approx(-1.098612, rel=1e-6)
    assert np.isnan(model.std_err_[1])


def set_value(array, at, value):
    array[at] = value


def reverse_rows(batches):
    batches[4] = tuple(each[::-1] for each in batches[4])


SPOILS = {
    "fewer batches": lambda batches: batches.pop(),
    "more batches": lambda batches: batches.append(batches[4]),
    "another order": lambda batches: batches.reverse(),
    "a new label": lambda batches: set_value(batches[4][1], 3, 7),
    "one label": lambda batches: set_value(batches[4][1], 1, 1 - batches[4][1][1]),
    "fewer columns": lambda batches: set_value(batches, 4, (batches[4][0][:, 1:], batches[4][1])),
    "rows in an empty batch": lambda batches: set_value(batches, 0, batches[2]),
    "weights appear": lambda batches: set_value(batches, 4, (*batches[4], 2.0)),
}
VALUE_SPOILS = {
    "one value": lambda batches: set_value(batches[4][0], (101, 2), 0.5),
    "shuffled rows": reverse_rows,
}


@pytest.mark.parametrize(
    ("name", "when"), [(name, 2) for name in SPOILS] + [(name, 4) for name in SPOILS | VALUE_SPOILS]
)
def test_a_source_that_changes_is_an_error(name, when):
    model = fl.LogisticRegression().fit(*numbers(seed=1))
    before = model.coef_
    with pytest.raises(ValueError, match="changed between passes"):
        model.fit_batches(Counted(pairs(*numbers()), (SPOILS | VALUE_SPOILS)[name], when))
    assert model.coef_ is before


def test_a_level_that_appears_later_is_an_error():
    def spoil(batches):
        batches[4] = (batches[4][0].assign(region="south"), batches[4][1])

    with pytest.raises(ValueError, match="changed between passes: batch 4"):
        fl.LogisticRegression(missing="indicator").fit_batches(Counted(pairs(*table()), spoil))


def test_sources_of_the_wrong_kind():
    X, y = numbers()
    once, fit = iter(pairs(X, y)), fl.LogisticRegression().fit_batches
    for batches, message in [
        (once, "can be read only once"),
        (lambda: once, "can be read only once"),
        ([], "no batches"),
        ([(X[:0], y[:0])], "0 sample"),
        ((X, y), "Each batch must be"),
        ("rows.parquet", "batches is a str"),
        (pd.DataFrame(X), "batches is a DataFrame"),
        ([{"X": X, "y": y, "weights": y}], "key 'weights'"),
        ([{"X": X}], "has no y"),
        ([(X, y), (X, y, y)], "sample_weight is given for some batches"),
        ([(X, y), (X[:, 1:], y)], "other columns"),
        ([(X, y), (X, y[1:])], "batch 1: y has 899 rows"),
        ([(X, y), (X, y.astype(str))], "mixes numbers"),
        ([(X, 0 * y)] * 2, "only one class"),
        ([(X, y, y)] * 2, "class 0 has weight zero"),
        ([(X, np.arange(N) + at) for at in (0, 500)], "more classes than the limit"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fit(batches)


@pytest.mark.parametrize("n_rows", [N, 30_000])  # the row is in the sample, and is not
@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "offset"])
def test_errors_name_the_row_in_the_whole_data(name, n_rows):
    X, y = numbers(n_rows)
    arguments = {"X": X, "y": y * 1.0, "sample_weight": np.ones(n_rows), "offset": np.zeros(n_rows)}
    arguments[name][777] = np.nan
    with pytest.raises(ValueError, match=f"{name} contains .*row 777"):
        fl.LogisticRegression().fit_batches(as_batches(arguments, [0, 130, 600, n_rows]))


def test_labels_are_judged_over_all_batches():
    X = np.arange(6.0)[:, None]
    fit = fl.LogisticRegression().fit_batches
    slip = [(X, ["no", "yes"] * 3), (X, ["no", "no", "Yes"] * 2)]
    with pytest.raises(ValueError, match="'Yes' at row 8"):
        fit(slip)
    assert len(fit([(X, pd.Categorical(y)) for X, y in slip]).classes_) == 3
    regions = [(X, ["eu", "na", "sa"] * 2), (X, ["af", "as"] * 3)]
    assert fit(regions).classes_.tolist() == ["af", "as", "eu", "na", "sa"]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's RLIMIT_DATA")
def test_the_example_fits_data_several_times_its_memory_cap():
    script = Path(__file__).parents[2] / "examples" / "larger_than_memory.py"
    command = [sys.executable, script, "--cap", "64", "--times", "3"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Loading it all fails" in printed
    assert float(printed.split()[-1]) < 0.02


@pytest.mark.parametrize(
    ("model", "name"),
    [(fl.LogisticRegression(alpha=-1), "alpha"), (fl.Logit(cov_type="hc9"), "cov_type")],
)
def test_parameters_are_checked_before_any_batch_is_read(model, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        model.fit_batches(lambda: pytest.fail("a batch was read"))
