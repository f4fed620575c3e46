import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastlogit as fl
from fastlogit._data.columns import read_levels
from fastlogit._data.fit_inputs import learn_design, plain_design, survey
from fastlogit._data.growth import grow_for_table
from fastlogit._data.inputs import TableOptions, make_design, read_table
from fastlogit._data.lowering import schema_from_survey
from fastlogit._data.survey import merge_surveys
from fastlogit._warnings import UnseenLevelWarning

PLAIN = TableOptions()
INDICATOR = TableOptions(missing="indicator")


def retyped(dtype):
    def build(data):
        texts = [name for name in data if any(isinstance(value, str) for value in data[name])]
        return pd.DataFrame(data).astype(dict.fromkeys(texts, dtype))

    return build


def chunked(data):
    def encoded(values):
        part = pa.array(values, pa.array(whole).type)
        return part.dictionary_encode() if part.type == pa.string() else part

    columns = {}
    for name, whole in data.items():
        columns[name] = pa.chunked_array([encoded(whole[:2]), encoded(whole[2:])])
    return pa.table(columns)


MAKERS = {
    "dict": dict,
    "arrays": lambda data: {name: np.array(values) for name, values in data.items()},
    "pandas": pd.DataFrame,
    "object": lambda data: pd.DataFrame(data, dtype=object),
    "python text": retyped("string[python]"),
    "nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "category": retyped("category"),
    "polars": pl.DataFrame,
    "polars category": lambda data: pl.DataFrame(data).cast({pl.String: pl.Categorical}),
    "arrow": pa.table,
    "arrow views": lambda data: pa.table(pl.DataFrame(data)),
    "arrow batch": pa.record_batch,
    "arrow chunks": chunked,
}
DATA = {
    "gold": [1.5, 2.0, 4.0, 8.0, 3.0],
    "region": ["west", "east", "north", "east", "west"],
    "paid": [True, False, True, True, False],
    "item": [11, 7, 7, 11, 11],
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def by_name(schema, design):
    return dict(zip(schema.term_names(), design.dense(0, design.n_rows).T.tolist(), strict=True))


@pytest.mark.parametrize("copies", [1, 300])
def test_terms(make, copies):
    data = {name: values * copies for name, values in DATA.items()}
    schema, design = learn_design(make(data), TableOptions(categorical=["item"]))
    expected = {
        "gold": DATA["gold"],
        "region[east]": [0, 1, 0, 1, 0],
        "region[north]": [0, 0, 1, 0, 0],
        "region[west]": [1, 0, 0, 0, 1],
        "paid": [1, 0, 1, 1, 0],
        "item[7]": [0, 1, 1, 0, 0],
        "item[11]": [1, 0, 0, 1, 1],
    }
    expected = {name: values * copies for name, values in expected.items()}
    assert list(by_name(schema, design).items()) == list(expected.items())
    assert all(factor.complete for factor in design.factors)
    shuffled = make({"extra": [datetime.date.today()] * 5 * copies} | dict(reversed(data.items())))
    assert by_name(schema, make_design(shuffled, pickle.loads(pickle.dumps(schema)))) == expected


@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize("listed", [False, True])
def test_missing_values(make, name, listed):
    data = DATA | {name: [*DATA[name][:3], None, DATA[name][4]]}
    categorical = [name] if listed else None
    schema = learn_design(make(DATA), TableOptions(categorical))[0]
    with pytest.raises(ValueError, match=f"row 3, column '{name}'"):
        learn_design(make(data), TableOptions(categorical))[1].check_finite()
    with pytest.raises(ValueError, match=f"row 13, column '{name}'"):
        make_design(make(data), schema, first_row=10).check_finite()
    terms = by_name(*learn_design(make(data), TableOptions(categorical, missing="indicator")))
    assert terms[f"{name}[<missing>]"] == [0, 0, 0, 1, 0]
    if name in terms:
        assert terms[name][3] == np.mean([value for value in data[name] if value is not None])


def test_missing_value_first_met_at_predict(make):
    new = make(DATA | {"gold": [None, 1.0, 1.0, 1.0, 1.0], "region": [None] * 5})
    schema = learn_design(make(DATA), INDICATOR)[0]
    with pytest.warns(UnseenLevelWarning, match="missing value in column 'gold'.*'region'"):
        assert make_design(new, schema).dense(0, 1)[0, :4].tolist() == [3.7, 0, 0, 0]
    schema = learn_design(make(DATA), INDICATOR._replace(drop_reference=True))[0]
    with pytest.raises(ValueError, match="missing value at row 0, column 'gold'"):
        make_design(new, schema)


def test_unseen_levels_and_changed_types(make):
    schema = learn_design(make(DATA), TableOptions(["item"]))[0]
    new = make(DATA | {"region": ["west", "south", "south", "east", "west"]})
    with pytest.warns(UnseenLevelWarning, match="'south' in column 'region'") as caught:
        factor = make_design(new, schema).factors[0]
    assert len(caught) == 1 and factor.terms.tolist() == [3, -1, -1, 1, 3] and not factor.complete
    with pytest.raises(ValueError, match="'south' at row 1, column 'region'"):
        make_design(new, learn_design(make(DATA), TableOptions(drop_reference=True))[0])
    for name, values in {"item": ["11"] * 5, "region": [1] * 5, "gold": ["1"] * 5}.items():
        with pytest.raises(ValueError, match=f"olumn '{name}'.* text"):
            make_design(make(DATA | {name: values}), schema)
    floats = make_design(make(DATA | {"item": [11.0] * 5}), schema)
    assert by_name(schema, floats)["item[11]"] == [1] * 5
    with pytest.raises(ValueError, match="lacks the column 'paid'"):
        make_design(make({name: DATA[name] for name in DATA if name != "paid"}), schema)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1,5", "2,25"], "numbers as text"),
        (["12", "n/a"], "numbers as text .'n/a'"),
        (["$1,200.50", "15 %", "−3"], "numbers as text"),
        ([f"{size} kg" for size in range(30)] * 2, "numbers as text"),
        (["1", "2", "a"], "numbers as text .'a'"),  # The header has come again.
        (["0", "1", "2"] * 40 + ["about 2"], "numbers as text .'about 2'"),
        (["0", "1", "#DIV/0!"], "numbers as text"),
        (["<0.5", "0.75", "1.5", "2.25", "trace"], "numbers as text"),
        (["1,23,456", "1 234,5", "(12)", "1e5"], "numbers as text"),
        ([*map(str, range(30)), "30+", "refused"] * 2, "numbers as text"),
        (["2024-01-02", "2024-01-03 10:00"], "dates"),
        (["['sword', 'bow']", "[]"], "lists"),
        (["1/2/24", "3.4.2024", "05.06.24"], "dates"),
        (["m", "M", "f"], "spelt two ways"),
        ([f"player-{number}" for number in range(40)], "identifier"),
        (["east", "East "], "spelt two ways"),
        (["caf\u00e9", "cafe\u0301"], "spelt two ways"),
        (["EWR", "ＥＷＲ"], "spelt two ways"),
        (["EWR", "<b>EWR</b>&nbsp;"], "spelt two ways"),
    ],
)
def test_text_that_is_no_category(values, cause):
    with pytest.raises(ValueError, match=f"column 'a'.*{cause}"):
        learn_design({"a": values}, PLAIN)
    assert learn_design({"a": values}, TableOptions("a"))[0].n_terms == len(set(values))


