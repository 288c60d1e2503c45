"""Well-known networks as ONNX models, with weights under timm's names."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Weights = Callable[[str, tuple[int, ...]], np.ndarray]
SIDE, CLASSES, DETECTOR_SIDE, DETECTOR_CLASSES = 224, 1000, 640, 80
_INCEPTIONS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def seeded(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Returns random weights seeded by the name, scaled so that activations neither vanish nor overflow float16."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) > 1:
        return rng.standard_normal(shape, np.float32) / np.float32(np.sqrt(np.prod(shape[1:])))
    return (rng.uniform(0.7, 1.3, shape) if name.endswith(("weight", "var")) else rng.normal(0, 0.1, shape)).astype(
        "f4"
    )


class _Network:
    def __init__(self, weights: Weights, half: bool) -> None:
        self._weights, self._half = weights, half
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.channels = {"image": 3}

    def node(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        self.channels[name] = self.channels.get(inputs[0], 0)
        return name

    def weight(self, name: str, *shape: int) -> str:
        array = self._weights(name, shape)
        assert array.shape == shape, name
        is_half = self._half and array.ndim > 1
        self._constants.append(numpy_helper.from_array(array.astype("f2" if is_half else "f4"), name))
        return self.node("Cast", name, to=onnx.TensorProto.FLOAT) if is_half else name

    def conv(self, x: str, conv: str, norm: str, channels: int, size: int, stride: int = 1, groups: int = 1) -> str:
        filters = self.weight(f"{conv}.weight", channels, self.channels[x] // groups, size, size)
        x = self.node("Conv", x, filters, name=conv, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        self.channels[x] = channels
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.node(
            "BatchNormalization", x, *(self.weight(f"{norm}.{part}", channels) for part in parts), name=norm
        )

    def relu6(self, x: str) -> str:
        if not any(each.name == "six" for each in self._constants):
            self._constants += [numpy_helper.from_array(np.float32(n), name) for name, n in (("zero", 0), ("six", 6))]
        return self.node("Clip", x, "zero", "six")

    def classifier(self, x: str, name: str) -> onnx.ModelProto:
        features = self.node("Flatten", self.node("GlobalAveragePool", x), name="features")
        weights = self.weight(f"{name}.weight", CLASSES, self.channels[x]), self.weight(f"{name}.bias", CLASSES)
        self.node("Gemm", features, *weights, name="logits", transB=1)
        return self.model("classifier", SIDE, "logits", CLASSES)

    def constant(self, name: str, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def model(self, name: str, side: int, output: str, *shape: int) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, side, side])
        made = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ["batch", *shape])
        graph = helper.make_graph(self._nodes, name, [image], [made], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet(depth: int, weights: Weights = seeded, half: bool = False) -> onnx.ModelProto:
    """Returns ResNet-18 or ResNet-50. With `half`, filters are stored as float16."""
    net = _Network(weights, half)
    x = net.node("Relu", net.conv("image", "conv1", "bn1", 64, 7, 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        for block in range(blocks):
            name, width, stride = f"layer{stage + 1}.{block}", 64 << stage, 2 if stage and not block else 1
            basic = [(width, 3, stride), (width, 3, 1)]
            bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for number, sizes in enumerate(basic if depth == 18 else bottleneck, 1):
                y = net.conv(
                    net.node("Relu", y) if number > 1 else y, f"{name}.conv{number}", f"{name}.bn{number}", *sizes
                )
            if stride > 1 or net.channels[x] != net.channels[y]:
                x = net.conv(x, f"{name}.downsample.0", f"{name}.downsample.1", net.channels[y], 1, stride)
            x = net.node("Relu", net.node("Add", y, x), name=name)
    return net.classifier(x, "fc")


def mobilenet_v2(weights: Weights = seeded) -> onnx.ModelProto:
    net = _Network(weights, half=False)
    x = net.relu6(net.conv("image", "conv_stem", "bn1", 32, 3, 2))
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (channels, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            name, wide = f"blocks.{stage}.{block}", net.channels[x] * (6 if stage else 1)
            y = net.relu6(net.conv(x, f"{name}.conv_pw", f"{name}.bn1", wide, 1)) if stage else x
            middle, last, end = ("bn2", "conv_pwl", "bn3") if stage else ("bn1", "conv_pw", "bn2")  # As timm has them.
            y = net.relu6(net.conv(y, f"{name}.conv_dw", f"{name}.{middle}", wide, 3, 1 if block else stride, wide))
            y = net.conv(y, f"{name}.{last}", f"{name}.{end}", channels, 1)
            x = net.node("Add", y, x) if block else y
    return net.classifier(net.relu6(net.conv(x, "conv_head", "bn2", 1280, 1)), "classifier")


def googlenet(weights: Weights = seeded) -> onnx.ModelProto:
    """Returns GoogLeNet, with torchvision's names for its weights."""
    net = _Network(weights, half=False)

    def unit(x: str, name: str, channels: int, size: int = 1, stride: int = 1) -> str:
        return net.node("Relu", net.conv(x, f"{name}.conv", f"{name}.bn", channels, size, stride))

    def pooled(x: str, size: int, stride: int = 2) -> str:
        pads = [int(stride == 1)] * 4
        return net.node("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads, ceil_mode=1)

    x = pooled(unit(unit(pooled(unit("image", "conv1", 64, 7, 2), 3), "conv2", 64), "conv3", 192, 3), 3)
    for block, (first, second_in, second, third_in, third, fourth) in _INCEPTIONS.items():
        name = f"inception{block}.branch"
        branches = (
            unit(x, f"{name}1", first),
            unit(unit(x, f"{name}2.0", second_in), f"{name}2.1", second, 3),
            unit(unit(x, f"{name}3.0", third_in), f"{name}3.1", third, 3),
            unit(pooled(x, 3, 1), f"{name}4.1", fourth),
        )
        x = net.node("Concat", *branches, axis=1)
        net.channels[x] = first + second + third + fourth
        if block in ("3b", "4e"):
            x = pooled(x, 3 if block == "3b" else 2)
    return net.classifier(x, "fc")


def _tiny_backbone(net: _Network) -> list[str]:
    """Adds the layers of YOLOv3-tiny up to its first head, and returns the features at strides of 8, 16 and 32."""
    x, scales = "image", []
    for at, (channels, size) in enumerate([*((16 << n, 3) for n in range(7)), (256, 1), (512, 3)]):
        x = net.node("LeakyRelu", net.conv(x, f"conv{at}", f"bn{at}", channels, size), alpha=0.1)
        scales += [x] if at in (3, 4, 8) else []
        x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]) if at < 5 else x
    return scales


