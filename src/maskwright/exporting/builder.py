"""Writing an ONNX graph as ordinary calls."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import set_external_data
from torch import Tensor

from maskwright.spec.info import GRAPH_DATA

FLOAT, INTEGER = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_BOOL = onnx.TensorProto.BOOL
RUNTIME_DOMAIN = "com.microsoft"
_OPSET, _IR_VERSION = 20, 9
_MIN_EXTERNAL_BYTES = 1024
_MOST_BYTES_INSIDE = 1.9e9  # protobuf's limit is 2 GB

Shape = Sequence[int | str]


class Builder:
    """`builder.Add(x, 1.0)` adds that node, and gives the name of its result.

    An operand is such a name, or else a constant. Python's floats become fp32.
    """

    def __init__(self) -> None:
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="maskwright")
        self._graph = self._model.graph
        self._graph.name = "encoder"
        self._inner = self._graph  # where nodes go
        self._bytes = self._nodes = 0

    def __getattr__(self, kind: str) -> Callable[..., str]:
        def add(*operands: Any, domain: str = "", **attributes: Any) -> str:
            names = [one if isinstance(one, str) else self.constant(one) for one in operands]
            result, self._nodes = f"{kind}_{self._nodes}", self._nodes + 1
            node = helper.make_node(kind, names, [result], result, domain=domain, **attributes)
            self._inner.node.append(node)
            return result

        return add

    def stacked(self, count: str, each: Callable[[str], str]) -> str:
        """Adds a Loop that stacks `each(i)` for every i below `count`, along a new first axis."""
        outer, body = self._inner, onnx.GraphProto(name=f"loop_{self._nodes}")
        number, condition = f"{body.name}_number", f"{body.name}_going"
        self._inner = body
        results = {self.Identity(condition): _BOOL, each(number): FLOAT}
        self._inner = outer
        describe = helper.make_tensor_value_info
        body.input.extend([describe(number, INTEGER, []), describe(condition, _BOOL, [])])
        body.output.extend(describe(name, kind, None) for name, kind in results.items())
        return self.Loop(count, True, body=body)

    def constant(self, value: Any, name: str | None = None) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = name or f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        self._bytes += array.nbytes
        return name

    def input(self, name: str, default: int | None = None) -> str:
        """Declares an input of one integer per token. With a default, it is optional."""
        shape = ["batch", "tokens"] if default is None else [None, None]
        self._graph.input.append(helper.make_tensor_value_info(name, INTEGER, shape))
        return name if default is None else self.constant([[default]], name)

    def output(self, name: str, value: str, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, FLOAT, shape))

    def save(self, path: Path) -> None:
        self._model.opset_import.append(helper.make_opsetid("", _OPSET))
        if any(node.domain for node in self._graph.node):
            self._model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        # By hand, since `save_as_external_data` looks for its file in the working directory.
        for tensor in self._model.graph.initializer if self._bytes > _MOST_BYTES_INSIDE else ():
            if len(tensor.raw_data) >= _MIN_EXTERNAL_BYTES:
                set_external_data(tensor, GRAPH_DATA)
        onnx.save(self._model, path)
