"""One column from any library, read as numbers or as coded levels."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.arrays import as_array, as_reals
from fastlogit._data.encoding import AT_MIDNIGHT, Level
from fastlogit._kernels.encode import (
    factorize,
    factorize_texts,
    objects_as_floats,
    recode,
    types_of,
    used_codes,
)
from fastlogit._typing import Array, Codes, Indices, Reals

POLARS_PLAIN = frozenset(
    ("Float64", "Float32", "Boolean", *(f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64)))
)
# A shorter Categorical of polars is coded sooner as text than by asking for its codes and levels.
FEWEST_CODED_BY_POLARS = 8000
FEWEST_CODED_BY_ARROW = 100  # Shorter columns are coded sooner as Python objects than by a query.
ARROW_TEXT = frozenset(("string", "large_string", "string_view"))
LEVELS_LISTED_PER_TAKE = 50  # Listing this many levels costs about as much as one `take` call.


class TimeError(TypeError):
    """A column holds times. `times.py` reads them where levels are wanted."""


class Numbers(NamedTuple):
    values: Reals  # A missing value is NaN.
    nullable: bool = False  # Whether they were converted from a type that has nulls.


class Categories(NamedTuple):
    """A categorical column, as a code for each row and the level of each code that occurs."""

    codes: Array  # A null has a code outside range(n_codes), which counts as `n_codes`.
    n_codes: int
    used: Indices  # The codes that occur.
    levels: list[Level | None]  # The level of each used code, or None if missing. Two may be equal.
    typed: bool = False  # Whether the column's own type says that it is categorical.
    order: Callable[[], list[Any]] | None = None  # Gives the levels that this type declares.

    def mapped(self, targets: list[int] | Codes) -> Codes:
        """For each row, the target of its level."""
        return recode(self.codes, self.n_codes, self.used, targets)

    @classmethod
    def of_codes(cls, codes: Codes, levels: list[Any], typed: bool = False) -> Categories:
        """From codes that are positions in `levels`, all of which occur."""
        return cls(codes, len(levels), np.arange(len(levels)), levels, typed)

    def first_row(self, level: Level | None) -> int:
        return int(self.mapped([each == level for each in self.levels]).argmax())

    def count_rows(self, levels: list[Level | None]) -> int:
        wanted = set(levels)
        return int(self.mapped([each in wanted for each in self.levels]).sum())


def unwrap(values: Any) -> Any:
    """A NumPy array where that loses nothing, and otherwise the library's own column."""
    library = _library(values)
    if library == "pandas":
        if isinstance(values.dtype, np.dtype):
            return values.to_numpy()
        return getattr(values, "array", values)
    if library == "polars":
        kind = _polars_kind(values.dtype)
        as_numpy = kind == "time" or (kind == "plain" and not values.null_count())
        return values.to_numpy() if as_numpy else values
    if library == "pyarrow":
        if not hasattr(values, "num_chunks"):
            values = sys.modules["pyarrow"].chunked_array([values])
        if getattr(values.type, "extension_name", None) == "arrow.bool8":
            values = values.cast("int8").cast("bool")
        kind = arrow_kind(values.type)
        as_numpy = kind == "time" or (kind == "plain" and not values.null_count)
        return values.to_numpy() if as_numpy else values
    return as_array(values)


def read_column(values: Any, place: str, as_levels: bool = False) -> Numbers | Categories:
    """Text and categorical types give levels; so do numbers, with `as_levels`."""
    if type(values) is not np.ndarray:
        values = unwrap(values)
    if isinstance(values, np.ndarray):
        return _read_array(values, place, as_levels)
    library = _library(values)
    if library == "pandas":
        return _read_pandas(values, place, as_levels)
    polars = library == "polars"
    dtype = values.dtype if polars else values.type
    kind = _polars_kind(dtype) if polars else arrow_kind(dtype)
    if kind in ("plain", "wide") and not as_levels:
        floats = values.cast(float) if polars else values.cast("float64", safe=False)
        return Numbers(floats.to_numpy(), nullable=True)
    if kind == "nested":
        raise TypeError(f"{_capitalized(place)} has type {dtype}, not numbers or text.")
    return _read_polars(values, dtype, place) if polars else _read_arrow(values, place)


