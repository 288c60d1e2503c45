import numpy as np


def exposure(gray: np.ndarray) -> dict[str, float]:
    return {"mean": gray.mean(), "dark": (gray < 16).mean()}
