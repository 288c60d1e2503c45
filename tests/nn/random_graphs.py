"""Seeded random graphs of the layers that vision models use, with odd sizes and varied attributes."""

import math

import numpy as np

from tests.nn.models import Onnx


class RandomGraph:
    """A random ONNX graph. Each `step_` method adds layers after `x`, and returns their output and its shape."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shape = (1, self.pick(1, 3, 4, 8, 19, 32), self.between(5, 23), self.between(5, 23))
        self.g = Onnx(22, x=self.shape)
        self.shapes = {"x": self.shape}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")] + [self.step_conv] * 4
        x, self.outputs = "x", []
        for _ in range(self.between(4, 9)):
            x, shape = self.pick(*steps)(x, *self.shapes[x][1:])
            self.shapes[x] = (1, *shape)
            self.outputs += [x] * (self.rng.random() < 0.15)
        self.outputs = list(dict.fromkeys([*self.outputs, x]))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def window(self, length, dilates=True):
        """Returns a random size, stride, dilation and both paddings, and the distance that the window can move."""
        size, stride, dilation = self.pick(1, 2, 3, 3, 5), self.pick(1, 1, 2, 3), self.pick(1, 1, 1 + dilates)
        before, after = self.between(0, size - 1), self.between(0, size - 1)
        room = length + before + after - (size - 1) * dilation - 1
        return (size, stride, dilation, before, after, room) if room >= 0 else self.window(length, dilates)

    def groups(self, channels):
        return self.pick(1, 1, channels, *[n for n in (2, 4) if not channels % n])

    def step_conv(self, x, c, *sides):
        sizes, strides, dilations, before, after, rooms = zip(*map(self.window, sides), strict=True)
        groups = self.groups(c)
        out_channels = groups * (self.pick(1, 2) if groups == c > 1 else self.pick(1, 3, 8, 20, 35, 70 // groups))
        keys = {"strides": strides, "dilations": dilations, "pads": before + after}
        new = [room // stride + 1 for room, stride in zip(rooms, strides, strict=True)]
        if self.rng.random() < 0.2:
            keys = {"strides": strides, "auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
            new = [-(-side // stride) for side, stride in zip(sides, strides, strict=True)]
        filters = self.normal(out_channels, c // groups, *sizes) / math.sqrt(c // groups * math.prod(sizes))
        return self.g.Conv(x, filters, *self.pick([], [self.normal(out_channels)]), group=groups, **keys), (
            out_channels,
            *new,
        )

    def step_deconv(self, x, c, *sides):
        if max(sides) > 24 or min(sides) < 3:
            return self.step_conv(x, c, *sides)
        axes = [
            (
                self.between(1, 4),
                s := self.between(1, 3),
                self.pick(1, 1, 2),
                self.pick(0, 1),
                self.pick(0, 1),
                self.between(0, s - 1),
            )
            for _ in sides
        ]
        sizes, strides, dilations, before, after, extra = zip(*axes, strict=True)
        groups, each = self.groups(c), self.pick(1, 2, 5)
        keys = {"strides": strides, "dilations": dilations, "pads": before + after, "output_padding": extra}
        new = [(n - 1) * s + (k - 1) * d + 1 - b - a + e for n, (k, s, d, b, a, e) in zip(sides, axes, strict=True)]
        filters = self.normal(c, each, *sizes) / math.sqrt(c // groups)
        return self.g.ConvTranspose(x, filters, self.normal(groups * each), group=groups, **keys), (groups * each, *new)

    def step_pool(self, x, c, *sides):
        windows = [self.window(side, dilates=False) for side in sides]
        sizes, strides, _, before, after, _ = zip(*windows, strict=True)
        ceil, new = self.pick(0, 1), []
        for side, (_, stride, _, lead, _, room) in zip(sides, windows, strict=True):
            count = (room + ceil * (stride - 1)) // stride + 1
            new.append(count - ((count - 1) * stride >= side + lead))
        keys = {"kernel_shape": sizes, "strides": strides, "pads": before + after, "ceil_mode": ceil}
        if self.pick(True, False):
            return self.g.MaxPool(x, **keys), (c, *new)
        return self.g.AveragePool(x, count_include_pad=self.pick(0, 1), **keys), (c, *new)

    def step_norm(self, x, c, *sides):
        kind, factors = self.pick("batch", "batch", "instance", "local", "softmax"), (self.normal(c), self.normal(c))
        if kind == "batch" or (kind == "instance" and math.prod(sides) < 30):
            return self.g.BatchNormalization(x, *factors, self.normal(c), self.rng.uniform(0.5, 2, c)), (c, *sides)
        if kind == "instance":
            return self.g.InstanceNormalization(x, *factors, epsilon=0.01), (c, *sides)
        return self.g.LRN(x, size=3, alpha=0.3) if kind == "local" else self.g.Softmax(x, axis=self.pick(1, 2, -1)), (
            c,
            *sides,
        )

    def step_activation(self, x, *shape):
        g = self.g
        activations = (
            *(g.Relu, g.LeakyRelu, g.Sigmoid, g.Tanh, g.HardSwish, g.Erf),
            lambda x: g.Mul(x, g.Sigmoid(x)),
            lambda x: g.Clip(x, -0.5, 1.5),
            lambda x: g.PRelu(x, self.normal(shape[0], 1, 1)),
        )
        return self.pick(*activations)(x), shape

    def step_arithmetic(self, x, *shape):
        alike = [name for name, other_shape in self.shapes.items() if other_shape[1:] == shape]
        constant = self.rng.uniform(0.5, 2, self.pick((), (shape[0], 1, 1), shape[2:], shape)) * self.pick(1, -1)
        if self.pick(True, False):
            return self.pick(self.g.Add, self.g.Max)(self.pick(*alike), x), shape
        kind = self.pick("Add", "Sub", "Mul", "Div")
        return getattr(self.g, kind)(
            *self.pick((x, constant), (x, constant) if kind == "Div" else (constant, x))
        ), shape

    def step_residual(self, x, c, *sides):
        sums = self.g.Conv(x, self.normal(c, c, 3, 3) / math.sqrt(9 * c), pads=[1] * 4)
        return self.g.Relu(self.g.Add(sums, x)), (c, *sides)

    def step_gate(self, x, c, *sides):
        pooled = self.g.Flatten(self.pick(self.g.GlobalAveragePool, self.g.GlobalMaxPool)(x))
        gate = self.g.HardSigmoid(
            self.g.Gemm(pooled, self.normal(c, c) / math.sqrt(c), self.normal(c), transB=self.pick(0, 1))
        )
        return self.g.Mul(x, self.g.Unsqueeze(gate, [2, 3])), (c, *sides)

    def step_concat(self, x, *shape):
        axis = self.pick(0, 0, 1, 2)
        other = self.pick(
            *(
                name
                for name, other_shape in self.shapes.items()
                if np.array_equal(np.delete(other_shape[1:], axis), np.delete(shape, axis))
            )
        )
        new = [side + self.shapes[other][1 + at] * (at == axis) for at, side in enumerate(shape)]
        return self.g.Concat(x, other, axis=1 + axis), new

    def step_slice(self, x, *shape):
        axis, step = self.between(0, 2), self.pick(1, 1, 2, -1)
        kept = range(shape[axis])[self.between(0, shape[axis] // 2) if step > 0 else None :: step]
        new = [len(kept) if at == axis else side for at, side in enumerate(shape)]
        return self.g.Slice(x, [kept[0]], [step * 10**9], [1 + axis], [step]), new

    def step_pad(self, x, c, *sides):
        pads = [self.between(0, min(side - 1, 2)) for side in sides * 2]
        padded = self.g.Pad(x, [0, 0, *pads[:2], 0, 0, *pads[2:]], 0.5, mode=self.pick("constant", "reflect", "edge"))
        return padded, (c, sides[0] + pads[0] + pads[2], sides[1] + pads[1] + pads[3])

    def step_resize(self, x, c, *sides):
        new = [self.between(3, 30) for _ in sides]
        mapping, mode = self.pick("half_pixel", "asymmetric", "align_corners"), self.pick("nearest", "linear")
        if mode == "nearest":  # Integer ratios, since a position midway between two samples may round to either.
            new, mapping = [side * (self.pick(2, 3) if side < 20 else 1) for side in sides], "half_pixel"
        return self.g.Resize(x, "", "", [1, c, *new], mode=mode, coordinate_transformation_mode=mapping), (c, *new)

    def step_rearrange(self, x, c, height, width):
        if not c % 4 and max(height, width) < 20 and self.pick(True, False):
            return self.g.DepthToSpace(x, blocksize=2, mode=self.pick("DCR", "CRD")), (c // 4, 2 * height, 2 * width)
        if not c % 2:
            halves = self.g.Transpose(self.g.Reshape(x, [1, 2, -1, height, width]), perm=[0, 2, 1, 3, 4])
            return self.g.Reshape(halves, self.g.Shape(x)), (c, height, width)
        order = self.rng.permutation(3)
        return self.g.Transpose(x, perm=[0, *order + 1]), [(c, height, width)[at] for at in order]

    def step_attention(self, x, c, height, width):
        tokens = self.g.Reshape(x, [1, c, -1])
        scores = self.g.Div(self.g.MatMul(tokens, self.g.Transpose(tokens, perm=[0, 2, 1])), float(4 * height * width))
        return self.g.Reshape(self.g.MatMul(self.g.Softmax(scores), tokens), [1, c, height, width]), (c, height, width)
