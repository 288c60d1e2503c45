"""Keeps the libraries that decode images from printing. Only runner's own processes call it, never a caller's."""

import logging
import warnings


def silence_decoders() -> None:
    """What they print is about metadata, which changes no pixel. Damage to pixels is raised."""
    warnings.filterwarnings("ignore", module=r"PIL\.|tifffile")
    for name in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
