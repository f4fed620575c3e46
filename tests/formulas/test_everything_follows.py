"""Each way to fit, serve and test a model takes the raw columns of its formula."""

import json
import pickle
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import fastlogit as fl
from fastlogit._data import quantiles
from fastlogit._serving import cross_terms
from fastlogit._serving.schema_file import decode_schema, encode_schema

CURVES = (
    "bought ~ ns(age, 3) * C(item) + log(gold) * poly(price, 2) + cut(age, [30, 50]):role:item"
    " + log1p(price):land + sqrt(clip(gold, 2, 80)) + I(price**1.5) + land:item + gold:role"
    " + role:land:cut(price, 2):ns(gold, 2) + role:item:price"
)
LISTS = (
    "bought ~ ns(age, 3) + owned * C(item) + tags + owned:tags:log(price) + role:tags + gold:tags"
)
CASES = {
    "ridge": (fl.LogisticRegression, {}, 2),
    "gaps": (fl.LogisticRegression, {"missing": "indicator"}, 3),
    "pooled": (fl.LogisticRegression, {"missing": "indicator", "min_count": 25}, 2),
    "sgd": (fl.SGDLogisticRegression, {"epochs": 2, "min_count": 25}, 2),
    "logit": (fl.Logit, {}, 2),
    "pooled logit": (fl.Logit, {"min_count": 25}, 2),
}


@pytest.fixture(scope="module", params=[(f, c) for f in (CURVES, LISTS) for c in CASES])
def case(request, offers):
    """A model, new rows that go beyond its range, and their logits."""
    formula, (estimator, options, n_classes) = request.param[0], CASES[request.param[1]]
    frame, new = (offers(n, n, "missing" in options, n_classes) for n in (1200, 60))
    frame = frame[(frame["land"] != "east") | (frame["item"] != 11)]
    new["age"] = new["age"] * 1.5 - 20
    if estimator is not fl.Logit:
        new.loc[:5, "land"], new.loc[3:8, "item"], new.at[9, "owned"] = "moon", 99, ["gem", "axe"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model = estimator(formula=formula, **options).fit(frame)
        return model, new, model.decision_function(new)


def assert_agree(found, logits):
    assert_allclose(np.reshape(found, logits.shape), logits, rtol=1e-12, atol=1e-11)


@pytest.mark.filterwarnings("ignore::fastlogit.UnseenLevelWarning")
@pytest.mark.filterwarnings("ignore:The data do not determine")
def test_scorer_file_and_pickle(case, tmp_path):
    model, new, logits = case
    model.save(tmp_path / "model.json")
    for each in (model, fl.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert each._schema == model._schema
        scorer = pickle.loads(pickle.dumps(each.scorer()))
        assert_agree([scorer.logit(row) for row in new.to_dict("records")], logits)
    assert_agree(model.design_matrix(new) @ model.coef_.T + model.intercept_, logits)
    if isinstance(model, fl.Logit):
        determined = list(map(scorer.is_determined, new.to_dict("records")))
        assert determined == np.isfinite(model.decision_std_err(new)).tolist()
    assert len(set(model.terms_)) == 1 + model.coef_.shape[1]


@pytest.mark.filterwarnings("ignore::fastlogit.UnseenLevelWarning")
@pytest.mark.filterwarnings("ignore:The data do not determine")
@pytest.mark.parametrize("spread", [True, False])
@pytest.mark.parametrize("columns", [["item", "price", "tags"], ["age", "owned", "land", "item"]])
def test_catalogs(case, columns, spread, monkeypatch):
    model, new, _ = case
    if not spread:
        monkeypatch.setattr(cross_terms, "MOST_SPREAD", 0)
        monkeypatch.setattr(cross_terms, "MOST_SPREAD_PER_TERM", 0)
    catalog = pickle.loads(pickle.dumps(model.scorer().catalog(new[columns], label=1)))
    for player in new.drop(columns=columns).to_dict("records")[:12]:
        rows = new.assign(**{name: [value] * len(new) for name, value in player.items()})
        found = [probability for _, probability in sorted(catalog.top(player, len(new)))]
        assert_allclose(found, model.predict_proba(rows)[:, 1], atol=1e-12)


def c_row(model, row):
    """A row as the initialiser of a C array."""

    def cell(column, value):
        if isinstance(value, str):
            return f'model_level({column}, "{value}")'
        return "NAN" if pd.isna(value) else repr(float(value)).replace("inf", "INFINITY")

    cells, entries = [], []
    for column, name in enumerate(model.feature_names_in_):
        value = row[name]
        if isinstance(value, list | dict):
            for level in value:
                entries += [cell(column, level), repr(value[level]) if type(value) is dict else "1"]
            value = len(value)
        cells.append(cell(column, value))
    return "{" + ", ".join(cells + entries) + "}"


def run_c(model, rows, folder, compiler=("cc", "-std=c99", "-O1")):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    model.to_c(folder / "model.h")
    calls = "".join(f"{{ double row[] = {c_row(model, row)}; show(row); }}\n" for row in rows)
    (folder / "main.c").write_text(
        '#include "model.h"\n#include <stdio.h>\n'
        "void show(const double *row) {\n"
        "    double logits[MODEL_N_LOGITS];\n    model_logits(row, logits);\n"
        '    for (int k = 0; k < MODEL_N_LOGITS; k++) printf("%.17g ", logits[k]);\n}\n'
        f"int main(void) {{\n{calls}return 0;\n}}\n"
    )
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *strict, "main.c", "-lm", "-o", "main"], cwd=folder, check=True)
    return np.array(subprocess.check_output([folder / "main"], text=True).split(), float)


