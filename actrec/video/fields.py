"""Telling the second field of an H.264 frame from a new frame, by the headers (ITU-T H.264, 7.3)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import av

_SLICES, _SEQUENCE = (1, 2, 5), 7
_START_CODE = re.compile(b"\0\0\1")
_SLICE_HEADER_BYTES, _SEQUENCE_BYTES = 24, 1024
_PROFILES_WITH_CHROMA_FORMAT = frozenset({44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244})


class _Layout(NamedTuple):
    """What a slice header holds before its field flags."""

    plane_bits: int
    frame_number_bits: int


class FieldPairs:
    """Is given every packet of a stream in order. One that allows no fields is read at key frames only."""

    def __init__(self, extradata: bytes) -> None:
        self._layout: _Layout | None = None
        self._awaited: tuple[int, int] | None = None  # the frame number and parity of a field's partner
        # MP4 and Matroska put a length before each unit, and other formats a start code.
        self._length_bytes = 0
        if extradata.startswith(b"\1") and len(extradata) > 8:
            self._length_bytes, self._layout = extradata[4] % 4 + 1, _layout(extradata[9:])
        else:
            self._field(memoryview(extradata))

    def is_second(self, packet: av.Packet) -> bool:
        if self._layout is None and not packet.is_keyframe:
            return False
        field, awaited, self._awaited = self._field(memoryview(packet)), self._awaited, None
        if field is None:
            return False
        if field != awaited:
            self._awaited = field[0], 1 - field[1]
        return field == awaited

    def _field(self, data: memoryview) -> tuple[int, int] | None:
        """The frame number and parity of the first slice, if that is of a field."""
        for unit in filter(len, self._units(data)):
            if (kind := unit[0] % 32) == _SEQUENCE:
                self._layout = _layout(bytes(unit[1:_SEQUENCE_BYTES]))
            elif kind in _SLICES:
                return self._layout and _slice_field(bytes(unit[1:_SLICE_HEADER_BYTES]), self._layout)
        return None

    def _units(self, data: memoryview) -> Iterator[memoryview]:
        """Each NAL unit from its start. What follows it is not cut off."""
        if not self._length_bytes:
            yield from (data[match.end() :] for match in _START_CODE.finditer(data))
            return
        while data:
            length, data = int.from_bytes(data[: self._length_bytes]), data[self._length_bytes :]
            if not length:
                return
            yield data[:length]
            data = data[length:]


class _Bits:
    """Raises ValueError past the end."""

    def __init__(self, escaped: bytes) -> None:
        data = escaped.replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(data), 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        taken = self._value >> self._left
        self._value -= taken << self._left
        return taken

    def golomb(self) -> int:
        return self.take(2 * (self._left - self._value.bit_length()) + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def _slice_field(header: bytes, layout: _Layout) -> tuple[int, int] | None:
    bits = _Bits(header)
    with suppress(ValueError):
        bits.skip_golombs(3)  # first macroblock, slice type, picture parameter set
        bits.take(layout.plane_bits)
        frame_number = bits.take(layout.frame_number_bits)
        if bits.take(1):
            return frame_number, bits.take(1)
    return None


@lru_cache(maxsize=8)
def _layout(sequence: bytes) -> _Layout | None:
    """None if the sequence parameter set allows whole frames only, or is damaged."""
    bits, plane_bits = _Bits(sequence), 0
    with suppress(ValueError):
        profile = bits.take(24) >> 16
        bits.golomb()  # its id
        if profile in _PROFILES_WITH_CHROMA_FORMAT:
            if full_chroma := bits.golomb() == 3:
                plane_bits = 2 * bits.take(1)
            bits.skip_golombs(2)  # bit depths
            if bits.take(2) % 2:
                _skip_scaling_lists(bits, 12 if full_chroma else 8)
        frame_number_bits = bits.golomb() + 4
        match bits.golomb():  # how the order of pictures is counted
            case 0:
                bits.golomb()
            case 1:
                bits.take(1)
                bits.skip_golombs(2)
                bits.skip_golombs(bits.golomb())
        bits.golomb()  # reference frames
        bits.take(1)  # gaps in frame numbers
        bits.skip_golombs(2)  # width and height
        if not bits.take(1):
            return _Layout(plane_bits, frame_number_bits)
    return None


def _skip_scaling_lists(bits: _Bits, count: int) -> None:
    for number in range(count):
        if bits.take(1):
            scale = 8
            for _ in range(16 if number < 6 else 64):
                code = bits.golomb()
                scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
                if not scale:
                    break