@pytest.mark.parametrize(
    "text",
    [
        *("1st 2nd", "4 f r", "18-24 25-34 65+", "0 1 2 3+", "<25 25-35 >35", "<7.25 >=7.25"),
        *("24- 25+", "K 1 2 3", "3 4 6 rotary", "1.3.1 1.4.0 2.10.0", "AA Aa aa", "x7Kq2 X7kq2"),
        " ".join(f"{rank}{suit}" for rank in [*range(2, 11), *"JQKA"] for suit in "CDHS"),
    ],
)
def test_ordinary_levels(text):
    levels = text.split()
    assert learn_design({"a": levels * 3}, PLAIN)[0].features[0].levels == tuple(sorted(levels))


@pytest.mark.parametrize("value", [datetime.datetime(2024, 1, 2), datetime.timedelta(1)])
def test_dates_are_refused(make, value):
    with pytest.raises(TypeError, match="Column 'when' holds dates"):
        learn_design(make({"when": [value] * 3}), PLAIN)


@pytest.mark.parametrize("kind", ["dict", "pandas", "pandas arrow", "polars", "arrow"])
def test_decimals_are_numbers(kind):
    data = MAKERS[kind]({"price": [decimal.Decimal("1.5")] * 3})
    assert by_name(*learn_design(data, PLAIN)) == {"price": [1.5] * 3}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.Categorical(["low", "high"], ["none", "low", "high"])}),
        pl.DataFrame({"a": pl.Series(["low", "high"], dtype=pl.Enum(["none", "low", "high"]))}),
        pa.table({"a": pa.DictionaryArray.from_arrays([1, 2], ["x", "low", "high"], ordered=True)}),
    ],
)
def test_declared_order_and_reference(frame):
    options = TableOptions(drop_reference=True)
    schema, design = learn_design(frame, options)
    assert schema.reference_levels() == {"a": "low"} and not design.factors[0].complete
    assert by_name(schema, design) == {"a[high]": [0, 1]}
    chosen = learn_design(frame, options._replace(reference={"a": "high"}))
    assert by_name(*chosen) == {"a[low]": [1, 0]}
    with pytest.raises(ValueError, match="reference= gives 'none'"):
        learn_design(frame, options._replace(reference={"a": "none"}))


