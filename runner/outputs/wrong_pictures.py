"""Small pictures of the input frames whose results are wrong, for the HTML report."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from runner.errors import RunnerError
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import InputFile
from runner.frames.sources.opening import open_reader
from runner.frames.sources.reader import BadFile
from runner.frames.spec import Array
from runner.golden.pictures import preview_of
from runner.result import WrongFile
from runner.storage import streams

_SIDE = 320


def with_pictures(
    wrong: Sequence[WrongFile],
    keys: InputKeys,
    files: Iterable[InputFile],
    on_progress: Callable[[], None],
    mark: Callable[[Array, int], Array] = lambda picture, _: picture,
) -> list[WrongFile]:
    """Returns the entries, each with a picture if its frame can be read again.

    `mark` draws on a picture, and is also given the entry's position.
    """
    from PIL import Image

    sources, found = {each.source for each in wrong}, list(wrong)
    paths = {file.source: file.path for file in files if file.source in sources and file.path}
    for at, each in enumerate(wrong):
        if each.frame is None or each.source not in paths or streams.is_stream(paths[each.source]):
            continue
        # The verdict does not depend on a picture, so a file that has changed since it was read only goes without one.
        with suppress(BadFile, OSError, RunnerError):
            image = Image.fromarray(_frame(paths[each.source], each.source_frame, keys, on_progress))
            scale = _SIDE / max(image.size)
            image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
            Image.fromarray(mark(np.asarray(image), at)).save(file := io.BytesIO(), "JPEG", quality=85)
            found[at] = replace(each, picture=f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}")
        on_progress()
    return found


def _frame(path: str, number: int, keys: InputKeys, on_progress: Callable[[], None]) -> Array:
    every_frame = keys.model_copy(update={"every": 1, "fps": None})
    with closing(open_reader(path, every_frame, on_progress=on_progress)) as reader:
        reader.skip_with_progress(number, on_progress)
        if not reader.has_next():
            raise BadFile("has become shorter")
        spec = reader.spec
        reader.read(rows := np.empty((1, spec.nbytes), np.uint8))
    return preview_of(spec, rows.view(spec.dtype).reshape(spec.shape))
