"""A model as an ONNX graph, in float64 and centred, so that raw columns stay accurate."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastlogit._data.schema import Feature, Schema
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel, exported_levels
from fastlogit._typing import Floats

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install 'fastlogit[onnx]'") from error

MISSING_TEXT = "<missing>"  # ONNX has no null
MACHINE_LEARNING = "ai.onnx.ml"
DOUBLE = TensorProto.DOUBLE


class Graph:
    """Collects nodes under names that no input has."""

    def __init__(self, inputs: Iterable[str]) -> None:
        self.taken = set(inputs)
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def constant(self, value: Any) -> str:
        name = self.fresh(f"constant{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.fresh(f"{operator}{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def input(self, name: str, kind: int, *shape: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def output(self, source: str, name: str, kind: int, *shape: int) -> None:
        name = self.fresh(name)
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))


class Cell(NamedTuple):
    """A column in the graph: a number, shaped (rows, 1), or a level's code."""

    name: str
    is_number: bool


def to_onnx(model: LinearModel, path: Path | None) -> ModelProto:
    schema, n_classes = model.schema, len(model.classes)
    graph = Graph([feature.name for feature in schema.features] or ["X"])
    if schema.is_plain:
        centred = graph.node("Sub", graph.input("X", DOUBLE, schema.n_terms), model.center)
        logits = graph.node("MatMul", centred, model.coef.T)
    else:
        logits, *parts = _table_parts(graph, model)
        for part in parts:
            logits = graph.node("Add", logits, part)
    logits = graph.node("Add", logits, model.intercept)
    logits = graph.node("Add", logits, graph.node("Sub", logits, logits))  # infinity becomes NaN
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
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(MACHINE_LEARNING, 4)],
        producer_name="fastlogit",
    )
    if path is not None:
        write_atomically(path, exported.SerializeToString())
    return exported


def _text(label: Any) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)


def _table_parts(graph: Graph, model: LinearModel) -> list[str]:
    """What each column and interaction adds to the logits, shaped (rows, outputs)."""
    schema, coef = model.schema, model.coef.T
    cells, parts = [], []

    def centred(number: str, term: int) -> str:
        return graph.node("Mul", graph.node("Sub", number, model.center[term]), coef[term])

    for feature in schema.features:
        if not feature.name:
            raise ValueError("A column's name is empty, which an ONNX input's cannot be.")
        unseen = np.full(len(model.coef), np.nan if schema.drop_reference else 0.0)
        if feature.levels is not None:
            cells.append(Cell(_code(graph, feature, schema), False))
            table = _padded(coef[feature.start : feature.stop], 1)
            table[-2:] = unseen, unseen + np.nan
            parts.append(graph.node("Gather", table, cells[-1].name))
            continue
        number = graph.node("Unsqueeze", graph.input(feature.name, DOUBLE), [1])
        if schema.missing != "error":
            absent = graph.node("IsNaN", number)
            number = graph.node("Where", absent, feature.fill, number)
            term = coef[feature.stop - 1] if feature.has_missing else unseen
            parts.append(graph.node("Where", absent, term, 0.0))
        cells.append(Cell(number, True))
        parts.append(centred(number, feature.start))

    for pair in schema.interactions:
        first, second = cells[pair.first], cells[pair.second]
        table = coef[pair.start : pair.stop]
        if first.is_number and second.is_number:
            parts.append(centred(graph.node("Mul", first.name, second.name), pair.start))
        elif first.is_number or second.is_number:
            number, code = (
                (first.name, second.name) if first.is_number else (second.name, first.name)
            )
            parts.append(graph.node("Mul", graph.node("Gather", _padded(table, 1), code), number))
        else:
            widths = (schema.features[at].width for at in (pair.second, pair.first))
            table = _padded(table.reshape(*widths, len(model.coef)), 2)
            code = graph.node("Add", graph.node("Mul", second.name, table.shape[1]), first.name)
            parts.append(graph.node("Gather", table.reshape(-1, len(model.coef)), code))
    return parts


def _padded(table: Floats, n_axes: int) -> Floats:
    """With zeros for the three codes that have no term."""
    return np.pad(table, [(0, 3)] * n_axes + [(0, 0)])


def _code(graph: Graph, feature: Feature, schema: Schema) -> str:
    """A level's slot; after the slots come the reference, unseen levels, and refused values."""
    reference, unseen, refused = range(feature.width, feature.width + 3)
    missing = refused if schema.missing == "error" else unseen
    missing = feature.width - 1 if feature.has_missing else missing
    codes = {key: reference if slot < 0 else slot for key, slot in exported_levels(feature).items()}

    def encode(source: str, **keys: Any) -> str:
        return graph.node(
            "LabelEncoder",
            source,
            domain=MACHINE_LEARNING,
            values_int64s=list(codes.values()),
            default_int64=unseen,
            **keys,
        )

    if any(isinstance(key, float) for key in codes):
        source = graph.input(feature.name, DOUBLE)
        known = encode(source, keys_tensor=numpy_helper.from_array(np.array(list(codes))))
        return graph.node("Where", graph.node("IsNaN", source), missing, known)
    if MISSING_TEXT in codes and feature.has_missing:
        raise ValueError(
            f"Column {feature.name!r} has both missing values and the level {MISSING_TEXT!r}, "
            "which stands for them in ONNX. Rename the level."
        )
    codes.setdefault(MISSING_TEXT, missing)
    return encode(graph.input(feature.name, TensorProto.STRING), keys_strings=list(codes))
