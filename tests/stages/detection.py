"""Runs `yolo_boxes` and `boxes` on given tensors, and decodes boxes one at a time to compare them with."""

from functools import partial
from itertools import groupby

import numpy as np
import onnx

from runner.frames.frames import Frames, Origin
from runner.frames.spec import NamedSpec, TensorSpec, image_spec
from runner.stages.core.base import DeviceStage
from runner.stages.core.host import HostContext, HostFrame
from runner.stages.network import Network
from tests import harness
from tests.nn.models import Onnx

NUMBERS = ("index", "score", "cx", "cy", "w", "h")
SQUARE = image_spec("gray", 640, 640)


def write_model(tensors, metadata=None, shape=("h", "w")):
    """Writes a model that gives those tensors for any gray image, and returns the stages that run it as `net`."""
    g = Onnx(x=(1, 1, *shape))
    model = g.model(*(g.Identity(np.asarray(tensor)[None], name=name) for name, tensor in tensors.items()))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, "m.onnx")
    return ["to_tensor", {"network": {"model": "m.onnx", "as": "net"}}]


def detect(tensors, stage, before=(), source=SQUARE, metadata=None, notes=None):
    """Returns the record that a stage makes of one tensor, or of a network's, with NumPy in place of the kernels."""
    if isinstance(tensors, dict):
        stages = harness.parse([*before, *write_model(tensors, metadata), stage])
    else:
        stages, source = harness.parse([stage]), TensorSpec(tensors.dtype.name, tensors.shape)
    stages.check(source)
    graph, values, origin = stages.graph(source), {0: tensors}, Origin(0, 1, "a.png", source)
    for number, node in graph.nodes.items():
        if isinstance(part := graph.stages[number], Network):
            values[number] = made = np.zeros((spec := graph.spec(number)).shape, spec.dtype)
            for name, array in (
                spec.arrays(made) if isinstance(spec, NamedSpec) else dict.fromkeys(tensors, made)
            ).items():
                array[...] = tensors[name]
        elif isinstance(part, DeviceStage) and isinstance(values.get(node.given), np.ndarray):
            values[number] = part.reference_with(graph.spec(node.given), values[node.given], {})

    def item(value):
        return Frames(origin, graph.spec(value), np.ascontiguousarray(values[value]).reshape(1, -1).view(np.uint8))

    frame = HostFrame(origin, item(node.given), {name: item(value) for name, value in node.others_read.items()})
    context = HostContext(
        partial(stages.inputs_of, stages.last), False, note=({} if notes is None else notes).setdefault
    )
    return next(part.start(context).run(iter([frame]))).fields


def rows(record):
    return np.reshape([[box[name] for name in NUMBERS] for box in record["boxes"]], (-1, 6))


def pixels_of(mask):
    height, width = mask["size"]
    return (
        np.array([at % 2 == 1 for at, count in enumerate(mask["counts"]) for _ in range(count)])
        .reshape(width, height)
        .T
    )


def mask_of(pixels):
    runs = [len(list(run)) for _, run in groupby(pixels.T.ravel().tolist())]
    return {"size": list(pixels.shape), "counts": [0] * bool(pixels[0, 0]) + runs}


def overlap(a, b):
    across = min(a[0] + a[2] / 2, b[0] + b[2] / 2) - max(a[0] - a[2] / 2, b[0] - b[2] / 2)
    down = min(a[1] + a[3] / 2, b[1] + b[3] / 2) - max(a[1] - a[3] / 2, b[1] - b[3] / 2)
    shared = max(across, 0) * max(down, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def decoded(candidates, confidence=0.2, iou=0.4):
    """Returns the boxes that survive non-maximum suppression, computed one at a time from (box, scores) pairs."""
    kept = []
    for box, scores in sorted(candidates, key=lambda each: -max(each[1])):
        index = scores.index(max(scores))
        if scores[index] >= confidence and all(other[0] != index or overlap(box, other[2:]) <= iou for other in kept):
            kept.append([index, scores[index], *box])
    return np.reshape(kept, (-1, 6))