def is_boolean(values: Any) -> bool:
    """Whether a column has a library's type for booleans, or holds them as objects."""
    values = unwrap(values)
    if isinstance(values, np.ndarray):
        if values.dtype != object:
            return bool(values.dtype.kind == "b")
        return all(isinstance(each, bool | np.bool) or is_missing(each) for each in values)
    dtype = values.type if _library(values) == "pyarrow" else values.dtype
    return str(dtype).lower().startswith(("bool", "sparse[bool"))


def read_levels(values: Any, place: str) -> Categories:
    column = read_column(values, place, as_levels=True)
    assert isinstance(column, Categories)
    return column


def read_numbers(values: Any, place: str, first_row: int = 0) -> Numbers:
    column = read_column(values, place)
    if isinstance(column, Numbers):
        return column
    if texts := [level for level in column.levels if isinstance(level, str)]:
        text = next((text for text in texts if not _parses(text)), texts[0])
        raise ValueError(
            f"{_capitalized(place)} must hold numbers, but has the text {text!r} at row "
            f"{first_row + column.first_row(text)} (counting from 0)."
        )
    numbers = np.array(column.levels, dtype=np.float64)
    return Numbers(numbers[column.mapped(list(range(len(numbers))))], nullable=True)


def as_level(value: Any) -> Level | None:
    """A value of a categorical type as plain data; an interval, for one, becomes its text."""
    if isinstance(value, np.generic):
        if isinstance(value, np.datetime64):
            return _spell_numpy_time(value)
        value = value.item()
    if type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if is_missing(value):
        return None
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "__float__"):
        return int(value) if float(value).is_integer() else float(value)
    if hasattr(value, "date") and hasattr(value, "fold") and not value.fold:
        # A midnight stands for its date, unless the clocks went back and it came twice.
        return re.sub(AT_MIDNIGHT, "", str(value))
    return str(value)


def _spell_numpy_time(value: np.datetime64) -> str | None:
    """As Python and pandas spell the same time, with 0, 6 or 9 decimals."""
    if np.isnat(value):
        return None
    if np.datetime_data(value.dtype)[0] in "YMWD":
        return str(value)
    day, _, clock = str(value + np.timedelta64(0, "s")).partition("T")
    clock, _, decimals = clock.partition(".")
    if decimals := decimals.rstrip("0"):
        clock += "." + decimals.ljust(6 if len(decimals) <= 6 else 9, "0")
    return re.sub(AT_MIDNIGHT, "", f"{day} {clock}")


def _read_array(values: Array, place: str, as_levels: bool) -> Numbers | Categories:
    if values.ndim != 1:
        raise ValueError(
            f"{_capitalized(place)} must be a vector, but its shape is {values.shape}."
        )
    kind = values.dtype.kind
    if kind in "mM":
        raise _time_error(place)
    if kind == "c" or (kind in "fiub" and not as_levels):
        return Numbers(as_reals(values))
    if kind in "TV":
        values, kind = values.astype(object), "O"
    if kind == "O" and not as_levels and not (len(values) and isinstance(values[0], str)):
        if (floats := objects_as_floats(values, allow_none=True)) is not None:
            return Numbers(floats, nullable=True)
        types = types_of(values)
        if not any(issubclass(each, text_types()) for each in types):
            check_objects(values, place)
            values = np.array([None if is_missing(value) else value for value in values])
            return Numbers(values.astype(np.float64), nullable=True)
    try:
        codes, first_rows = factorize(values)
    except TypeError:  # A value cannot be hashed.
        check_objects(values, place)
        raise
    distinct = values[first_rows].tolist()
    if kind == "O" and not types_of(distinct) <= {str, int, float, type(None)}:
        check_objects(values, place)
    return Categories.of_codes(codes, plain_levels(distinct))


