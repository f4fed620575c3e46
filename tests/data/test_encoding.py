"""The description that the encoders read, against terms that are written out."""

import pickle

import pytest

from fastlogit._data.encoding import UNSEEN, Product
from fastlogit._data.fit_inputs import learn_design
from fastlogit._data.inputs import TableOptions

DATA = {
    "gold": [1.0, None, 5.0, 3.0],
    "role": ["mage", "rogue", None, "thief"],
    "item": ["axe", "bow", "bow", "cap"],
}
OPTIONS = TableOptions(
    interactions=[("role", "item"), ("gold", "gold")], missing="indicator", drop_reference=True
)


@pytest.fixture
def schema():
    return learn_design(DATA, OPTIONS)[0]


def test_variables_and_products(schema):
    encoding = schema.encoding
    assert [(v.kind, v.column, v.width, v.missing_slot) for v in encoding.variables] == [
        ("number", 0, 1, 0),
        ("level", 1, 3, 2),
        ("level", 2, 2, UNSEEN),
        ("is_missing", 0, 1, 0),
    ]
    assert encoding.products == (
        Product(0, 1, (0,)),
        Product(1, 2, (3,)),
        Product(2, 5, (1,)),
        Product(5, 7, (2,)),
        Product(7, 13, (1, 2), (1, 3)),
        Product(13, 14, (0, 0), (1, 1)),
    )
    assert encoding.numeric_terms() == [0, 13]


def test_a_pickle_leaves_the_encoding_out(schema):
    encoding, pickled = schema.encoding, pickle.dumps(schema)
    assert b"Product" not in pickled and pickle.loads(pickled).encoding == encoding
