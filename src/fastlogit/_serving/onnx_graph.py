"""An ONNX graph while it is being built."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install 'fastlogit[onnx]'") from error

__all__ = [
    "BOOL",
    "DOUBLE",
    "INT64",
    "MACHINE_LEARNING",
    "OPSETS",
    "STRING",
    "Graph",
    "helper",
    "numpy_helper",
]

MACHINE_LEARNING = "ai.onnx.ml"  # This is the domain of the LabelEncoder operator.
# Version 4 of that domain is the first whose LabelEncoder takes float64 keys. It came out together
# with version 20 of the default domain.
OPSETS = {"": 20, MACHINE_LEARNING: 4}
BOOL, DOUBLE = TensorProto.BOOL, TensorProto.DOUBLE
INT64, STRING = TensorProto.INT64, TensorProto.STRING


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

    def node(self, operator: str, *inputs: Any, output: int = 0, **attributes: Any) -> str:
        """The name of one `output` of a new node. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = self.fresh(f"{operator}{len(self.nodes)}")
        outputs = [*(self.fresh(f"{name}_unused") for _ in range(output)), name]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return name

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def output(self, source: str, name: str, kind: int, *shape: int) -> None:
        name = self.fresh(name)
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
