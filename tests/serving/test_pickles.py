import copy
import io
import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from serving.released_pickles import ARRAY, FOLDER, TABLE, Y, answers, row
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastlogit as fl

EXPECTED = json.loads((FOLDER / "answers.json").read_text())
ESTIMATORS = ["LogisticRegression", "LogisticRegressionCV", "SGDLogisticRegression", "Logit"]
# The stream has met no missing value, and is asked about some.
pytestmark = [
    pytest.mark.filterwarnings("ignore::fastlogit.UnseenLevelWarning"),
    pytest.mark.filterwarnings("ignore:The data do not determine:fastlogit.SeparationWarning"),
]


def assert_whole(name, found):
    seen = json.loads(json.dumps(answers(name, found)))
    if seen.get("type") == "Logit":  # It keeps what was then the default, so its repr shows that.
        assert found.weight_type == "frequency"
        seen["repr"] = repr(copy.copy(found).set_params(weight_type="auto"))
    for key, expected in EXPECTED[name].items():
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(seen[key], expected, rtol=1e-9, atol=1e-12, err_msg=key)
        else:
            assert seen[key] == expected, key


@pytest.mark.parametrize("name", EXPECTED)
def test_released_pickles_open_whole(name):
    assert_whole(name, pickle.loads((FOLDER / f"{name}.pickle").read_bytes()))


def test_a_released_joblib_file_opens_whole():
    assert_whole("Logit", joblib.load(FOLDER / "Logit.joblib"))


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("fastlogit"):
            assert module == "fastlogit" and not name.startswith("_"), (module, name)
        return super().find_class(module, name)


def repickled(value, protocol=None):
    return PublicOnly(io.BytesIO(pickle.dumps(value, protocol))).load()


def released(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    "duplicate", [repickled, lambda value: repickled(value, 0), copy.copy, copy.deepcopy]
)
@pytest.mark.parametrize("name", EXPECTED)
def test_new_pickles_and_copies_are_whole(name, duplicate):
    original = released(name)
    assert_whole(name, duplicate(original))
    assert_whole(name, original)  # so what the duplicate learned did not reach it


@pytest.mark.parametrize("name", fl.__all__)
def test_public_classes_and_functions_pickle_by_their_public_names(name):
    assert repickled(getattr(fl, name)) is getattr(fl, name)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_gap_is_nan_from_version_1_and_is_kept_from_then_on(name, tmp_path):
    for model in (released(name), fl.load(FOLDER.with_name(f"{name}.json"))):
        assert np.isnan(model.gap_)
        model.gap_ = 3e-9
        model.save(tmp_path / "model.json")
        assert fl.load(tmp_path / "model.json").gap_ == repickled(model).gap_ == 3e-9


def test_the_root_of_the_covariance_is_kept_and_checked(tmp_path):
    model, path = released("Logit"), tmp_path / "model.json"
    assert model._estimate.covariance_root is None
    root = np.linalg.cholesky(model._estimate.covariance)
    model._estimate = model._estimate._replace(covariance_root=root)
    model.save(path)
    for found in (fl.load(path), repickled(model)):
        assert_equal(found._estimate.covariance_root, root)
    model._estimate = model._estimate._replace(covariance_root=root[1:])
    model.save(path)
    with pytest.raises(ValueError, match="covariance_root has shape"):
        fl.load(path)


def test_parameters_that_are_not_data_survive(tmp_path):
    model = repickled(fl.LogisticRegressionCV(cv=KFold(3), alphas=2).fit(ARRAY, Y))
    assert model.fit(ARRAY, Y).scores_.shape == (1, 2, 3)
    model.save(tmp_path / "model.json")
    assert "KFold that the model file" in repr(repickled(fl.load(tmp_path / "model.json")).cv)
    stream = fl.SGDLogisticRegression(random_state=np.random.RandomState(1)).partial_fit(ARRAY, Y)
    twin = repickled(stream)
    assert_equal(twin.partial_fit(ARRAY, Y).coef_, stream.partial_fit(ARRAY, Y).coef_)


class Tagged(fl.SGDLogisticRegression):
    def __init__(self, tag):
        super().__init__(alpha=2.0)
        self.tag = tag


class WithoutItsLog(fl.Logit):
    def __getstate__(self):
        return {name: value for name, value in super().__getstate__().items() if name != "log"}


def test_subclasses_and_their_attributes_survive():
    model = Tagged("live").fit(ARRAY, Y)
    model.notes_, model.itself = [1], model
    found = repickled(model)
    assert (type(found), found.tag, found.alpha, found.notes_) == (Tagged, "live", 2.0, [1])
    assert found.itself is found and clone(found).tag == "live"
    assert_equal(found.coef_, model.coef_)
    model = WithoutItsLog().fit(ARRAY[:, :2], Y)
    model.log = sys.stderr
    assert_equal(repickled(model).std_err_, model.std_err_)


def test_a_pipeline_and_a_catalog_open_in_a_new_process(tmp_path):
    pipeline = make_pipeline(StandardScaler(), fl.LogisticRegression()).fit(ARRAY, Y)
    joblib.dump((pipeline, ARRAY, released("catalog")), tmp_path / "saved")
    script = (
        "import joblib, sys; pipeline, X, shop = joblib.load(sys.argv[1]);"
        "print(pipeline.predict_proba(X).sum(0)[1], shop.top([4.5, 'mage', 0])[0][1])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "saved"])
    expected = pipeline.predict_proba(ARRAY).sum(0)[1], EXPECTED["catalog"]["scores"][0]
    assert_allclose([float(each) for each in printed.split()], expected)


@pytest.mark.filterwarnings("ignore:The model has no interaction")
@pytest.mark.parametrize("columns", [list(TABLE), ["gold", "role", "item"], ["noise"]])
def test_a_catalog_pickles_whichever_columns_the_items_have(columns):
    catalog = released("scorer").catalog({name: TABLE[name][:9] for name in columns})
    assert repickled(catalog).top(row(1)) == catalog.top(row(1))


def test_a_parameter_newer_than_the_pickle_takes_its_default():
    state = fl.LogisticRegression(alpha=3.0).__getstate__()
    del state["fastlogit model"]["parameters"]["tol"]
    model = fl.LogisticRegression.__new__(fl.LogisticRegression)
    model.__setstate__(state)
    assert (model.alpha, model.tol) == (3.0, 1e-8)


def test_a_pickle_of_a_later_version_is_refused():
    state = fl.Logit().__getstate__()
    state["fastlogit model"]["version"] += 1
    with pytest.raises(ValueError, match=r"Cannot open the pickle.*Upgrade fastlogit"):
        fl.Logit().__setstate__(state)


def test_a_damaged_array_is_refused():
    model = fl.LogisticRegression().fit([[1], [2], [3], [4]], [0, 1, 0, 1])
    whole, stored = pickle.dumps(model), b"\xff" + model.coef_.tobytes()
    assert whole.count(stored) == 1
    with pytest.raises(ValueError, match="Cannot open the pickle: its coef is damaged"):
        pickle.loads(whole.replace(stored, b"\x7f" + stored[1:]))
