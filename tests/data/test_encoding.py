"""The description that the encoders read, against terms that are written out."""

import pickle

import numpy as np
import pytest

from fastlogit._data.columns import as_level
from fastlogit._data.encoding import UNSEEN, Product
from fastlogit._data.inputs import TableOptions, learn_design, make_design
from fastlogit._kernels.row_reader import RowReader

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


def test_the_table_and_the_row_reader_multiply_any_number_of_variables(schema):
    """No option makes such a product, so this one is added: role, gold, item and gold."""
    product = Product(start=14, stop=20, variables=(1, 0, 2, 0), strides=(1, 3, 3, 6))
    larger = schema._replace(n_terms=20)
    larger.encoding = schema.encoding._replace(products=(*schema.encoding.products, product))
    expected = np.zeros((4, 6))
    expected[1, 0], expected[2, 2], expected[3, 4] = 3**2, 5**2, 3**2  # The mean of gold is 3.
    np.testing.assert_array_equal(make_design(DATA, larger).dense(0, 4)[:, 14:], expected)
    reader, rows = RowReader(larger, as_level), np.zeros((4, 20))
    for row, cells in zip(rows, zip(*DATA.values(), strict=True), strict=True):
        terms, values = reader.entries(cells)
        row[terms] = values
    np.testing.assert_array_equal(rows[:, 14:], expected)
