import base64
import copy
import errno
import hashlib
import io
import json
import os
import pickle
import random
import shutil
import stat
import subprocess
import sys
import tracemalloc
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse
from sklearn.model_selection import KFold

import fastlogit as fl

FIXTURES = Path(__file__).with_name("version_1")
ESTIMATORS = ["LogisticRegression", "LogisticRegressionCV", "SGDLogisticRegression", "Logit"]
X, Y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2


@pytest.fixture
def path(tmp_path):
    fl.LogisticRegression().fit(X, Y).save(tmp_path / "model.json")
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    return fl.load(path)


def signed(document):
    """With the checksum that docs/model-file.md describes."""
    text = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    return json.dumps(document | {"sha256": hashlib.sha256(text.encode()).hexdigest()})


def test_a_round_trip_is_exact(case, path):
    model, loaded = case.model, reloaded(case.model, path)
    assert type(loaded) is type(model)
    assert (loaded.get_params(), repr(loaded)) == (model.get_params(), repr(model))
    assert_equal(loaded.predict_proba(case.X), case.expected)
    for name in dir(model):
        if name.endswith("_") and not name.startswith("_") and hasattr(model, name):
            assert_equal(getattr(loaded, name), getattr(model, name), name)
    if hasattr(model, "summary"):
        assert str(loaded.summary()) == str(model.summary())
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_version_1_files_still_load(estimator):
    answers = json.loads((FIXTURES / "answers.json").read_text())
    model = fl.load(FIXTURES / f"{estimator}.json")
    assert type(model) is getattr(fl, estimator)
    assert_allclose(list(map(model.scorer(), answers["rows"])), answers[estimator], atol=1e-11)


@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1.0, 1.0], np.uint8([1, 2]), [b"no", b"yes"], ["é", "\n"], [1, 2**70]],
)
def test_classes_keep_their_type(labels, path):
    model = fl.LogisticRegression().fit(X, np.array(labels)[Y])
    np.testing.assert_array_equal(reloaded(model, path).classes_, model.classes_, strict=True)


def test_a_wide_model_and_odd_levels(path):
    model = fl.LogisticRegression().fit(np.random.default_rng(0).normal(size=(40, 1500)), Y)
    assert_equal(reloaded(model, path).coef_, model.coef_)
    table = {"a": [0.5, 2, np.inf, 2] * 10, "b": X[:, 0] > 0, "c": ["\ud800"] * 20 + ["\0x"] * 20}
    table['{"":null}'] = np.arange(40) % 7
    model = fl.LogisticRegression(categorical=list(table)).fit(table, Y)
    assert reloaded(model, path).terms_ == copy.deepcopy(model).terms_ == model.terms_


def test_parameters_that_json_lacks(path):
    weights = {np.int64(0): np.float32(2), 1: 1}
    model = fl.LogisticRegression(alpha=np.int8(2), class_weight=weights, categorical=pd.Index([]))
    loaded = reloaded(model.fit(X, Y), path)
    assert (loaded.alpha, loaded.class_weight, loaded.categorical) == (2, {0: 2, 1: 1}, [])
    for cv in (KFold(2), list(KFold(2).split(X))):
        loaded = reloaded(fl.LogisticRegressionCV(cv=cv).fit(X, Y), path)
        with pytest.raises((ValueError, TypeError), match="model file does not hold"):
            reloaded(loaded, path).fit(X, Y)
        assert loaded.set_params(cv=2).fit(X, Y).converged_


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_size_does_not_grow_with_the_rows(estimator, path):
    rng = np.random.default_rng(0)
    getattr(fl, estimator)().fit(rng.normal(size=(20_000, 2)), rng.random(20_000) < 0.5).save(path)
    assert path.stat().st_size < 10_000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatting_is_no_edit(path, encoding):
    expected = fl.load(path).coef_
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
    path.write_text(text, encoding, newline="\r\n")
    assert_equal(fl.load(path).coef_, expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[:-9], "cut short"),
        (lambda text: text.replace('"n_columns":3', '"n_columns":4'), "edited or damaged"),
        (lambda text: text.replace('"version":2', '"version":3'), "version 3.*Upgrade"),
        (lambda text: "a,b\n1,2\n", "not a fastlogit model"),
        (lambda text: '["fastlogit",' + "[" * 200_000, "while decoding a JSON array"),
        (
            lambda text: signed(json.loads(text.replace("LogisticRegression", "load"))),
            "unknown est",
        ),
        (lambda text: signed(json.loads(text.replace("[1,3]", "[3,1]"))), r"coef has shape \(3, 1"),
    ],
)
def test_a_bad_file(path, spoil, message):
    path.write_text(spoil(path.read_text()))
    with pytest.raises(ValueError, match=f"Cannot load .*model.json.*{message}"):
        fl.load(path)


def test_an_oversized_file(path):
    os.truncate(path, 2**30 + 1)
    with pytest.raises(ValueError, match="limit is 1,073,741,824"):
        fl.load(path)
    path.unlink()


