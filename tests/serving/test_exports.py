import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastlogit as fl

# Reads a row as words: "-" is missing, "#" starts a number, and "$" text in hexadecimal.
DRIVER = r"""
#include "shop.h"
#include "shop.h"
#include "other.h"
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    double row[SHOP_N_COLUMNS], probabilities[SHOP_N_CLASSES];
    char word[200];
    for (int at = 0; scanf("%199s", word) == 1; at = (at + 1) % SHOP_N_COLUMNS) {
        row[at] = strtod(word[0] == '#' ? word + 1 : "nan", NULL);
#ifdef TABLE
        char text[100] = {0};
        unsigned byte;
        for (int i = 0; word[0] == '$' && sscanf(word + 1 + 2 * i, "%2x", &byte) == 1; i++)
            text[i] = (char)byte;
        if (word[0] == '$') row[at] = shop_level(at, text);
#endif
        if (at + 1 < SHOP_N_COLUMNS) continue;
        shop_probabilities(row, probabilities);
#ifdef BINARY
        probabilities[1] = shop_probability(row);
#endif
        for (int k = 0; k < SHOP_N_CLASSES; k++) printf("%.17g ", probabilities[k]);
        printf("%s\n", shop_predict(row) < 0 ? "refused" : shop_class_name(other_predict(row)));
    }
    return 0;
}
"""


def as_word(value):
    if pd.isna(value):
        return "-"
    if isinstance(value, str) or (isinstance(value, int) and value > 2**53):
        return "$" + str(value).encode().hex()
    return f"#{float(value)!r}"


def run_c(model, X, folder, compiler=("cc", "-std=c99")):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    header = model.to_c(folder / "shop.h", prefix="shop")
    model.to_c(folder / "other.h", prefix="other")
    (folder / "main.c").write_text(DRIVER)
    flags = ["-DTABLE"] * ("shop_level" in header) + ["-DBINARY"] * (len(model.classes_) == 2)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(
        [*compiler, *strict, *flags, "main.c", "-lm", "-o", "main"], cwd=folder, check=True
    )
    words = " ".join(map(as_word, np.asarray(X, object).ravel()))
    output = subprocess.check_output([folder / "main"], input=words, text=True)
    lines = np.array([line.split() for line in output.splitlines()])
    return lines[:, :-1].astype(float), lines[:, -1]


def run_onnx(model, X, folder):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(model.to_onnx(folder / "model.onnx"), full_check=True)
    session = runtime.InferenceSession(folder / "model.onnx")
    feed = {}
    for each in session.get_inputs():
        if len(each.shape) == 2:
            feed[each.name] = np.asarray(X)
        elif each.type == "tensor(string)":
            feed[each.name] = X[each.name].fillna("<missing>").map(str).to_numpy(object)
        else:
            feed[each.name] = X[each.name].to_numpy(float)
    probabilities, _, labels = session.run(None, feed)
    return probabilities, labels.astype(str)


def run_fast_math_cpp(model, X, folder):
    return run_c(model, X, folder, ("c++", "-x", "c++", "-std=c++11", "-O1", "-ffinite-math-only"))


def run_fast_math_clang(model, X, folder):
    """Clang infers more from the flag than GCC does, and most of it at -O2."""
    return run_c(model, X, folder, ("clang", "-std=c99", "-O2", "-ffinite-math-only"))


@pytest.mark.parametrize("run", [run_c, run_onnx])
def test_it_equals_the_model(case, run, tmp_path):
    probabilities, labels = run(case.model, case.X, tmp_path)
    assert_allclose(probabilities, case.expected, rtol=0, atol=1e-12)
    assert labels.tolist() == case.model.predict(case.X).astype(str).tolist()


@pytest.mark.parametrize("run", [run_c, run_fast_math_cpp, run_fast_math_clang, run_onnx])
@pytest.mark.parametrize("kind", ["table", "gaps"])
@pytest.mark.parametrize("estimator", ["LogisticRegression", "Logit"])
def test_odd_rows_score_as_in_the_scorer_and_refused_ones_are_nan(
    cases, estimator, kind, run, tmp_path
):
    model, _, rows, _ = cases(estimator, kind, 2)
    changes = [{}, {"role": "bard"}, {"item": 99}, {"gold": np.inf}, {"tier": 2**61}]
    changes += [{name: None} for name in ("role", "item", "gold", "price", "tier")]
    rows = [rows[0] | change for change in changes]
    expected = []
    for row in rows:
        try:
            expected.append(model.scorer()(row))
        except ValueError:
            expected.append(np.nan)
    probabilities, _ = run(model, pd.DataFrame(rows, dtype=object), tmp_path)
    assert_allclose(probabilities[:, 1], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("others", [{}, {"kind": np.resize(["a", "b"], 300)}])
@pytest.mark.parametrize("constant", ["centre near 0", "coefficient near 1"])
def test_onnx_keeps_constants_that_float32_would_round(constant, others, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(5, size=300), **others})
    y = rng.random(300) < 1 / (1 + np.exp(5 - X["x"]))
    X["x"] *= (
        1e-50 if constant == "centre near 0" else fl.Logit().fit(X, y).coef_[0, 0] / (1 + 2e-8)
    )
    model = fl.Logit().fit(X, y)
    assert_allclose(run_onnx(model, X, tmp_path)[0], model.predict_proba(X), rtol=0, atol=1e-12)


@pytest.mark.filterwarnings("ignore:The data do not determine")
@pytest.mark.parametrize("run", [run_c, run_onnx])
def test_awkward_names_and_columns(run, tmp_path):
    rng = np.random.default_rng(0)
    names = ["label", "a b", "a-b", "*/ #error\n", "金", "constant0", "4"]
    X = pd.DataFrame(rng.normal(size=(200, 7)), columns=names).assign(only="one")
    with pytest.warns(fl.CollinearityWarning):
        model = fl.Logit(interactions=[("only", "label"), ("4", "4")]).fit(
            X.assign(twin=X["4"]), rng.random(200) < 0.5
        )
    X = X.assign(twin=0.0)
    assert_allclose(run(model, X, tmp_path)[0], model.predict_proba(X), rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match="C identifier"):
        model.to_c(prefix="my model")