def _read_pandas(values: Any, place: str, as_levels: bool) -> Numbers | Categories:
    dtype = values.dtype
    if dtype.name == "category":
        categories = dtype.categories
        every = partial(pandas_list, categories)
        return _coded(values.codes, len(categories), every, categories.take, ordered=True)
    if dtype.kind in "fiub" and not as_levels:
        return Numbers(values.to_numpy(dtype=np.float64, na_value=np.nan), nullable=True)
    if dtype.kind in "mM" or dtype.name.startswith("period"):
        raise _time_error(place)
    if hasattr(dtype, "pyarrow_dtype"):
        return read_column(values.__arrow_array__(), place, as_levels)
    if getattr(dtype, "storage", None) == "pyarrow":  # This is pandas' own type for text.
        return Categories.of_codes(*factorize_texts(values.__arrow_array__()))
    return _read_array(np.asarray(values, dtype=object), place, as_levels)


def pandas_list(index: Any) -> list[Any]:
    """`index.tolist()`, which for text that Arrow holds takes four times as long."""
    if getattr(index.dtype, "storage", None) == "pyarrow":
        text = index.array.__arrow_array__()
        if not text.null_count:
            return text.to_pylist()  # type: ignore[no-any-return]
    return index.tolist()  # type: ignore[no-any-return]


def _read_polars(values: Any, dtype: Any, place: str) -> Categories:
    polars = sys.modules["polars"]
    if isinstance(dtype, polars.Enum):
        names = dtype.categories
        codes = _physical_codes(values).astype(np.int32, copy=False)
        return _coded(codes, len(names), names.to_list, names.__getitem__, ordered=True)
    typed = isinstance(dtype, polars.Categorical)
    if typed and len(values) >= FEWEST_CODED_BY_POLARS:
        # Polars shares its codes among columns, so they are numbered afresh.
        codes, first_rows = factorize(_physical_codes(values))
        levels = values[first_rows].to_list()  # `gather` would plan a query.
    elif (typed or isinstance(dtype, polars.String)) and hasattr(values, "__arrow_c_stream__"):
        codes, levels = factorize_texts(values.cast(polars.String) if typed else values)
    else:
        return _read_objects(values.to_list(), place)._replace(typed=typed)
    return Categories.of_codes(codes, levels, typed)


def _physical_codes(values: Any) -> Array:
    """Those of polars' Enum or Categorical, with -1 for a null."""
    codes = values.to_physical()
    found: Array = (codes.cast(int).fill_null(-1) if codes.null_count() else codes).to_numpy()
    return found


def _read_objects(values: list[Any], place: str) -> Categories:
    return read_levels(np.fromiter(values, object, len(values)), place)


def _read_arrow(values: Any, place: str) -> Categories:
    pyarrow = sys.modules["pyarrow"]
    if str(values.type) in ARROW_TEXT:
        return Categories.of_codes(*factorize_texts(values))
    typed = pyarrow.types.is_dictionary(values.type)
    is_short = len(values) < FEWEST_CODED_BY_ARROW and not typed
    is_extension = isinstance(values.type, pyarrow.BaseExtensionType)  # Arrow cannot code these.
    if is_short or is_extension or values.null_count == len(values):
        return _read_objects(values.to_pylist(), place)
    coded = values if typed else values.dictionary_encode()
    if coded.num_chunks > 1 and coded.type.index_type.bit_width < 32:
        # The chunks' dictionaries may together have more levels than their own indices can count.
        wider = pyarrow.dictionary(pyarrow.int32(), coded.type.value_type, coded.type.ordered)
        coded = coded.cast(wider)
    coded = coded.chunk(0) if coded.num_chunks == 1 else coded.combine_chunks()
    categories, indices = coded.dictionary, coded.indices
    if not pyarrow.types.is_signed_integer(indices.type):
        indices = indices.cast(pyarrow.int64())
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    ordered = coded.type.ordered
    return _coded(codes, len(categories), categories.tolist, categories.take, ordered, typed)


