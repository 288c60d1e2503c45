"""Trains the example network, which names a drawn shape, and writes it to data/ as NNEF with a few pictures.

Afterwards, `runner run jobs/shapes.yaml --update-golden` renews the golden.
"""

from pathlib import Path

import nnef
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw

DATA = Path(__file__).parent.parent / "data"
SHAPES = {"circle": 40, "triangle": 3, "square": 4, "star": 10}  # The number of corners that each is drawn with.
SIDE, CHANNELS, STEPS, BATCH = 32, (1, 16, 24, 32), 4000, 64
GRAPH = """version 1.0;

graph shapes(image) -> (scores)
{{
    image = external<scalar>(shape = [1, 1, {side}, {side}]);
{layers}
    pooled = mean_reduce(x3, axes = [2, 3]);
    features = reshape(pooled, shape = [1, -1]);
    filter4 = variable<scalar>(shape = [{classes}, {features}], label = 'filter4');
    scores = linear(features, filter4);
}}
"""
LAYER = """    filter{n} = variable<scalar>(shape = [{out}, {into}, 3, 3], label = 'filter{n}');
    bias{n} = variable<scalar>(shape = [1, {out}], label = 'bias{n}');
    sums{n} = conv({x}, filter{n}, bias{n}, stride = [2, 2], padding = [(1, 1), (1, 1)]);
    x{n} = relu(sums{n});"""


def drawn(shape: str, side: int, rng: np.random.Generator) -> Image.Image:
    corners = np.arange(SHAPES[shape])
    radii = rng.uniform(0.28, 0.42) * np.where((shape == "star") & (corners % 2 == 1), 0.45, 1)
    angles = 2 * np.pi * (corners / len(corners) + rng.random())
    points = (rng.uniform(0.43, 0.57, 2) + (radii * [np.cos(angles), np.sin(angles)]).T) * side
    picture = Image.new("L", (side, side), int(rng.integers(0, 90)))
    ImageDraw.Draw(picture).polygon(points.reshape(-1).tolist(), int(rng.integers(160, 256)))
    return picture


def batch(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    classes = rng.integers(len(SHAPES), size=count)
    pictures = [drawn(list(SHAPES)[index], 4 * SIDE, rng).reduce(4) for index in classes]
    return np.array(pictures, np.float32)[..., None] / 255 - 0.5, classes


def scores_and_gradients(weights: dict[str, np.ndarray], x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, dict]:
    """Returns the scores, and the cross-entropy's gradient for each weight. Activations are channels last."""
    layer_values = []
    for n in (1, 2, 3):
        taps = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))[:, ::2, ::2]
        x = np.maximum(np.tensordot(taps, weights[f"filter{n}"], ((3, 4, 5), (1, 2, 3))) + weights[f"bias{n}"], 0)
        layer_values.append((n, taps, x))
    features = x.mean(axis=(1, 2))
    scores = features @ weights["filter4"].T
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    slope = powers / powers.sum(axis=1, keepdims=True) - np.eye(len(SHAPES), dtype=np.float32)[classes]
    gradients = {"filter4": slope.T @ features}
    slope = (slope @ weights["filter4"])[:, None, None] / x[0, ..., 0].size
    for n, taps, x in reversed(layer_values):
        slope, side = slope * (x > 0), 2 * x.shape[1]
        gradients[f"bias{n}"] = slope.sum(axis=(0, 1, 2))[None]
        gradients[f"filter{n}"] = np.tensordot(slope, taps, ((0, 1, 2), (0, 1, 2)))
        by_tap, slope = (
            np.tensordot(slope, weights[f"filter{n}"], 1),
            np.zeros((len(x), side + 2, side + 2, taps.shape[3]), "f4"),
        )
        for down, across in np.ndindex(3, 3):
            slope[:, down : down + side : 2, across : across + side : 2] += by_tap[..., down, across]
        slope = slope[:, 1:-1, 1:-1]
    return scores, gradients


def trained(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns weights trained with RMSProp."""
    weights = {"filter4": rng.standard_normal((len(SHAPES), CHANNELS[-1]), np.float32) / 6}
    for n in (1, 2, 3):
        weights[f"filter{n}"] = (
            rng.standard_normal((CHANNELS[n], CHANNELS[n - 1], 3, 3), np.float32) / 2 / CHANNELS[n - 1] ** 0.5
        )
        weights[f"bias{n}"] = np.zeros((1, CHANNELS[n]), np.float32)
    squares: dict[str, np.ndarray] = {}
    for step in range(STEPS):
        for name, gradient in scores_and_gradients(weights, *batch(BATCH, rng))[1].items():
            squares[name] = 0.99 * squares.get(name, gradient**2) + 0.01 * gradient**2
            weights[name] -= 0.005 * (1 - step / STEPS) * gradient / (np.sqrt(squares[name]) + 1e-6)
    return weights


def main() -> None:
    rng = np.random.default_rng(0)
    weights, (pictures, classes) = trained(rng), batch(2000, rng)
    accuracy = np.mean(scores_and_gradients(weights, pictures, classes)[0].argmax(axis=1) == classes)
    print(f"right on {accuracy:.1%} of {len(classes)} new pictures")

    model, samples = DATA / "shapes-net", DATA / "shapes"
    for folder in (model, samples):
        folder.mkdir(exist_ok=True)
    layers = (
        LAYER.format(n=n, x=f"x{n - 1}" if n > 1 else "image", into=CHANNELS[n - 1], out=CHANNELS[n]) for n in (1, 2, 3)
    )
    (model / "graph.nnef").write_text(
        GRAPH.format(side=SIDE, layers="\n".join(layers), classes=len(SHAPES), features=CHANNELS[-1])
    )
    (model / "labels.txt").write_text("".join(f"{shape}\n" for shape in SHAPES))
    for name, array in weights.items():
        with (model / f"{name}.dat").open("wb") as file:
            nnef.write_tensor(file, array)
    for shape in SHAPES:
        for side in (96, 150):
            drawn(shape, side, rng).save(samples / f"{shape}-{side}.png", optimize=True)


if __name__ == "__main__":
    main()
