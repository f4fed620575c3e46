import json
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from serving.released_pickles import FOLDER, answers

EXPECTED = json.loads((FOLDER / "answers.json").read_text())
# The stream has met no missing value, and is asked about some.
pytestmark = pytest.mark.filterwarnings("ignore::fastlogit.UnseenLevelWarning")


def assert_whole(name, found):
    seen = json.loads(json.dumps(answers(name, found)))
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