def _coded(
    codes: Array,
    n_codes: int,
    every: Callable[[], list[Any]],
    take: Callable[[Indices], Any],
    ordered: bool,
    typed: bool = True,
) -> Categories:
    """`every` lists the levels of all codes; `take` gives a library's column of some."""
    used = used_codes(codes, n_codes)
    has_nulls = len(used) > 0 and used.item(-1) == n_codes
    n_present = len(used) - has_nulls
    if n_codes <= LEVELS_LISTED_PER_TAKE + 2 * n_present:
        found = every()
        every = found.copy  # A fit asks for the order, and need not list the levels again.
        if n_present < n_codes:
            found = list(map(found.__getitem__, used[:n_present].tolist()))
    else:
        taken = take(used[:n_present])
        found = taken.tolist() if hasattr(taken, "tolist") else taken.to_list()
    levels = plain_levels(found) + [None] * has_nulls
    return Categories(codes, n_codes, used, levels, typed, every if ordered else None)


def plain_levels(values: list[Any]) -> list[Level | None]:
    return values if types_of(values) <= {str, int} else [as_level(each) for each in values]


def check_objects(values: Array, place: str) -> None:
    """Raise for the first object that is neither text, a real number nor missing."""
    for row, value in enumerate(values):
        if isinstance(value, text_types()) or is_missing(value):
            continue
        if is_time(value):
            raise _time_error(place)
        if isinstance(value, complex | np.ndarray) or not hasattr(value, "__float__"):
            raise TypeError(
                f"{_capitalized(place)} holds a {type(value).__name__} at row {row} (counting from "
                "0); each argument must be a string or a real number."
            )


def text_types() -> tuple[type, ...]:
    """The types whose values are levels of text. A UUID stands for its usual spelling."""
    uuid = sys.modules.get("uuid")
    return (str, bytes) if uuid is None else (str, bytes, uuid.UUID)


def is_time(value: Any) -> bool:
    """Whether it is a date, a time, a duration or one of pandas' periods."""
    return isinstance(value, np.datetime64 | np.timedelta64) or any(
        each.__module__ == "datetime" or each.__name__ == "Period" for each in type(value).__mro__
    )


def is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return hasattr(value, "__float__") and not isinstance(value, np.ndarray) and value != value


def _parses(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _library(values: Any) -> str | None:
    kind: Any = type(values)
    return _library_of(kind)


@lru_cache(maxsize=256)
def _library_of(kind: type) -> str | None:
    """The library that a column's class comes from, or else one of its bases."""
    modules = (str(each.__module__).partition(".")[0] for each in kind.__mro__)
    return next((each for each in modules if each in ("pandas", "polars", "pyarrow")), None)


def _polars_kind(dtype: Any) -> str:
    """NumPy has a type for "plain" numbers, and none for "wide" decimals and 128-bit integers."""
    name = type(dtype).__name__
    if name in POLARS_PLAIN:
        return "plain"
    if name in ("String", "Categorical", "Enum"):
        return "other"
    if dtype.is_numeric():
        return "wide" if dtype.is_decimal() or dtype.is_integer() else "plain"
    return "time" if dtype.is_temporal() else "nested" if dtype.is_nested() else "other"


def arrow_kind(dtype: Any) -> str:
    types = sys.modules["pyarrow"].types
    if types.is_floating(dtype) or types.is_integer(dtype) or types.is_boolean(dtype):
        return "plain"
    if types.is_decimal(dtype):
        return "wide"
    return "time" if types.is_temporal(dtype) else "nested" if types.is_nested(dtype) else "other"


def _capitalized(place: str) -> str:
    """The place as the start of a sentence. An argument's name keeps its case."""
    return place.replace("column", "Column", 1) if place.startswith("column") else place


def _time_error(place: str) -> TimeError:
    return TimeError(
        f"{_capitalized(place)} holds dates, times or durations. Convert it to a number in the "
        "unit that you want, such as days since a start, or to a level, such as the weekday. To "
        "make each date a level, list a column of X in categorical=."
    )
