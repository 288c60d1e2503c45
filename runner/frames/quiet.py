"""Keeps image libraries from printing. Only runner's own processes call this, never a program that imports runner."""

import logging
import warnings


def silence_decoders() -> None:
    """Turns off the libraries' warnings and logs. Those concern only metadata, since damaged pixels raise errors."""
    warnings.filterwarnings("ignore", module=r"PIL\.|tifffile")
    for name in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