def test_cut_and_flipped_bytes_never_load_as_another_model(path):
    rng, data, expected = random.Random(0), path.read_bytes(), fl.load(path).predict_proba(X)
    for at in rng.sample(range(len(data) - 1), 300):
        path.write_bytes(data[:at])
        with pytest.raises(ValueError, match="Cannot load"):
            fl.load(path)
        path.write_bytes(data[:at] + rng.randbytes(1) + data[at + 1 :])
        with suppress(ValueError):
            assert_equal(fl.load(path).predict_proba(X), expected)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else list(enumerate(node))[:3]:
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fuzzed_files_with_a_right_checksum_are_refused_or_usable(estimator, path):
    rng = random.Random(estimator)
    original = json.loads((FIXTURES / f"{estimator}.json").read_text())
    rows = json.loads((FIXTURES / "answers.json").read_text())["rows"]
    junk = [None, True, -1, 0, 1, 2, 2**31, 10**30, 10**400, 0.5, -1e308, "", "bool", [], [[]], {}]
    junk += [{"float": "nan"}, {"dict": [[[], 1]]}, {"type": "int64", "shape": [], "values": [1]}]
    refused = 0
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 300))):
        document = copy.deepcopy(original)
        found = list(places(document["model"]))
        (node, key), (other, other_key) = rng.sample(found, 2)
        node[key] = copy.deepcopy(rng.choice([*junk, *[other[other_key]] * 6]))
        if rng.random() < 0.1:
            del node[key]
        path.write_text(signed(document))
        try:
            model = fl.load(path)
        except ValueError as error:
            assert str(error).startswith("Cannot load")
            refused += 1
            continue
        uses = [
            lambda model: model.predict_proba(pd.DataFrame(rows)),
            lambda model: model.scorer()(rows[0]),
            lambda model: model.scorer().catalog({"item": [7, 11]}).top(rows[0]),
            lambda model: hasattr(model, "summary") and str(model.summary()),
            lambda model: hasattr(model, "learn_one") and model.learn_one(rows[0], "yes"),
        ]
        for use in uses:
            with warnings.catch_warnings(action="ignore"), suppress(ValueError, TypeError):
                use(model)
    assert refused > 100


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        fl.LogisticRegression(alpha=5).fit(X, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_writer_that_dies_leaves_the_old_file(path):
    before = path.read_bytes()
    script = (
        "import os, sys, fastlogit; os.fsync = lambda _: os._exit(9);"
        "fastlogit.load(sys.argv[1]).set_params(alpha=5).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_links_and_permissions(path):
    link = path.with_name("current.json")
    link.symlink_to(path)
    path.chmod(0o600)
    fl.LogisticRegression(alpha=5).fit(X, Y).save(link)
    assert link.is_symlink()
    assert (fl.load(path).alpha, stat.S_IMODE(path.stat().st_mode)) == (5, 0o600)
    with pytest.raises(OSError, match="not a regular file"):
        fl.load(path).save(path.parent)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root gives files away")
def test_saving_keeps_the_owner_and_the_group(path):
    os.chown(path, 1234, 5678)
    fl.load(path).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_a_read_only_file_stays(path):
    before = path.read_bytes()
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        fl.LogisticRegression(alpha=5).fit(X, Y).save(path)
    assert path.read_bytes() == before


def test_saving_on_windows_waits_for_a_reader(path, monkeypatch):
    model, replace, refusals = fl.load(path).set_params(alpha=5), os.replace, [1, 2, 3]

    def busy(draft, target):
        if refusals and refusals.pop():
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "replace", busy)
        model.save(path)
    assert fl.load(path).alpha == 5


@pytest.mark.parametrize("kind", [io.BytesIO, io.StringIO])
def test_file_objects(path, kind):
    model, file = fl.load(path), kind()
    model.save(file)
    assert file.getvalue() == (path.read_bytes() if kind is io.BytesIO else path.read_text())
    file.seek(0)
    assert_equal(fl.load(file).coef_, model.coef_)
    with pytest.raises(ValueError, match="is empty"):
        fl.load(file)


REINDENT = "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0)), null, 2))"


@pytest.mark.parametrize("command", [["jq", "."], ["node", "-e", REINDENT]])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_other_tools_may_reindent_a_file(command, estimator, path):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    table = {"id": np.repeat([2**62 + 1, 2**62 + 2], 20), "big": X[:, 0] * 1e19, "x": X[:, 1]}
    model = getattr(fl, estimator)(categorical=["id"]).fit(table, Y + 2**60)
    model.save(path)
    output = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True)
    loaded = fl.load(io.BytesIO(output.stdout))
    assert (loaded.terms_, loaded.get_params()) == (model.terms_, model.get_params())
    assert_equal(loaded.classes_, model.classes_)
    assert_equal(loaded.predict_proba(table), model.predict_proba(table))