def run_onnx(model, frame):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(graph := model.to_onnx(), full_check=True)
    session, feed = runtime.InferenceSession(graph.SerializeToString()), {}
    for each in session.get_inputs():
        if each.name.endswith("_weights"):
            continue
        column = frame[each.name]
        if len(each.shape) == 2:
            feed[each.name], feed[f"{each.name}_weights"] = padded(column)
        elif "string" in each.type:
            feed[each.name] = column.fillna("<missing>").to_numpy(object)
        else:
            feed[each.name] = column.to_numpy(float)
    return session.run(["logits"], feed)[0]


def padded(column):
    """A column of lists or dicts of text as two matrices: the levels, and their weights."""
    levels, weights = np.full((len(column), 4), "", object), np.zeros((len(column), 4))
    for row, cell in enumerate(column):
        cell = cell if isinstance(cell, list | dict) else ["<missing>"]
        levels[row, : len(cell)] = list(cell)
        weights[row, : len(cell)] = list(cell.values()) if isinstance(cell, dict) else 1
    return levels, weights


def test_c(case, tmp_path):
    model, new, logits = case
    compiler = ("c++", "-xc++") if model.min_count > 1 else ("cc", "-std=c99", "-O1")
    assert_agree(run_c(model, new.to_dict("records")[:25], tmp_path, compiler), logits[:25])


def test_onnx(case):
    model, new, logits = case
    assert_agree(run_onnx(model, new), logits)


def test_exports_refuse_what_the_scorer_does(offers, tmp_path):
    formula = "bought ~ cut(log(gold), 3) + clip(age, 20, 60) + log1p(price)"
    model, new = fl.LogisticRegression(formula=formula).fit(offers(200)), offers(5)
    new.loc[0, "gold"], new.loc[1, "age"], new.loc[2, "price"], new.loc[3, "age"] = (
        0,
        np.inf,
        -1,
        None,
    )
    for found in (run_c(model, new.to_dict("records"), tmp_path), run_onnx(model, new).ravel()):
        assert np.isnan(found).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("gaps", [False, True])
def test_a_stream_learns_new_levels_and_combinations(offers, gaps):
    formula = "bought ~ ns(age, 2):role + log(gold) + owned * C(item) + role:land + tags:price"
    options = {"formula": formula, "missing": "indicator" if gaps else "error", "shuffle": False}
    first, rest = offers(12), offers(150, 1, gaps)
    rest.loc[70:90, "role"], rest.loc[60:99, "item"] = "bard", 99
    by_row, by_batch = (fl.SGDLogisticRegression(**options).partial_fit(first) for _ in range(2))
    for at, row in enumerate(rest.to_dict("records")):
        before = dict(zip(by_row.terms_[1:], by_row.coef_[0], strict=True))
        by_row.learn_one(row, row["bought"])
        by_batch.partial_fit(rest[at : at + 1])
        # A level or combination that the row lacks keeps its coefficient, wherever it has moved.
        held = np.array(by_row.terms_[1:])[by_row.design_matrix(rest[at : at + 1]).indices]
        after = dict(zip(by_row.terms_[1:], by_row.coef_[0], strict=True))
        assert all(
            after[name] == before[name] for name in before.keys() - {*held, "tags[new]:price"}
        )
    assert "role[bard]:land[west]" in by_row.terms_ and "owned[axe]:item[99]" in by_row.terms_
    assert_allclose(by_row.decision_function(rest), by_batch.decision_function(rest), atol=1e-9)


def test_a_stream_may_begin_with_an_empty_list():
    model = fl.SGDLogisticRegression(formula="~ log(gold) + owned:role")
    model.learn_one({"gold": 2, "owned": [], "role": "mage"}, 1)
    model.learn_one({"gold": 3, "owned": ["axe"], "role": "bard"}, 0)
    assert model.terms_ == ["intercept", "log(gold)", "owned[axe]:role[bard]"]


