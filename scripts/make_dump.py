"""Makes data/dump.raw, a sensor's dump of the example photos, by undoing what jobs/camera.yaml does."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

DATA = Path(__file__).parent.parent / "data"
WIDTH, HEIGHT, STRIDE, FRAMES_EACH = 160, 120, 224, 3
BLACK, WHITE, GAINS, GAMMA, NOISE = 64, 1023, [1.9, 1, 1.6], 2.2, 2
MATRIX = np.array([[1.5, -0.35, -0.15], [-0.25, 1.4, -0.15], [-0.05, -0.45, 1.5]])


def scenes() -> list[np.ndarray]:
    return [np.asarray(ImageOps.fit(Image.open(path), (WIDTH, HEIGHT))) for path in sorted(DATA.glob("photos/*.png"))]


def mosaic(rgb: np.ndarray) -> np.ndarray:
    """Returns the levels that a sensor of the order GRBG sees, without noise."""
    light = (rgb / 255) ** GAMMA @ np.linalg.inv(MATRIX).T / GAINS
    sites = np.tile([[1, 0], [2, 1]], (HEIGHT // 2, WIDTH // 2))
    return np.choose(sites, np.moveaxis(light, 2, 0)) * (WHITE - BLACK) + BLACK


def raw10(levels: np.ndarray) -> bytes:
    groups = np.rint(levels).clip(0, WHITE).astype(int).reshape(HEIGHT, -1, 4)
    rows = np.dstack([groups >> 2, (groups & 3) @ [1, 4, 16, 64]]).reshape(HEIGHT, -1)
    return np.pad(rows, ((0, 0), (0, STRIDE - rows.shape[1]))).astype(np.uint8).tobytes()


def main() -> None:
    rng = np.random.default_rng(0)
    frames = (raw10(rng.normal(mosaic(scene), NOISE)) for scene in scenes() for _ in range(FRAMES_EACH))
    (DATA / "dump.raw").write_bytes(b"".join(frames))


if __name__ == "__main__":
    main()
