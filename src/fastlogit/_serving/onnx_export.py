"""A model as an ONNX graph, in float64 and centred, so that raw columns stay accurate."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from fastlogit._data.encoding import UNSEEN, Encoding, Product, Variable
from fastlogit._serving.files import Path, write_atomically
from fastlogit._serving.linear_model import LinearModel, exported_levels

try:
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install 'fastlogit[onnx]'") from error

MISSING_TEXT = "<missing>"  # ONNX has no null, so this text stands for one.
MACHINE_LEARNING = "ai.onnx.ml"  # This is the domain of the LabelEncoder operator.
# Version 4 of that domain is the first whose LabelEncoder takes float64 keys. It came out together
# with version 20 of the default domain.
OPSETS = {"": 20, MACHINE_LEARNING: 4}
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


def to_onnx(model: LinearModel, path: Path | None) -> ModelProto:
    """The graph, which is also written to `path` if that is given."""
    schema, n_classes = model.schema, len(model.classes)
    graph = Graph([feature.name for feature in schema.features] or ["X"])
    if schema.is_plain:
        logits = _linear(graph, graph.input("X", DOUBLE, schema.n_terms), model, slice(None))
    else:
        nodes = _variable_nodes(graph, schema.encoding)
        logits, *parts = (_product(graph, model, each, nodes) for each in schema.encoding.products)
        for part in parts:
            logits = graph.node("Add", logits, part)
    logits = graph.node("Add", logits, model.intercept)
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


def _variable_nodes(graph: Graph, encoding: Encoding) -> list[str]:
    """Step 1 of `_data/encoding.py`: a node for each variable.

    A number's node holds its values, shaped (rows, 1). Any other holds a code for each row: the
    slot, or `width` if the row has no term, or `width + 1` if the row is refused.
    """
    nodes = []
    for variable in encoding.variables:
        if not variable.name:
            raise ValueError("A column's name is empty, which an ONNX input's cannot be.")
        if variable.kind == "number":
            nodes.append(_number(graph, variable, encoding))
        elif variable.kind == "level":
            nodes.append(_level_code(graph, variable, encoding))
        else:
            nodes.append(graph.node("Where", graph.node("IsNaN", variable.name), 0, variable.width))
    return nodes


def _product(graph: Graph, model: LinearModel, product: Product, nodes: list[str]) -> str:
    """Step 2: what a product adds to the logits, shaped (rows, outputs)."""
    variables, coef = model.schema.encoding.variables, model.coef.T[product.start : product.stop]
    numbers = [nodes[at] for at in product.variables if variables[at].kind == "number"]
    value = reduce(partial(graph.node, "Mul"), numbers) if numbers else None
    # The slowest slot comes first, as the axes of an array do.
    coded = [at for at in reversed(product.variables) if variables[at].kind != "number"]
    if not coded:
        return _linear(graph, value, model, slice(product.start, product.stop))
    # Each axis gains a zero for the code of no term, and then a NaN for that of a refused row.
    table = coef.reshape(*(variables[at].width for at in coded), len(model.coef))
    padding = [(0, 1)] * len(coded) + [(0, 0)]
    table = np.pad(np.pad(table, padding), padding, constant_values=np.nan)
    code = nodes[coded[0]]
    for at, size in zip(coded[1:], table.shape[1:], strict=False):
        code = graph.node("Add", graph.node("Mul", code, size), nodes[at])
    chosen = graph.node("Gather", table.reshape(-1, len(model.coef)), code)
    return chosen if value is None else graph.node("Mul", chosen, value)


def _linear(graph: Graph, values: Any, model: LinearModel, terms: slice) -> str:
    """What numeric terms add to the logits, from their values, shaped (rows, terms).

    ONNX Runtime deletes a Sub of one number that is 0 as a float32, such as 1e-50, and a Mul by
    one that is 1 as a float32. It leaves Sum and MatMul alone.
    """
    centred = graph.node("Sum", values, -model.center[terms])
    return graph.node("MatMul", centred, model.coef.T[terms])


def _number(graph: Graph, variable: Variable, encoding: Encoding) -> str:
    """A missing value that the model refuses stays NaN, and so makes the logits NaN."""
    number = graph.node("Unsqueeze", graph.input(variable.name, DOUBLE), [1])
    if encoding.allows_missing and (encoding.allows_unseen or variable.missing_slot != UNSEEN):
        return graph.node("Where", graph.node("IsNaN", number), variable.fill, number)
    return number


def _level_code(graph: Graph, variable: Variable, encoding: Encoding) -> str:
    no_term, refused = variable.width, variable.width + 1
    unseen = no_term if encoding.allows_unseen else refused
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
            default_int64=unseen,
            **keys,
        )

    if any(isinstance(key, float) for key in codes):
        source = graph.input(variable.name, DOUBLE)
        known = encode(source, keys_tensor=numpy_helper.from_array(np.array(list(codes))))
        return graph.node("Where", graph.node("IsNaN", source), missing, known)
    if MISSING_TEXT in codes and has_missing:
        raise ValueError(
            f"Column {variable.name!r} has both missing values and the level {MISSING_TEXT!r}, "
            "which stands for them in ONNX. Rename the level."
        )
    codes.setdefault(MISSING_TEXT, missing)
    return encode(graph.input(variable.name, TensorProto.STRING), keys_strings=list(codes))
