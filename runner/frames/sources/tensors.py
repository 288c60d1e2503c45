"""Reads .npy and NNEF tensor files, whose first axis counts frames."""

import os
import threading
from io import BufferedReader
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from runner.frames import nnef_tensor
from runner.frames.formats import FORMATS
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.raw import RawFileReader, RawLayout
from runner.frames.sources.reader import ArrayReader, BadFile, Reader
from runner.frames.spec import DTYPES, FrameSpec, TensorSpec, image_of_array, image_spec

# NumPy parses a header with `ast`, which can fail in Python 3.11 if an input's and a golden's threads both do.
_PARSING_HEADER = threading.Lock()


class ArrayHeader(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    fortran_order: bool = False


def npy_header(file: IO[bytes]) -> ArrayHeader:
    try:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        with _PARSING_HEADER:
            shape, fortran_order, dtype = read_header(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise BadFile(f"is not a whole .npy file ({error})") from None
    return ArrayHeader(np.dtype("uint8") if dtype.kind == "b" else dtype, shape, file.tell(), fortran_order)


def open_npy(file: BufferedReader, keys: InputKeys) -> Reader:
    return _array_reader(file, npy_header(file), keys)


def open_nnef(file: BufferedReader, keys: InputKeys) -> Reader:
    try:
        return _array_reader(file, ArrayHeader(*nnef_tensor.parse_header(file.read(nnef_tensor.HEADER_BYTES))), keys)
    except ValueError as problem:
        raise BadFile(str(problem)) from None


def _array_reader(file: BufferedReader, header: ArrayHeader, keys: InputKeys) -> Reader:
    dtype, shape, offset, fortran_order = header
    spec = as_declared(frame_of(header), keys)
    stored, promised = os.fstat(file.fileno()).st_size - offset, shape[0] * spec.nbytes
    mismatch = f"has {max(stored, 0)} bytes of data, and its header promises {promised}"
    if dtype.isnative and not fortran_order:
        reader = RawFileReader(file, RawLayout(spec), offset)
        reader.count, reader.defect = min(reader.count, shape[0]), mismatch if stored != promised else None
        return reader
    if stored != promised:
        raise BadFile(mismatch)
    with file:
        return ArrayReader(spec, np.memmap(file, dtype, "r", offset, shape, "F" if fortran_order else "C"))


def frame_of(header: ArrayHeader) -> TensorSpec:
    if header.dtype.name not in DTYPES:
        raise BadFile(f"holds {header.dtype.name}, and frames are one of {', '.join(DTYPES)}")
    if not header.shape or min(header.shape) < 1:
        raise BadFile(f"has no frames: its shape is {list(header.shape)}, and the first axis counts them")
    return TensorSpec(header.dtype.name, header.shape[1:] or (1,))


def as_declared(tensor: TensorSpec, keys: InputKeys) -> FrameSpec:
    """Returns the image spec that the key `format` declares for these tensors, or without that key `tensor` itself."""
    if not keys.format:
        return tensor
    image = image_of_array(keys.format, tensor.shape)
    if image is None and keys.size and len(tensor.shape) == 1:
        image = image_spec(keys.format, *keys.size)
    if image is None or (image.dtype, image.count) != (tensor.dtype, tensor.count):
        example = [str(side) for side in image_spec(keys.format, 640, 480).shape]
        raise BadFile(
            f"holds frames of {tensor}, along its first axis; "
            f"a 640x480 frame of {keys.format} would be {FORMATS[keys.format].dtype} [{', '.join(example)}]"
        )
    return image
