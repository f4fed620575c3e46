"""A model as an ONNX graph, in float64 and centred, so that raw columns stay accurate."""

from __future__ import annotations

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
    if model.is_choice:
        _add_choice_outputs(graph, logits)
    else:
        _add_class_outputs(graph, model, logits)
    if with_determined:
        graph.output(_is_determined(graph, model, sums, logits), "determined", BOOL)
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


def _add_choice_outputs(graph: Graph, logits: str) -> None:
    """A softmax within each stratum. One refused row makes its whole stratum NaN."""
    strata = graph.input(graph.fresh("strata"), INT64)
    places = graph.node("Unique", strata, output=2)  # Each row's among the distinct strata.
    utilities = graph.node("Squeeze", logits, [1])

    def over_stratum(values: str, reduction: str, start: float) -> str:
        starts = graph.node("Expand", [start], graph.node("Shape", values))
        reduced = graph.node("ScatterElements", starts, places, values, reduction=reduction)
        return graph.node("Gather", reduced, places)

    odds = graph.node("Exp", graph.node("Sub", utilities, over_stratum(utilities, "max", -np.inf)))
    graph.output(graph.node("Div", odds, over_stratum(odds, "add", 0.0)), "probabilities", DOUBLE)
    graph.output(logits, "logits", DOUBLE, 1)


def _is_determined(graph: Graph, model: LinearModel, sums: TermSums, logits: str) -> str:
    """It is false for a refused row too."""
    failed = graph.node("IsNaN", logits)
    if model.checks is not None:
        blends, slacks = model.checks.swapaxes(0, 1)
        totals = graph.node("Sum", sums(blends[:, 1:], False), blends[:, 0])
        allowed = graph.node("Sum", sums(slacks[:, 1:], True), slacks[:, 0])
        is_beyond = graph.node("Greater", graph.node("Abs", totals), allowed)
        failed = graph.node("Concat", failed, is_beyond, axis=1)
    n_failed = graph.node("ReduceSum", graph.node("Cast", failed, to=INT64), [1], keepdims=0)
    return graph.node("Equal", n_failed, 0)


def _text(label: Any) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)
