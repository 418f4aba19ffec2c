"""A policy as an ONNX model that needs nothing of this package."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from safe_mujoco.policies.policy import Policy

OPSET, IR_VERSION = 13, 7  # old enough for the runtimes on robots


class GraphBuilder:
    """Builds an ONNX graph whose inputs and outputs are float32, `[batch, size]`."""

    def __init__(self) -> None:
        graph = helper.make_graph([], "policy", [], [])
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(
            graph, producer_name="safe_mujoco", opset_imports=opsets, ir_version=IR_VERSION
        )
        self._graph = self.model.graph

    def add_input(self, name: str, size: int) -> str:
        """Declare an input, and return its `name`."""
        self._graph.input.append(_make_value_info(name, size))
        return name

    def add_output(self, name: str, value: str, size: int) -> None:
        """Declare the result `value` as the output `name`."""
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_make_value_info(name, size))

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Apply `operator` to earlier results or constants, and return the result's name."""
        names = [each if isinstance(each, str) else self._add_constant(each) for each in inputs]
        name = f"{operator.lower()}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def add_model(self, model: onnx.ModelProto, value: str) -> str:
        """Apply `model`, whose opset replaces `OPSET`, to `value`; return the result's name."""
        model = compose.add_prefix(model, "network/")
        self._graph.node.append(helper.make_node("Identity", [value], [model.graph.input[0].name]))
        self._graph.node.extend(model.graph.node)
        self._graph.initializer.extend(model.graph.initializer)
        self.model.functions.extend(model.functions)
        del self.model.opset_import[:]
        self.model.opset_import.extend(model.opset_import)
        self.model.ir_version = model.ir_version
        return model.graph.output[0].name

    def _add_constant(self, values: Any) -> str:
        array, name = np.asarray(values), f"constant{len(self._graph.initializer)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def build_onnx_model(policy: Policy, metadata: Mapping[str, Any]) -> onnx.ModelProto:
    """Return a model from `observation` to `action`, with each value of `metadata` as JSON.

    If `metadata` has the offset and the scale of `ctrl`, that is the second output.
    """
    graph = GraphBuilder()
    observation = graph.add_input("observation", policy.spaces.observation_size)
    normalized = policy.add_onnx_nodes(graph, observation)
    state_output_count = len(graph.model.graph.output)

    low, high = policy.spaces.bounds.reshape(2, -1)
    action = graph.add_node("Mul", normalized, (high - low) / 2)
    action = graph.add_node("Add", action, (low + high) / 2)
    graph.add_output(
        "action", graph.add_node("Min", graph.add_node("Max", action, low), high), len(low)
    )
    if (control := metadata.get("ctrl")) is not None:
        # Actuators without an action, such as those of a motor's back-EMF, come last.
        scales = np.eye(len(low), len(control["scale"])) * control["scale"]
        ctrl = graph.add_node(
            "Add", graph.add_node("MatMul", normalized, scales), control["offset"]
        )
        graph.add_output("ctrl", ctrl, len(control["scale"]))
    outputs = graph.model.graph.output
    for _ in range(state_output_count):  # `action` stays the first output
        outputs.append(outputs.pop(0))
    helper.set_model_props(graph.model, {key: json.dumps(value) for key, value in metadata.items()})
    return graph.model


def _make_value_info(name: str, size: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])
