"""The two steps of `_data/encoding.py`, as ONNX nodes.

A numeric variable's node holds its values, shaped (rows, 1). Any other holds a code for each row:
the slot or, past the last slot, one for NO_TERM, for UNSEEN or for a row that is refused. A graph
cannot raise, so a refused row gets NaN. A list has a code and a weight for each entry, shaped
(rows, entries), and shorter rows are padded with a weight of 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import isfinite, prod
from typing import Any, TypeAlias

import numpy as np

from fastlogit._data.encoding import UNSEEN, Encoding, Product, Variable
from fastlogit._data.transforms import Step
from fastlogit._serving.linear_model import LinearModel, exported_levels
from fastlogit._serving.onnx_graph import (
    DOUBLE,
    INT64,
    MACHINE_LEARNING,
    STRING,
    Graph,
    numpy_helper,
)
from fastlogit._typing import Floats

MISSING_TEXT = "<missing>"  # ONNX has no null, so this text stands for one.
_NO_TERM, _UNSEEN, _REFUSED = range(3)  # These are added to a variable's width to give its codes.


# From coefficients shaped (outputs, terms) to the node of their sums over the centred terms, shaped
# (rows, outputs). With the flag, the sums are over the terms' absolute values.
TermSums: TypeAlias = Callable[[Floats, bool], str]


def term_sums(graph: Graph, model: LinearModel) -> TermSums:
    """Adds the graph's inputs for the columns, which any number of sums can then share."""
    if model.schema.is_plain:
        X = graph.input("X", DOUBLE, model.schema.n_terms)
        return partial(_linear, graph, X, model.center)
    encoding = model.schema.encoding
    if not encoding.products:
        raise ValueError("The model has no terms, so an ONNX graph would have no inputs.")
    nodes, weights = _variable_nodes(graph, encoding)

    def sums(coef: Floats, is_absolute: bool) -> str:
        weighted = model._replace(coef=coef)
        parts = (
            _product(graph, weighted, each, nodes, weights, is_absolute)
            for each in encoding.products
        )
        return reduce(partial(graph.node, "Add"), parts)

    return sums


def _variable_nodes(graph: Graph, encoding: Encoding) -> tuple[list[str], dict[int, str]]:
    """Step 1: a node for each variable and, by the position of each list, one for its weights."""
    nodes: list[str] = []
    weights: dict[int, str] = {}
    for at, variable in enumerate(encoding.variables):
        if not variable.name:
            raise ValueError("A column's name is empty, which an ONNX input's cannot be.")
        if variable.kind == "number":
            nodes.append(_number(graph, variable, encoding))
        elif variable.kind == "level":
            nodes.append(_level_code(graph, variable, encoding))
        elif variable.kind == "list":
            entries = f"entries{at}"
            codes = _level_code(graph, variable, encoding, entries)
            weights[at] = graph.input(graph.fresh(f"{variable.name}_weights"), DOUBLE, entries)
            is_padding = graph.node("Equal", weights[at], 0.0)
            nodes.append(graph.node("Where", is_padding, variable.width + _NO_TERM, codes))
        elif variable.kind == "is_missing":
            nodes.append(graph.node("Where", graph.node("IsNaN", variable.name), 0, variable.width))
        elif variable.kind == "unused":
            nodes.append("")
        elif at == len(nodes):  # The first part of a curve makes the nodes of all.
            nodes += _transform(graph, variable, nodes[variable.column])
    return nodes, weights


def _transform(graph: Graph, variable: Variable, x: str) -> list[str]:
    assert variable.transform is not None
    steps, breaks, origins, polynomials = variable.transform
    x = _finite_or_nan(graph, x)
    for step in steps:
        x = _finite_or_nan(graph, _step(graph, step, x))
    if not (breaks or polynomials):
        return [x]
    # No number is above infinity, which only keeps the array from being empty.
    above = graph.node("Cast", graph.node("Greater", x, [*breaks, np.inf]), to=INT64)
    piece = graph.node("ReduceSum", above, [1], keepdims=0)
    if not polynomials:
        codes = [variable.width + _NO_TERM] * (variable.reference is not None)
        code = graph.node("Gather", codes + list(range(variable.width)), piece)
        is_refused = graph.node("IsNaN", graph.node("Squeeze", x, [1]))
        return [graph.node("Where", is_refused, variable.width + _REFUSED, code)]
    x = graph.node("Sum", x, graph.node("Gather", -np.array(origins)[:, None], piece))
    highest, *lower = (
        graph.node("Gather", each, piece) for each in np.moveaxis(np.array(polynomials), 2, 0)[::-1]
    )
    for coef in lower:
        highest = graph.node("Add", graph.node("Mul", highest, x), coef)
    return [graph.node("Gather", highest, [p], axis=1) for p in range(variable.transform.width)]