def test_a_wide_lasso_has_a_small_file_and_learns_alike(path):
    rng = np.random.default_rng(0)
    wide = sparse.random_array((3000, 200_000), density=1e-4, format="csr", rng=rng)
    y = rng.integers(2, size=3000)
    model = fl.LogisticRegression(alpha=0.8, l1_ratio=1).fit(wide, y)
    loaded = reloaded(model, path)
    assert 0 < np.count_nonzero(model.coef_) < 1000
    assert path.stat().st_size < 150_000
    assert loaded.coef_.tobytes() == model.coef_.tobytes()
    streams = [fl.SGDLogisticRegression.from_model(each) for each in (model, loaded)]
    assert_equal(*(each.partial_fit(wide, y).coef_ for each in streams))
    assert len(pickled := pickle.dumps(model)) < 2 * model.coef_.nbytes
    assert pickle.loads(pickled).coef_.tobytes() == model.coef_.tobytes()
    streams[1] = pickle.loads(pickle.dumps(streams[0]))
    assert_equal(*(each.partial_fit(wide, y).coef_ for each in streams))


def test_a_large_path_is_saved_whole(path):
    wide = np.random.default_rng(0).normal(size=(40, 11_000))
    model = fl.LogisticRegressionCV(alphas=np.geomspace(1e4, 1e3, 10), cv=2).fit(wide, Y)
    assert np.count_nonzero(model.coefs_path_) > 100_000
    assert_equal(reloaded(model, path).coefs_path_, model.coefs_path_)


def read_as_documented(array):
    data, values = io.BytesIO(base64.b64decode(array["base64"], validate=True)), []
    if not array.get("packed"):
        return data.read()
    while tag := data.read(1):
        if tag[0] == 255:
            values.append(data.read(8))
        else:
            values.append(
                bytes(8) * (tag[0] + 1) if tag[0] < 128 else np.float64(2) ** (tag[0] - 192)
            )
    return b"".join(values)


@pytest.mark.parametrize("n_zeros", [0, 1, 2, 127, 128, 129, 3000])
def test_arrays_are_written_as_documented_and_keep_every_bit(n_zeros, path):
    odd = [-0.0, np.nan, np.inf, 5e-324, -1.0, 0.1, *2.0 ** np.arange(-66, 66)]
    model = fl.load(path)
    model.history_ = np.r_[np.zeros(n_zeros), odd, 0, 3, np.zeros(n_zeros)][n_zeros % 3 :]
    expected = model.history_.tobytes()
    assert reloaded(model, path).history_.tobytes() == expected
    assert pickle.loads(pickle.dumps(model)).history_.tobytes() == expected
    written = json.loads(path.read_text())["model"]["state"]["history"]
    assert written.get("packed", False) == (n_zeros > 2)
    assert read_as_documented(written) == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ({"base64": "AAAA*AAAAAA="}, "not valid base64"),
        ({"base64": "AAAAAAAAAA="}, "not valid base64"),
        ({"base64": "é==="}, "not valid base64"),
        ({"base64": "AAAAAAAAAA=="}, "ends in the middle of a value"),
        ({"base64": "AQ==", "packed": True}, "as many values as its shape"),
        ({"base64": "/wAA", "packed": True}, "as many values as its shape"),
        ({"base64": "AAA=", "packed": True}, "as many values as its shape"),
        ({"base64": "", "packed": True}, "as many values as its shape"),
    ],
)
def test_a_bad_array_with_a_right_checksum(array, message, path):
    document = json.loads(path.read_text())
    document["model"]["intercept"] = {"type": "float64", "shape": [1]} | array
    path.write_text(signed(document))
    with pytest.raises(ValueError, match=f"intercept .*{message}"):
        fl.load(path)


def test_a_packed_array_is_not_allocated_by_a_shape_that_its_bytes_cannot_fill(path):
    document = json.loads(path.read_text())
    document["model"]["coef"] = {"type": "bool", "shape": [2**30], "base64": "fw==", "packed": True}
    path.write_text(signed(document))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="coef does not hold as many values as its shape"):
            fl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_an_empty_array_survives_a_file_and_a_pickle(path):
    model = fl.load(path)
    model.history_ = np.empty(0)
    assert reloaded(model, path).history_.shape == (0,)
    assert pickle.loads(pickle.dumps(model)).history_.shape == (0,)


def test_a_loaded_fit_goes_on_learning_as_the_original_does(case, path):
    streams = []
    for model in (case.model, reloaded(case.model, path)):
        if not hasattr(model, "learn_one"):
            model = fl.SGDLogisticRegression.from_model(model)
        model = copy.copy(model)
        for at, row in enumerate(case.rows):
            model.learn_one(row, model.classes_[at % 2])
        streams.append(model.coef_)
    assert_equal(*streams)


def test_parameters_by_column_keep_their_labels(tmp_path):
    X, y = {"a": [1, 2, 3, 4], "b": [1, 0, 0, 2]}, [0, 1, 0, 1]
    factors, bounds = pd.Series({"b": 9.0, "a": 1.0}), {"a": np.array([0, np.inf])}
    fl.LogisticRegression(penalty_factor=factors, bounds=bounds).fit(X, y).save(tmp_path / "m.json")
    loaded = fl.load(tmp_path / "m.json")
    assert (loaded.penalty_factor, loaded.bounds) == ({"a": 1, "b": 9}, {"a": [0, np.inf]})
