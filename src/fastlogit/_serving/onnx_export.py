"""A model as an ONNX graph, in float64 and centred, so that raw columns stay accurate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel
from fastlogit._serving.onnx_graph import DOUBLE, OPSETS, Graph, helper
from fastlogit._serving.onnx_terms import linear, table_logits

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: LinearModel, path: Path | None) -> ModelProto:
    """The graph, which is also written to `path` if that is given."""
    schema, n_classes = model.schema, len(model.classes)
    graph = Graph([feature.name for feature in schema.features] or ["X"])
    if schema.is_plain:
        logits = linear(graph, graph.input("X", DOUBLE, schema.n_terms), model, slice(None))
    else:
        logits = table_logits(graph, model)
    logits = graph.node("Add", logits, model.intercept)
    if schema.offset_sign:
        # Its length is named apart from "rows", since one value may serve them all.
        offset = graph.fresh("offset")
        graph.inputs.append(helper.make_tensor_value_info(offset, DOUBLE, ["offsets"]))
        column = graph.node("Reshape", offset, np.array([-1, 1], np.int64))
        logits = graph.node("Add" if schema.offset_sign > 0 else "Sub", logits, column)
    # A graph cannot raise, so it answers a refused row with NaN. This turns infinity into NaN too.
    logits = graph.node("Add", logits, graph.node("Sub", logits, logits))
    of_classes = graph.node("Mul", logits, [0.0, 1.0]) if n_classes == 2 else logits
    graph.output(graph.node("Softmax", of_classes, axis=1), "probabilities", DOUBLE, n_classes)
    graph.output(logits, "logits", DOUBLE, len(model.coef))
    labels = np.array(model.classes)
    if labels.dtype.kind in "OSU":
        labels = np.array([_text(label) for label in model.classes], object)
    label = graph.node("Gather", labels, graph.node("ArgMax", of_classes, axis=1, keepdims=0))
    graph.output(label, "label", helper.np_dtype_to_tensor_dtype(labels.dtype))
    exported = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "fastlogit", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
        producer_name="fastlogit",
    )
    if path is not None:
        write_atomically(path, exported.SerializeToString())
    return exported


def _text(label: Any) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)