def test_intervals_are_named_levels():
    frame = pd.DataFrame({"age": pd.cut([5, 50, 15], [0, 9, 18, 99])})
    assert learn_design(frame, PLAIN)[0].features[0].levels == ("(0, 9]", "(9, 18]", "(18, 99]")


PAIRS = [("region", "item"), ("gold", "region"), ("item", "paid"), ("gold", "gold")]


@pytest.mark.parametrize("drop", [False, True])
def test_interactions_are_products(drop):
    data = DATA | {"gold": [None, 2.0, 4.0, 8.0, 3.0], "item": [11, 7, None, 11, 11]}
    schema, design = learn_design(data, TableOptions(["item"], PAIRS, "indicator", drop))
    terms = by_name(schema, design)
    crossed = [name for name in terms if ":" in name]
    assert len(crossed) == (4 + 2 + 2 + 1 if drop else 9 + 3 + 3 + 1)
    for name in crossed:
        assert terms[name] == np.prod([terms[part] for part in name.split(":")], axis=0).tolist()
    for factor in design.factors:
        ones = design.dense(0, 5)[:, factor.start : factor.stop].sum(axis=1) == 1
        assert not factor.complete or ones.all()
    assert [each.parents for each in schema.attributes()[4:]] == [(1, 3), (0, 1), (3, 2), (0, 0)]


