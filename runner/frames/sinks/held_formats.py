"""Chooses the pixel format that frames are converted to when a file cannot hold their own."""

from collections.abc import Iterable

from runner.frames.formats import FORMATS, PixelFormat, loses_alpha


def nearest_held(given: PixelFormat, held: Iterable[str]) -> PixelFormat:
    """Returns the format among `held` that loses least of `given`, and then takes the least room.

    Where RGB must become YUV, chroma is halved if that is allowed, since most players take nothing else.
    """
    formats = [FORMATS[name] for name in held]

    def cost(fmt: PixelFormat) -> tuple[int, ...]:
        coarser = sum(max(new - old, 0) for new, old in zip(fmt.chroma, given.chroma, strict=True))
        return (
            fmt.model == "gray" and given.model != "gray",
            max(given.depth - fmt.depth, 0),
            loses_alpha(given, fmt),
            fmt.model != given.model,
            coarser if given.model == "yuv" else 0,
            fmt.depth,
            -sum(fmt.chroma),
            len(fmt.components),
        )

    return given if given in formats else min(formats, key=cost)
