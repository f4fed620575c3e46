"""Every way to predict flags the rows whose logits the data of a `Logit` do not determine."""

import pickle
import shutil
import subprocess
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl


class Case(NamedTuple):
    model: fl.Logit
    new: pd.DataFrame
    determined: list  # for each new row, by the way that the case was made
    category: type


def make_case(kind, n_classes):
    rng, n = np.random.default_rng(0), 600
    X = pd.DataFrame({"time": rng.normal(1.7e9, 600, n), "gold": rng.lognormal(20, 1, n)})
    y, options, category = rng.integers(n_classes, size=n), {}, fl.CollinearityWarning
    if kind == "sum":
        X["total"] = X["time"] + X["gold"]
        new = X[:4].assign(gold=X["gold"][:4] * [1, 1, 1e4, 1])
        new["total"] = (new["time"] + new["gold"]) * [1, 1.001, 1, 0]
        determined = [True, False, True, False]
    else:
        X["role"], X["item"] = rng.integers(3, size=(2, n))
        new = X[:4].assign(role=[0, 2, 1, 0], item=[2, 2, 1, 0])
        options["categorical"] = ["role", "item"]
    if kind == "empty cells":
        kept = (X["role"] != X["item"]) | (X["role"] == 1)
        X, y, options["interactions"] = X[kept], y[kept], [("role", "item")]
        determined = [True, False, True, False]
    if kind == "separated":  # Both the reference level and a column in large units diverge.
        X["bonus"] = X["gold"] * (1 + (np.arange(n) % 20 == 0))
        y[(X["role"] == 0) | (X["bonus"] > X["gold"])] = 0
        new["bonus"], category = new["gold"] * [1, 1, 2, 1], fl.SeparationWarning
        determined = [False, True, False, False]
    if kind == "absorbed":  # Two sets of levels never meet, and one column is the item's own.
        kept = (X["role"] == 0) == (X["item"] == 0)
        X, y, options = X[kept], y[kept], {"absorb": ["role", "item"]}
        X = X.assign(gold=1e9 * (1 + X["item"]))
        new, determined = new.assign(gold=[3e9, 3e9, 2.1e9, 1e9]), [False, True, False, True]
    if kind == "set aside":
        y[X["role"] == 0], options = 1, {"absorb": ["role", "item"]}
        determined, category = [False, True, True, False], fl.SeparationWarning
    if kind == "sound":
        determined = [True] * 4
    with warnings.catch_warnings(action="ignore" if kind != "sound" else "error"):
        return Case(fl.Logit(**options).fit(X, y), new, determined, category)


@pytest.fixture(
    scope="module",
    params=[
        *[(kind, n) for kind in ("sum", "empty cells", "separated", "sound") for n in (2, 3)],
        *[(kind, 2) for kind in ("absorbed", "set aside")],
    ],
    ids=str,
)
def case(request):
    return make_case(*request.param)


def categories_from(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments)
    return {each.category for each in caught}


def test_the_scorer_warns_where_predict_proba_does(case):
    scorer = pickle.loads(pickle.dumps(case.model.scorer()))
    for row, is_determined in zip(case.new.to_dict("records"), case.determined, strict=True):
        expected = set() if is_determined else {case.category}
        assert scorer.is_determined(row) is is_determined
        assert categories_from(case.model.predict_proba, [row]) == expected
        for method in (scorer, scorer.logit, scorer.predict, scorer.explain):
            assert categories_from(method, row) == expected
    with pytest.raises(ValueError, match="infinity"):
        scorer.is_determined(row | {"gold": np.inf})


@pytest.mark.parametrize("of_items", [["gold"], ["time", "item", "total", "bonus"]])
def test_a_catalog_warns_of_any_item_that_is_not_left_out(case, of_items):
    rows = case.new.to_dict("records")
    with warnings.catch_warnings(action="ignore"):  # Every player may get the same ranking.
        shop = case.model.scorer().catalog(case.new.filter(of_items), label=1)
    shop = pickle.loads(pickle.dumps(shop))
    for at, is_determined in enumerate(case.determined):
        player = {name: value for name, value in rows[at].items() if name not in of_items}
        expected = set() if is_determined else {case.category}
        assert categories_from(partial(shop.top, among=[at]), player) == expected
        assert categories_from(shop.top, player, 1, {0, 1, 2, 3} - {at}) == expected
        assert categories_from(shop.top, player, 1) >= expected