def detector() -> onnx.ModelProto:
    """Returns the layers of YOLOv3-tiny's first scale, with a head for one class in the layout of YOLOv8."""
    net = _Network(seeded, half=False)
    x = _tiny_backbone(net)[-1]
    cells = DETECTOR_SIDE // 32
    x = net.node("Sigmoid", net.conv(x, "head", "head_bn", 5, 1))
    x = net.node("Reshape", x, net.constant("shape", np.array([0, 5, -1])))
    offsets = np.zeros((5, cells * cells), np.float32)
    offsets[:2], offsets[2:4] = np.mgrid[:cells, :cells][::-1].reshape(2, -1) * 32, 24
    scaled = net.node("Mul", x, net.constant("scales", np.float32([[32], [32], [48], [48], [1]])))
    net.node("Add", scaled, net.constant("offsets", offsets), name="boxes")
    return net.model("detector", DETECTOR_SIDE, "boxes", 5, cells * cells)


def dense_detector() -> onnx.ModelProto:
    """Returns the layers of YOLOv3-tiny with a head at each of three scales, and YOLOv8's output of [84, 8400]."""
    net = _Network(seeded, half=False)
    scales = _tiny_backbone(net)
    fields, shape = 4 + DETECTOR_CLASSES, net.constant("shape", np.array([0, 4 + DETECTOR_CLASSES, -1]))
    heads = [net.conv(each, f"head{at}", f"head_bn{at}", fields, 1) for at, each in enumerate(scales)]
    x = net.node("Sigmoid", net.node("Concat", *(net.node("Reshape", each, shape) for each in heads), axis=2))
    grids = [np.mgrid[0:DETECTOR_SIDE:stride, 0:DETECTOR_SIDE:stride][::-1].reshape(2, -1) for stride in (8, 16, 32)]
    cells = np.concatenate(grids, axis=1)
    offsets, factors = np.zeros((fields, cells.shape[1]), np.float32), np.ones((fields, 1), np.float32)
    offsets[:2], offsets[2:4], factors[:2], factors[2:4] = cells, 48, 8, 96
    scaled = net.node("Mul", x, net.constant("factors", factors))
    net.node("Add", scaled, net.constant("offsets", offsets), name="boxes")
    return net.model("detector", DETECTOR_SIDE, "boxes", *offsets.shape)


NETWORKS = {
    "resnet18": lambda: resnet(18),
    "resnet50": lambda: resnet(50),
    "mobilenetv2": mobilenet_v2,
    "googlenet": googlenet,
}
