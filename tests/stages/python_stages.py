"""What the tests of the python stage share."""

import numpy as np

from tests import files
from tests.streaming import streamed


def python(function, file="own.py", **keys):
    """A key that is a Python keyword is written with a trailing underscore."""
    return {"python": {"file": file, "function": function, **{key.rstrip("_"): each for key, each in keys.items()}}}


def save_clips(lengths=(11, 1, 6), shape=(9, 13)):
    clips = [np.random.default_rng(n).integers(0, 250, (length, *shape), np.uint8) for n, length in enumerate(lengths)]
    for number, clip in enumerate(clips):
        np.save(f"{number}.npy", clip)
    return clips


def run(pipeline, batch=4, schedule="cpu", **source):
    return streamed(pipeline, files.source(**{"path": "*.npy"} | source), [schedule], batch=batch)[0]
