"""Tiny ONNX networks with the inputs and outputs of real ones, and outputs that can be foreseen."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Eyes, nose and mouth corners of a tilted face, in cells of 32 pixels from its cell's corner.
LANDMARKS = np.array([[0.0, 0.0], [1.0, 0.2], [0.4, 0.7], [-0.1, 1.1], [0.7, 1.3]])


def _save(path, nodes, shape, outputs, constants, kind=TensorProto.FLOAT, **saving):
    graph = helper.make_graph(
        nodes,
        "stand-in",
        [helper.make_tensor_value_info("input", kind, shape)],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(
        helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 11)]),
        path,
        **saving,
    )
    return path


def write_flattener(path, shape, kind=TensorProto.FLOAT, outputs=("vector",)):
    """Gives its input back as a `vector`. It can also give its `norm`, and its `negative`."""
    nodes = [
        helper.make_node("Cast", ["input"], ["levels"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["levels"], ["vector"]),
        helper.make_node("ReduceL2", ["vector"], ["norm"], axes=[1]),
        helper.make_node("Neg", ["vector"], ["negative"]),
    ]
    return _save(path, nodes, shape, {name: [shape[0], name] for name in outputs}, {}, kind)


def write_mixer(path, shape, seed, **saving):
    """Mixes three channels, which come first, by seeded weights."""
    nodes = [
        helper.make_node("Conv", ["input", "weights"], ["mixed"]),
        helper.make_node("Flatten", ["mixed"], ["vector"]),
    ]
    weights = {"weights": np.random.default_rng(seed).random((2, 3, 1, 1), np.float32)}
    return _save(path, nodes, shape, {"vector": [shape[0], "d"]}, weights, **saving)


def write_sface(folder):
    """The vector is the mean of each 28x28 block of each channel."""
    nodes = [
        helper.make_node("AveragePool", ["input"], ["m"], kernel_shape=[28, 28], strides=[28, 28]),
        helper.make_node("Flatten", ["m"], ["fc1"]),
    ]
    path = folder / "face_recognition_sface_2021dec.onnx"
    return _save(path, nodes, [1, 3, 112, 112], {"fc1": [1, 48]}, {})


def write_yunet(folder):
    """Sees a face of 64x64, with `LANDMARKS`, on each cell of 32x32 that is pure red."""
    biases = {
        "cls": [0],
        "obj": [1],
        "bbox": [0.5, 0.5, np.log(2), np.log(2)],
        "kps": LANDMARKS.ravel(),
    }
    nodes, outputs, constants = [], {}, {}
    for stride in (8, 16, 32):
        for kind, bias in biases.items():
            name = f"{kind}_{stride}"
            weights = np.zeros((len(bias), 3, stride, stride), np.float32)
            if name == "cls_32":  # YuNet takes BGR
                weights[0] = np.array([-1, -1, 1])[:, None, None] / 255 / 32**2
            constants |= {
                f"{name}.w": weights,
                f"{name}.b": np.float32(bias),
                f"{name}.shape": np.array([1, -1, len(bias)]),
            }
            window = {"kernel_shape": [stride] * 2, "strides": [stride] * 2}
            nodes += [
                helper.make_node(
                    "Conv", ["input", f"{name}.w", f"{name}.b"], [f"{name}.c"], **window
                ),
                helper.make_node("Transpose", [f"{name}.c"], [f"{name}.t"], perm=[0, 2, 3, 1]),
                helper.make_node("Reshape", [f"{name}.t", f"{name}.shape"], [name]),
            ]
            outputs[name] = [1, (640 // stride) ** 2, len(bias)]
    path = folder / "face_detection_yunet_2023mar.onnx"
    return _save(path, nodes, [1, 3, 640, 640], outputs, constants)
