"""Reads .npy and NNEF tensor files, whose first axis counts frames."""

import math
import os
import struct
from io import BufferedReader
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from runner.frames.formats import FORMATS
from runner.frames.sources.clip import ArrayClip, BadClip, Clip
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.raw import RawFile, Storage
from runner.frames.spec import DTYPES, FrameSpec, TensorSpec, image_of_array, image_spec

_NNEF_HEADER = 128
# NNEF's item types: float, unsigned, quantised unsigned, quantised signed, signed.
_NNEF_KINDS = {0: "f", 1: "u", 4: "i"}


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int
    fortran_order: bool = False


def open_npy(file: BufferedReader, keys: InputKeys) -> Clip:
    try:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise BadClip(f"is not a whole .npy file ({error})") from None
    return _clip(
        file, _Header(np.dtype("uint8") if dtype.kind == "b" else dtype, shape, file.tell(), fortran_order), keys
    )


def open_nnef(file: BufferedReader, keys: InputKeys) -> Clip:
    head = file.read(_NNEF_HEADER).ljust(_NNEF_HEADER, b"\0")
    length, rank = struct.unpack_from("<II", head, 4)
    if rank > 8:
        raise BadClip(f"is not an NNEF tensor: it claims {rank} axes")
    shape = struct.unpack_from(f"<{rank}I", head, 12)
    bits, code = struct.unpack_from("<II", head, 44)
    offset = _NNEF_HEADER
    if not bits or length != -(-math.prod(shape) * bits // 8):
        # The provisional layout has the data's offset where the final one has its length.
        offset, (code, bits) = length, struct.unpack_from("<BB", head, 12 + 4 * rank)
        code = 0 if code == 0 else -1
    if code not in _NNEF_KINDS or bits not in (8, 16, 32, 64) or (code, bits) == (0, 8):
        raise BadClip("is a damaged NNEF tensor, or one whose items are not plain floats or integers")
    return _clip(file, _Header(np.dtype(f"<{_NNEF_KINDS[code]}{bits // 8}"), shape, offset), keys)


def _clip(file: BufferedReader, header: _Header, keys: InputKeys) -> Clip:
    dtype, shape, offset, fortran_order = header
    if dtype.name not in DTYPES:
        raise BadClip(f"holds {dtype.name}, and frames are one of {', '.join(DTYPES)}")
    if not shape or min(shape) < 1:
        raise BadClip(f"has no frames: its shape is {list(shape)}, and the first axis counts them")
    spec = _spec(TensorSpec(dtype.name, shape[1:] or (1,)), keys)
    stored, promised = os.fstat(file.fileno()).st_size - offset, shape[0] * spec.nbytes
    mismatch = f"has {max(stored, 0)} bytes of data, and its header promises {promised}"
    if dtype.isnative and not fortran_order:
        clip = RawFile(file, Storage(spec), offset)
        clip.count, clip.defect = min(clip.count, shape[0]), mismatch if stored != promised else None
        return clip
    if stored != promised:
        raise BadClip(mismatch)
    with file:
        return ArrayClip(spec, np.memmap(file, dtype, "r", offset, shape, "F" if fortran_order else "C"))


def _spec(tensor: TensorSpec, keys: InputKeys) -> FrameSpec:
    if not keys.format:
        return tensor
    image = image_of_array(keys.format, tensor.shape)
    if image is None and keys.size and len(tensor.shape) == 1:
        image = image_spec(keys.format, *keys.size)
    if image is None or (image.dtype, image.count) != (tensor.dtype, tensor.count):
        example = [str(side) for side in image_spec(keys.format, 640, 480).shape]
        raise BadClip(
            f"holds frames of {tensor}, along its first axis; "
            f"a 640x480 frame of {keys.format} would be {FORMATS[keys.format].dtype} [{', '.join(example)}]"
        )
    return image