def _finite_or_nan(graph: Graph, x: str) -> str:
    return graph.node("Add", x, graph.node("Sub", x, x))


def _step(graph: Graph, step: Step, x: str) -> str:
    function, arguments = step
    if function == "clip":  # Unlike Clip, comparisons are sure to let NaN through.
        for operator, limit in zip(("Less", "Greater"), arguments, strict=True):
            x = (
                graph.node("Where", graph.node(operator, x, limit), limit, x)
                if isfinite(limit)
                else x
            )
        return x
    if function == "power":
        return graph.node("Mul", x, x) if arguments == (2,) else graph.node("Pow", x, arguments[0])
    if function != "log1p":
        return graph.node(function.title(), x)
    # ONNX has no log1p. With u = 1 + x, log(u) x / (u - 1) makes up for the rounding of u.
    u = graph.node("Sum", x, [1.0])
    ratio = graph.node("Div", x, graph.node("Sum", u, [-1.0]))
    found = graph.node("Mul", graph.node("Log", u), ratio)
    return graph.node("Where", graph.node("Equal", u, 1.0), x, found)


def _product(
    graph: Graph,
    model: LinearModel,
    product: Product,
    nodes: list[str],
    weights: dict[int, str],
    is_absolute: bool,
) -> str:
    """Step 2: what a product adds to the logits, shaped (rows, outputs)."""
    variables, coef = model.schema.encoding.variables, model.coef.T[product.start : product.stop]
    numbers = [nodes[at] for at in product.variables if variables[at].is_numeric]
    value = reduce(partial(graph.node, "Mul"), numbers) if numbers else None
    if len(numbers) == len(product.variables):
        return _linear(
            graph, value, model.center[product.start : product.stop], coef.T, is_absolute
        )
    # Each list has an axis for its entries, between the rows and the outputs.
    lists = [at for at in product.variables if at in weights]
    axes = dict(zip(lists, range(1, 1 + len(lists)), strict=True))

    def spread(node: str, at: int | None = None) -> str:
        lacking = [axis for other, axis in axes.items() if other != at]
        return graph.node("Unsqueeze", node, lacking) if lacking else node

    # For each variable, the slot of each code, or -1 for no term, or `width` for UNSEEN.
    slots, widths = {}, []
    for at in product.variables:
        if not variables[at].is_numeric:
            shift, width = at in product.with_reference, variables[at].width
            code = spread(nodes[at], at)
            slots[code] = np.r_[np.arange(width) + shift, shift - 1, width + shift, -1]
            widths.append(width + shift)
    if product.combinations is None:
        # Each axis gains a zero, which stands at both `width` and -1.
        table = np.pad(
            coef.reshape(*widths[::-1], len(model.coef)), [(0, 1)] * len(widths) + [(0, 0)]
        )
        table = table[np.ix_(*list(slots.values())[::-1])]
        for axis in range(len(widths)):
            np.moveaxis(table, axis, 0)[-1] = np.nan
        code = _mixed_radix(graph, list(slots), list(map(len, slots.values())))
        chosen = graph.node("Gather", table.reshape(-1, len(model.coef)), code)
    else:
        chosen = _sparse_coefficients(graph, model, product, slots)
    factors = [graph.node("Unsqueeze", spread(weights[at], at), [-1]) for at in lists]
    for factor in factors + ([] if value is None else [spread(value)]):
        chosen = graph.node("Mul", chosen, graph.node("Abs", factor) if is_absolute else factor)
    return graph.node("ReduceSum", chosen, list(axes.values()), keepdims=0) if lists else chosen


