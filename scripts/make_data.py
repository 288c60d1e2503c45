"""Makes the frames in data/ from the photos that scikit-image ships. Needs `pip install scikit-image`.

Afterwards, `runner run jobs --update-golden` renews the goldens.
"""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from skimage import data

DATA = Path(__file__).parent.parent / "data"
WIDTH, HEIGHT, FRAMES = 320, 180, 4


def pan(photo: np.ndarray) -> list[np.ndarray]:
    """Returns the frames of a camera that moves down the photo."""
    scaled = cv2.resize(photo, (WIDTH, photo.shape[0] * WIDTH // photo.shape[1]), interpolation=cv2.INTER_AREA)
    return [scaled[top : top + HEIGHT] for top in np.linspace(0, len(scaled) - HEIGHT, FRAMES, dtype=int)]


def nv12(rgb: np.ndarray) -> bytes:
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return planar[:HEIGHT].tobytes() + planar[HEIGHT:].reshape(2, -1).T.tobytes()


def main() -> None:
    (DATA / "photos").mkdir(parents=True, exist_ok=True)
    (DATA / "clip.rgba").write_bytes(
        b"".join(cv2.cvtColor(f, cv2.COLOR_RGB2RGBA).tobytes() for f in pan(data.astronaut()))
    )
    (DATA / "clip.nv12").write_bytes(b"".join(map(nv12, pan(data.rocket()))))
    for name, photo, side in (
        ("astronaut", data.astronaut(), 160),
        ("cat", data.chelsea(), 225),
        ("coffee", data.coffee(), 192),
    ):
        image = Image.fromarray(photo)
        image.thumbnail((side, side), Image.Resampling.LANCZOS)
        image.save(DATA / "photos" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