def test_too_many_terms():
    ids = np.arange(3000)
    with pytest.raises(ValueError, match=r"9,000,000 of them from 'a:b'; the limit"):
        learn_design({"a": ids, "b": ids}, TableOptions(["a", "b"], [("a", "b")]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TableOptions(["nope"]), "categorical= names 'nope'"),
        (TableOptions([True, False]), "categorical= names True"),
        (TableOptions(interactions=("gold", "paid")), "pairs of columns"),
        (TableOptions(interactions=[("region", "region")]), "with itself"),
        (TableOptions(missing="drop"), "missing= must be"),
        (TableOptions(reference={"gold": 1}), "not categorical"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        learn_design(DATA, options)


def test_bad_tables():
    for table, message in [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows"),
        ({"a": [1, "x"]}, "'a' mixes numbers"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
    ]:
        with pytest.raises(ValueError, match=message):
            learn_design(table, PLAIN)


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_arrays_with_options(dtype):
    X = np.array([[1.5, "u"], [2, "v"]], dtype=dtype)
    schema, design = learn_design(X, TableOptions([1], [(0, -1)]))
    expected = {"x0": [1.5, 2], "x1[u]": [1, 0], "x1[v]": [0, 1]}
    expected |= {"x0:x1[u]": [1.5, 0], "x0:x1[v]": [0, 2]}
    assert by_name(schema, design) == by_name(schema, make_design(X, schema)) == expected


def test_float_columns_are_not_copied():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(9, 3)))
    frame = pd.DataFrame(X, columns=list("abc"), copy=False)
    schema, design = learn_design(frame, PLAIN)
    assert np.shares_memory(design.matrix, X)
    assert pickle.loads(pickle.dumps(design.describe))(1) == "column 'b'"
    np.testing.assert_array_equal(make_design(X, schema).dense(0, 9), X)
    np.testing.assert_array_equal(make_design(frame[list("cab")], schema).dense(0, 9), X)
    np.testing.assert_array_equal(make_design(frame[list("cab")].copy(), schema).dense(0, 9), X)
    columns = {"a": X[:, 0], "b": X[:, 1].astype("f4")}
    for table in (columns, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        for name, column in zip("ab", learn_design(table, PLAIN)[1].columns, strict=True):
            assert np.shares_memory(column.values, np.asarray(table[name]))


def test_surveys_merge_to_the_whole(make):
    data = DATA | {"gold": [1.0, 2.0, None, None, 6.0], "region": ["w", "e", None, None, "n"]}
    options = TableOptions(["item"], PAIRS, "indicator")
    parts = [
        {name: values[start:stop] for name, values in data.items()}
        for start, stop in [(0, 0), (0, 2), (2, 4), (4, 5)]
    ]
    parts[-1] = dict(reversed(parts[-1].items()))
    surveys = [pickle.loads(pickle.dumps(survey(make(part), options))) for part in parts]
    schema = schema_from_survey(merge_surveys(surveys), options, visit=None)
    whole, design = learn_design(data, options)
    assert schema == whole
    stacked = np.vstack([make_design(make(part), schema).dense(0, 5) for part in parts])
    np.testing.assert_array_equal(stacked, design.dense(0, 5))


def test_batches_that_disagree():
    first = survey({"a": [1.0]}, PLAIN)
    for batch, message in [({"b": [1.0]}, "other columns"), ({"a": ["u"]}, "'a' changes")]:
        with pytest.raises(ValueError, match=message):
            merge_surveys([first, survey(batch, PLAIN)])


def test_a_stream_extends_its_schema():
    data = DATA | {"region": ["west", None, "north", "east", "west"]}
    schema, design = learn_design(data, TableOptions(["item"], PAIRS, "indicator"))
    assert grow_for_table(read_table(data, schema), schema) == (schema, None)
    new = {"gold": [None], "region": ["south"], "paid": [True], "item": [3]}
    larger, moved = grow_for_table(read_table(new, schema), schema)
    added = make_design(new, larger)
    assert np.array(larger.term_names())[moved].tolist() == schema.term_names()
    np.testing.assert_array_equal(
        make_design(data, larger).dense(0, 5)[:, moved], design.dense(0, 5)
    )
    terms = by_name(larger, added)
    assert terms["region[south]:item[3]"] == terms["gold[<missing>]"] == [1]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("n_rows", [1, 30, 1001, 20_001])
@pytest.mark.parametrize("types", ["ddd", "fff", "dqd", "f?Bd", "dd?dddd"])
def test_numeric_frames_read_alike_at_any_length(library, n_rows, types):
    rng = np.random.default_rng(0)
    data = {f"c{at}": (3 * rng.random(n_rows)).astype(kind) for at, kind in enumerate(types)}
    expected = np.column_stack(list(data.values())).astype(float)
    schema, design = learn_design(library(data), PLAIN)
    np.testing.assert_array_equal(design.dense(0, n_rows), expected)
    shuffled = library({"extra": np.ones(n_rows)} | dict(reversed(data.items())))
    np.testing.assert_array_equal(make_design(shuffled, schema).dense(0, n_rows), expected)


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_a_null_among_floats_is_named(library):
    with pytest.raises(ValueError, match=r"missing value .* row 1, column 'b'"):
        learn_design(library({"a": [1.0, 2.0], "b": [3.0, None]}), PLAIN)
    wide = {name: [1.0, None if name == "b" else 2.0] for name in "abcdef"} | {"g": ["u", "v"]}
    with pytest.raises(ValueError, match=r"missing value .* row 1, column 'b'"):
        learn_design(table := library(wide), PLAIN)
    assert table.shape == (2, 7)


def test_a_word_among_numbers_is_judged_by_all_the_batches():
    def schema(*batches):
        merged = merge_surveys(survey({"a": batch}, PLAIN) for batch in batches)
        return schema_from_survey(merged, PLAIN, visit=None)

    numbers = ["0", "1", "2"] * 50
    assert schema([*numbers, "K"], ["K"] * 20).n_terms == schema(numbers, ["3+"]).n_terms == 4
    with pytest.raises(ValueError, match=r"numbers as text .'total'"):
        schema(numbers, ["total"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_value_passes_and_the_next_does_not(dtype, sign):
    X = np.zeros((37, 3), dtype)
    X[-1, -1] = sign * min(1e140, float(np.finfo(dtype).max))
    plain_design(X).check_finite()
    with np.errstate(over="ignore"):
        beyond = np.nextafter(X[-1, -1], dtype(sign * np.inf))
    for X[-1, -1] in (beyond, sign * np.nan):
        with pytest.raises(ValueError, match="row 36, column 2"):
            plain_design(X).check_finite()


@pytest.mark.filterwarnings("error")
def test_a_saved_row_index_is_named():
    frame, y = pd.DataFrame({"x": [1.0, 2, 3, 4]}, index=[7, 1, 3, 2]), [0, 1, 0, 1]
    read_back = frame.reset_index(names="Unnamed: 0")
    for X in (read_back, pa.Table.from_pandas(frame), pl.read_csv(frame.to_csv().encode())):
        for formula in (None, "~ ."):
            with pytest.warns(UserWarning, match="looks like a row index"):
                fl.LogisticRegression(formula=formula).fit(X, y)
        assert fl.LogisticRegression(formula="~ x").fit(X, y).terms_ == ["intercept", "x"]


@pytest.mark.parametrize("kind", ["string", "large_string", "string_view", "String", "Categorical"])
@pytest.mark.parametrize("n_rows", [0, 40, 9000])
def test_text_is_read_from_sliced_chunks_with_nulls(kind, n_rows):
    texts = [None, "", "é", "日本語のテキスト", *("\0" * n for n in range(1, 18))]
    texts += [f"{'x' * (at % 20)}{at}" for at in range(n_rows // 9)]
    values = [texts[at] for at in np.random.default_rng(0).integers(len(texts), size=n_rows + 3)]
    parts = values[:3], values[:0], values[3:]
    if hasattr(pl, kind):
        column = pl.concat([pl.Series(each, dtype=getattr(pl, kind)) for each in parts])
    else:
        column = pa.chunked_array([pa.array(each, getattr(pa, kind)()) for each in parts])
    for start in (1, 3, 14):
        found = read_levels(column[start:], "x")
        assert found.levels == list(dict.fromkeys(values[start:]))
        assert [found.levels[code] for code in found.codes] == values[start:]
        assert found.typed == (kind == "Categorical")