def _mixed_radix(graph: Graph, digits: list[str], sizes: list[int]) -> str:
    """One code for several, of which the first varies fastest."""
    code = digits[-1]
    for digit, size in zip(digits[-2::-1], sizes[-2::-1], strict=True):
        code = graph.node("Add", graph.node("Mul", code, size), digit)
    return code


def _sparse_coefficients(
    graph: Graph, model: LinearModel, product: Product, slots: dict[str, Any]
) -> str:
    """Each row's coefficients in a cross that has only some combinations."""
    known, sizes = product.combinations, list(map(len, slots.values()))
    assert known is not None
    if prod(sizes) >= 2**63:
        name = model.schema.describe(product.start)
        raise ValueError(f"ONNX cannot express the {name}: its combinations overflow 64 bits.")
    digits = [graph.node("Gather", each % len(each), code) for code, each in slots.items()]
    keys = known.slots @ np.cumprod([1, *sizes[:-1]], dtype=np.int64)
    # The table ends with the term for all other combinations, or else with a zero. The key -1 is
    # never met, and keeps the encoder from being empty.
    table = np.pad(model.coef.T[product.start : product.stop], [(0, 1 - known.has_other), (0, 0)])
    position = graph.node(
        "LabelEncoder",
        _mixed_radix(graph, digits, sizes),
        domain=MACHINE_LEARNING,
        keys_int64s=[*keys.tolist(), -1],
        values_int64s=list(range(len(keys) + 1)),
        default_int64=len(keys),
    )
    chosen = graph.node("Gather", table, position)
    for code, each in slots.items():
        factors = np.r_[each[:-1] >= 0, np.nan]
        chosen = graph.node("Mul", chosen, graph.node("Gather", factors[:, None], code))
    return chosen


def _linear(graph: Graph, values: Any, center: Floats, coef: Floats, is_absolute: bool) -> str:
    """What numeric terms add to the logits, from their values, shaped (rows, terms).

    ONNX Runtime deletes a Sub of one number that is 0 as a float32, such as 1e-50, and a Mul by
    one that is 1 as a float32. It leaves Sum and MatMul alone.
    """
    centred = graph.node("Sum", values, -center)
    return graph.node("MatMul", graph.node("Abs", centred) if is_absolute else centred, coef.T)


def _number(graph: Graph, variable: Variable, encoding: Encoding) -> str:
    """A missing value that the model refuses stays NaN, and so makes the logits NaN."""
    number = graph.node("Unsqueeze", graph.input(variable.name, DOUBLE), [1])
    if encoding.allows_missing and (encoding.allows_unseen or variable.missing_slot != UNSEEN):
        return graph.node("Where", graph.node("IsNaN", number), variable.fill, number)
    return number


def _level_code(graph: Graph, variable: Variable, encoding: Encoding, *shape: str) -> str:
    no_term, refused = variable.width + _NO_TERM, variable.width + _REFUSED
    unseen = variable.width + _UNSEEN if encoding.allows_unseen else refused
    other = unseen if variable.other_slot == UNSEEN else variable.other_slot
    has_missing = variable.missing_slot != UNSEEN
    missing = unseen if encoding.allows_missing else refused
    missing = variable.missing_slot if has_missing else missing
    codes = {key: no_term if slot < 0 else slot for key, slot in exported_levels(variable).items()}

    def encode(source: str, **keys: Any) -> str:
        return graph.node(
            "LabelEncoder",
            source,
            domain=MACHINE_LEARNING,
            values_int64s=list(codes.values()),
            default_int64=other,
            **keys,
        )

    if any(isinstance(key, float) for key in codes):
        source = graph.input(variable.name, DOUBLE, *shape)
        known = encode(source, keys_tensor=numpy_helper.from_array(np.array(list(codes))))
        return graph.node("Where", graph.node("IsNaN", source), missing, known)
    if MISSING_TEXT in codes and has_missing:
        raise ValueError(
            f"Column {variable.name!r} has both missing values and the level {MISSING_TEXT!r}, "
            "which stands for them in ONNX. Rename the level."
        )
    codes.setdefault(MISSING_TEXT, missing)
    return encode(graph.input(variable.name, STRING, *shape), keys_strings=list(codes))