def test_a_stream_goes_on_from_a_logit(offers):
    frame = offers(600)
    model = fl.Logit(formula="bought ~ role / ns(age, 2) + owned").fit(frame)
    live = fl.SGDLogisticRegression.from_model(model)
    live.partial_fit(frame[:1].assign(role="bard"), sample_weight=0)
    assert "role[bard]:ns(age, 2)[2]" in live.terms_
    assert_allclose(live.predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("formula", [CURVES, LISTS])
@pytest.mark.parametrize("way", ["batches", "dask"])
def test_batches_and_dask_learn_the_same_terms(offers, formula, way):
    frame, options = offers(900, gaps=True), {"missing": "indicator", "min_count": 12, "tol": 1e-12}
    whole, parts = (fl.LogisticRegression(formula=formula, **options) for _ in range(2))
    whole.fit(frame)
    if way == "batches":
        parts.fit_batches(
            [frame[:0], frame[:2], {"X": frame[2:500]}, (frame[500:], frame["bought"][500:])]
        )
    else:
        dask, frames = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
        with dask.config.set({"dataframe.convert-string": False}):  # It would spell the lists out.
            parts.fit(frames.from_pandas(frame, npartitions=3))
    assert parts.terms_ == whole.terms_
    assert_allclose(
        parts.design_matrix(frame).toarray(), whole.design_matrix(frame).toarray(), atol=1e-11
    )
    assert_allclose(parts.predict_proba(frame), whole.predict_proba(frame), atol=1e-5)


def test_a_dask_array_holds_its_target(offers):
    X, formula = offers(600)[["gold", "age", "bought"]].to_numpy(), "x2 ~ ns(x1, 3) + log(x0)"
    lazy = pytest.importorskip("dask.array").from_array(X, (250, 3))
    expected = fl.Logit(formula=formula).fit(X).params_
    assert_allclose(fl.Logit(formula=formula).fit(lazy).params_, expected, rtol=1e-7)


def test_quantiles_of_batches_are_exact(monkeypatch):
    monkeypatch.setattr(quantiles, "MOST_BUCKETS", 64)
    rng, shares = np.random.default_rng(0), np.arange(6) / 5
    vectors = [
        rng.standard_cauchy(5000),
        1.7e9 + rng.random(5000) * 1e-3,
        np.r_[np.zeros(2000), -0.0, rng.lognormal(0, 30, 2999)],
    ]

    def each_batch(task):
        return [task([each[at : at + 700] for each in vectors]) for at in range(0, 6000, 700)]

    found = quantiles.find_quantiles(each_batch, [shares] * 3)
    assert_allclose(found, np.quantile(vectors, shares, axis=1).T, rtol=1e-15)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("functions", 0, "column"), 2),
        (("functions", 0, "origins"), [0]),
        (("functions", 0, "polynomials", 1), [[1.0]]),
        (("functions", 0, "breaks", 0), 1e9),
        (("functions", 1, "steps"), [["exec"]]),
        (("main_effects",), [3, 3]),
        (("main_effects",), [9]),
        (("interactions", 0, "operands"), [2, 2]),
        (("interactions", 0, "with_reference"), [2]),
        (("interactions", 0, "combinations", "values", 0), 50),
        (("interactions", 0, "combinations", "values", 0), 1),
    ],
)
def test_a_damaged_schema_is_refused(offers, path, value):
    model = fl.LogisticRegression(formula="bought ~ ns(age, 2) + log(gold) + role:C(item)")
    part = schema = json.loads(json.dumps(encode_schema(model.fit(offers(200))._schema)))
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(ValueError, match=r"must|unknown"):
        decode_schema(schema)


def test_rounding_in_a_flat_direction_makes_no_term_diverge(offers):
    frame = offers(1200, 1200)
    frame = frame[(frame["land"] != "east") | (frame["item"] != 11)]
    with warnings.catch_warnings(action="ignore"):
        model = fl.Logit(formula=CURVES).fit(frame)
        is_overlap = np.abs(model.decision_function(frame)) < 20
    # A term diverges if the rows that are not separated leave its coefficient open.
    kept = ~np.isnan(model.params_)
    design = np.c_[np.ones(len(frame)), model.design_matrix(frame).toarray()][:, kept]
    design /= np.linalg.norm(design, axis=0)
    is_open = np.linalg.norm(null_space(design[is_overlap], 1e-12), axis=1) > 1e-8
    assert model.diverging_ == np.array(model.terms_)[kept][is_open].tolist()
