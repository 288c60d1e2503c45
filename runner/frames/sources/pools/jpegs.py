"""Has a device decode JPEG files in groups, ahead of the source that reads them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from runner.frames.sources.pools.decoder_choice import DecoderChoice, DecoderMismatch
from runner.frames.sources.pools.device_decoder import DecoderFailed, DeviceDecoder, DevicePixels, place_after
from runner.frames.sources.reader import CountedReader, Reader
from runner.frames.spec import Array, FrameSpec
from runner.threads import ThreadPool

if TYPE_CHECKING:
    from runner.frames.sources.images.plain import PhotoOpener

_Jpeg = TypeVar("_Jpeg")
MOST_FILE_BYTES = 64 << 20  # The kernels count a file's bits in 32-bit integers.
_GROUP_FILES, _GROUP_FILE_BYTES = 256, 24 << 20
_GROUPS_AHEAD = 8  # A group spends most of its time in waits: for its files, for the GIL and for the device.
_USUAL_COMPRESSION = 16

# Waits for a file's group. It returns None if the host must decode the file.
DecodedLater: TypeAlias = Callable[[], Reader | None]


class JpegPool(Generic[_Jpeg]):
    """Reads each group of files into memory that the device can upload, and has the device decode it.

    A Reader is returned only for a file that has been decoded without any irregularity, so reading it cannot fail.
    All others are left to the caller, which opens them as it does without a device, and so gets the same errors.
    """

    def __init__(
        self,
        choice: DecoderChoice,
        opener: "PhotoOpener",
        read: Callable[[Sequence[_Jpeg], Sequence[tuple[int, int]], Array], None],
    ) -> None:
        """`read` copies a group's files to the given starts and sizes in memory, with a spare byte after each."""
        self._choice, self._opener, self._read = choice, opener, read
        self._decoders = ThreadPool("decode on device", _GROUPS_AHEAD)
        self._group = _JpegGroup[_Jpeg](0)
        self._awaited = 0  # The number of the latest group that has been waited for.
        self._expect(_USUAL_COMPRESSION)

    @property
    def has_room(self) -> bool:
        """Whether more files should be begun before one is waited for."""
        return self._group.number - self._awaited < _GROUPS_AHEAD

    def begin(self, jpeg: _Jpeg, size: int) -> DecodedLater | None:
        """Adds a file to the next group. Returns None if it is too large."""
        if not 0 < size <= MOST_FILE_BYTES:
            return None
        if self._group.jpegs and self._group.nbytes + size > self._group_bytes:
            self._begin_group()
        group = self._group
        group.jpegs.append(jpeg)
        group.places.append((group.nbytes, size))
        group.nbytes = place_after(group.nbytes + size)
        if (count := len(group.jpegs)) == _GROUP_FILES:
            self._begin_group()
        return partial(self._reader_of, group, count - 1)

    def close(self) -> None:
        self._decoders.close()

    def _expect(self, compression: float) -> None:
        """Sizes groups for half of the decoder's room, since the size of a file's pixels shows only once it is read."""
        self._group_bytes = min(self._choice.decoder.most_pixel_bytes / 2 / compression, _GROUP_FILE_BYTES)

    def _begin_group(self) -> None:
        group, self._group = self._group, _JpegGroup(self._group.number + 1)
        if self._choice.takes(group.nbytes):
            group.wait = self._decoders.begin(partial(self._decode, group))

    def _reader_of(self, group: "_JpegGroup[_Jpeg]", at: int) -> Reader | None:
        if group is self._group:
            self._begin_group()
        if group.wait:
            group.readers, group.wait = group.wait(), None
        self._awaited = group.number
        return group.readers[at] if group.readers else None

    def _decode(self, group: "_JpegGroup[_Jpeg]") -> list[Reader | None]:
        choice, places = self._choice, group.places
        try:
            staged = choice.decoder.stage(group.nbytes)
            self._read(group.jpegs, places, content := staged.host)
            decoded = choice.decoder.decode(staged, places, self._opener.channels)
            if decoded.wanted_bytes:
                self._expect(decoded.wanted_bytes / group.nbytes)
            # A picture that is too large for the job is left to the host, which has the message for that.
            specs = [each and self._opener.spec_if_allowed(each.width, each.height) for each in decoded.pictures]
            decoded.pictures[:] = (each if spec else None for spec, each in zip(specs, decoded.pictures, strict=True))
            choice.learn(
                group.nbytes, decoded, lambda at: self._opener.open(bytes(content[places[at][0] : sum(places[at])]))
            )
        except (DecoderFailed, DecoderMismatch) as problem:
            choice.give_up(str(problem))
            return []
        return [
            _DecodedJpeg(spec, picture, choice.decoder) if spec and picture else None
            for spec, picture in zip(specs, decoded.pictures, strict=True)
        ]


class _JpegGroup(Generic[_Jpeg]):
    def __init__(self, number: int) -> None:
        self.number, self.nbytes = number, 0
        self.jpegs, self.places = list[_Jpeg](), list[tuple[int, int]]()
        self.wait: Callable[[], list[Reader | None]] | None = None
        self.readers: list[Reader | None] = []


class _DecodedJpeg(CountedReader):
    count = 1

    def __init__(self, spec: FrameSpec, picture: DevicePixels, decoder: DeviceDecoder) -> None:
        self.spec, self.on_device, self._decoder = spec, picture, decoder

    def _fill(self, first: int, rows: Array) -> None:
        assert self.on_device is not None
        self._decoder.download(self.on_device, rows[0])
