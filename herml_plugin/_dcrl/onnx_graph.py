"""The network as an ONNX model.

It is written node by node: PyTorch's exporter takes seconds, and is not safe under threads.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .network import CONTRAST_FLOOR, FEATURES, HEIGHT, WIDTH, Network

_OPSET, _IR_VERSION = 13, 7  # old enough for any runtime since 2021


def as_onnx(network: Network) -> bytes:
    """Its input and output are those of `Network`."""
    tensors = [*network.named_parameters(), *network.named_buffers()]
    constants = {name: tensor.detach().numpy() for name, tensor in tensors}
    constants["floor"] = np.array(CONTRAST_FLOOR, dtype=np.float32)
    nodes: list[Any] = []

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name := f"{kind}{len(nodes)}"], **attributes))
        return name

    def blurred(maps: str) -> str:
        return node("MatMul", node("MatMul", "down", maps), "across")

    def layer(kind: str, name: str, maps: str, **attributes: Any) -> str:
        return node("Relu", node(kind, maps, f"{name}.weight", f"{name}.bias", **attributes))

    detail = node("Sub", "images", blurred("images"))
    variance = blurred(node("ReduceMean", node("Mul", detail, detail), axes=[1]))
    maps = node("Div", detail, node("Sqrt", node("Add", variance, "floor")))
    for name in ("conv1", "conv2", "conv3"):
        maps = node("MaxPool", layer("Conv", name, maps), kernel_shape=[2, 2], strides=[2, 2])
    last = layer("Conv", "conv4", maps)
    joined = node("Concat", node("Flatten", maps), node("Flatten", last), axis=1)
    nodes.append(
        helper.make_node("Identity", [layer("Gemm", "full", joined, transB=1)], ["features"])
    )

    graph = helper.make_graph(
        nodes,
        "dcrl",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, ["n", 3, HEIGHT, WIDTH])],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", FEATURES])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())