@pytest.mark.parametrize("category", [fl.CollinearityWarning, fl.SeparationWarning])
def test_a_conditional_logit_needs_only_the_differences_in_a_stratum(category, tmp_path):
    rng, visit = np.random.default_rng(0), np.arange(300) // 3
    chosen = np.arange(300) % 3 == 0
    X = {"price": rng.normal(size=300), "gold": visit % 7 + 0.0}
    X["gold"][0] += category is fl.SeparationWarning
    with pytest.warns(category):
        model = fl.ConditionalLogit().fit(X, chosen, strata=visit)
    new = pd.DataFrame({"price": [1.0, 2, 3, 4], "gold": [50.0, 50, 3, 4]})
    assert not categories_from(partial(model.predict_proba, strata=[0, 0, 1, 2]), new)
    assert not categories_from(model.scorer().logit, [1, 50])
    with pytest.warns(category, match="2 rows, first at row 2"):
        model.predict_proba(new, strata=[0, 0, 1, 1])
    with warnings.catch_warnings(action="ignore"):
        shop = model.scorer().catalog(new)
    assert not categories_from(partial(shop.top, among=[0, 1]), {})
    assert categories_from(partial(shop.top, among=[2, 3]), {}) == {category}
    if shutil.which("cc"):
        rows = (
            "double a[] = {1, 50}, b[] = {2, 50}, c[] = {3, 3}; const double *rows[] = {a, b, c};"
        )
        tests = "model_is_determined(rows, 2), model_is_determined(rows, 3)"
        assert run_c(model, f'{rows} printf("%d %d", {tests});', tmp_path) == [True, False]
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(model.to_onnx(with_determined=True).SerializeToString())
    feed = {"X": new.to_numpy(), "strata": np.array([5, 5, 1, 1])}
    assert session.run(None, feed)[-1].tolist() == [True, True, False, False]


def test_a_sparse_row_is_checked_with_its_zeros():
    model, new, *_ = make_case("sum", 2)
    assert model.scorer().is_determined([0, 2], [1.7e9, 1.7e9])
    assert not model.scorer().is_determined([0, 1], new.to_numpy()[0, :2])


def test_dask_warns_when_it_computes(case):
    frames = pytest.importorskip("dask.dataframe")
    for at, is_determined in enumerate(case.determined):
        lazy = case.model.predict_proba(frames.from_pandas(case.new[at : at + 1], npartitions=1))
        found = categories_from(lambda lazy: lazy.compute(scheduler="synchronous"), lazy)
        assert found == (set() if is_determined else {case.category})


def run_c(model, body, folder):
    """Whether each number that these statements print is 1."""
    model.to_c(folder / "model.h")
    (folder / "main.c").write_text(
        f'#include "model.h"\n#include <stdio.h>\nint main(void) {{\n{body}\nreturn 0;\n}}\n'
    )
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *strict, "main.c", "-lm", "-o", "main"], cwd=folder, check=True)
    return [word == "1" for word in subprocess.check_output([folder / "main"], text=True).split()]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_c(case, tmp_path):
    rows = ["{" + ", ".join(map(repr, row)) + "}" for row in case.new.to_numpy(float).tolist()]
    body = (
        f"double rows[][MODEL_N_COLUMNS] = {{{', '.join(rows)}, {{NAN}}}};\n"
        'for (int at = 0; at < 5; at++) printf("%d ", model_is_determined(rows[at]));'
    )
    assert run_c(case.model, body, tmp_path) == [*case.determined, False]


def test_onnx(case):
    runtime = pytest.importorskip("onnxruntime")
    graph = case.model.to_onnx(with_determined=True)
    session = runtime.InferenceSession(graph.SerializeToString())
    new = pd.concat([case.new, case.new[:1].assign(gold=np.nan)]).astype(float)
    columns = {name: new[name].to_numpy() for name in new} | {"X": new.to_numpy()}
    feed = {each.name: columns[each.name] for each in session.get_inputs()}
    probabilities, _, _, determined = session.run(None, feed)
    assert determined.tolist() == [*case.determined, False]
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(probabilities[:4], case.model.predict_proba(case.new), atol=1e-9)
