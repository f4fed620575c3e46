"""A model as an ONNX graph, in float64 and centred, so that raw columns stay accurate."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.onnx_graph import BOOL, DOUBLE, INT64, OPSETS, Graph, helper
from fastlogit._serving.onnx_terms import TermSums, term_sums

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: LinearModel, path: Path | None, with_determined: bool) -> ModelProto:
    """The graph, which is also written to `path` if that is given."""
    schema = model.schema
    graph = Graph([feature.name for feature in schema.features] or ["X"])
    sums = term_sums(graph, model)
    logits = graph.node("Add", sums(model.coef, False), model.intercept)
    if schema.offset_sign:
        # Its length is named apart from "rows", since one value may serve them all.
        offset = graph.fresh("offset")
        graph.inputs.append(helper.make_tensor_value_info(offset, DOUBLE, ["offsets"]))
        column = graph.node("Reshape", offset, np.array([-1, 1], np.int64))
        logits = graph.node("Add" if schema.offset_sign > 0 else "Sub", logits, column)
    # A graph cannot raise, so it answers a refused row with NaN. This turns infinity into NaN too.
    logits = graph.node("Add", logits, graph.node("Sub", logits, logits))
    places = None
    if model.is_choice:  # These are each row's place among the distinct strata.
        places = graph.node("Unique", graph.input(graph.fresh("strata"), INT64), output=2)
        _add_choice_outputs(graph, logits, places)
    else:
        _add_class_outputs(graph, model, logits)
    if with_determined:
        graph.output(_is_determined(graph, model, sums, logits, places), "determined", BOOL)
    exported = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "fastlogit", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        producer_name="fastlogit",
    )
    if path is not None:
        write_atomically(path, exported.SerializeToString())
    return exported


def _add_class_outputs(graph: Graph, model: LinearModel, logits: str) -> None:
    n_classes = len(model.classes)
    of_classes = graph.node("Mul", logits, [0.0, 1.0]) if n_classes == 2 else logits
    graph.output(graph.node("Softmax", of_classes, axis=1), "probabilities", DOUBLE, n_classes)
    graph.output(logits, "logits", DOUBLE, len(model.coef))
    labels = np.array(model.classes)
    if labels.dtype.kind in "OSU":
        labels = np.array([_text(label) for label in model.classes], object)
    label = graph.node("Gather", labels, graph.node("ArgMax", of_classes, axis=1, keepdims=0))
    graph.output(label, "label", helper.np_dtype_to_tensor_dtype(labels.dtype))


def _over_stratum(graph: Graph, places: str, values: str, reduction: str, start: float) -> str:
    starts = graph.node("Expand", [start], graph.node("Shape", values))
    reduced = graph.node("ScatterElements", starts, places, values, reduction=reduction)
    return graph.node("GatherElements", reduced, places)


def _add_choice_outputs(graph: Graph, logits: str, places: str) -> None:
    """A softmax within each stratum. One refused row makes its whole stratum NaN."""
    utilities, over_stratum = (
        graph.node("Squeeze", logits, [1]),
        partial(_over_stratum, graph, places),
    )
    odds = graph.node("Exp", graph.node("Sub", utilities, over_stratum(utilities, "max", -np.inf)))
    graph.output(graph.node("Div", odds, over_stratum(odds, "add", 0.0)), "probabilities", DOUBLE)
    graph.output(logits, "logits", DOUBLE, 1)


def _is_determined(
    graph: Graph, model: LinearModel, sums: TermSums, logits: str, places: str | None
) -> str:
    """It is false for a refused row too. With strata, it is the same in all the rows of each."""

    def highest(values: str) -> str:
        column = graph.node("Unsqueeze", places, [1])
        columns = graph.node("Expand", column, graph.node("Shape", values))
        return _over_stratum(graph, columns, values, "max", -np.inf)

    excess = graph.node("Cast", graph.node("IsNaN", logits), to=DOUBLE)
    excess = excess if places is None else highest(excess)
    if model.checks is not None:
        blends, slacks = model.checks.swapaxes(0, 1)
        totals = graph.node("Sum", sums(blends[:, 1:], False), blends[:, 0])
        allowed = graph.node("Sum", sums(slacks[:, 1:], True), slacks[:, 0])
        if places is None:
            beyond = graph.node("Sub", graph.node("Abs", totals), allowed)
        else:
            ends = (
                graph.node("Sub", each, allowed) for each in (totals, graph.node("Neg", totals))
            )
            beyond = graph.node("Add", *map(highest, ends))
        excess = graph.node("Concat", excess, beyond, axis=1)
    failed = graph.node("Cast", graph.node("Greater", excess, 0.0), to=INT64)
    return graph.node("Equal", graph.node("ReduceSum", failed, [1], keepdims=0), 0)


def _text(label: Any) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)
