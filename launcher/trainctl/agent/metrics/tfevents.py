"""Reads the scalars in a TensorBoard event file, while it grows.

TensorBoard's own reader needs NumPy, protobuf and gRPC, which the agent does without. A record is a length, that
length's checksum, an `Event` in protobuf's wire format, and its checksum.
"""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAX_RECORD_BYTES = 2**20
"""A longer record holds an image or a graph, and is not read."""

_HEADER = struct.Struct("<QI")
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_SUMMARY_VALUE = 1
_VALUE_TAG, _VALUE_FLOAT, _VALUE_TENSOR = 1, 2, 8
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_CONTENT = 1, 2, 4
_TENSOR_TYPES = {1: ("<f", 5), 2: ("<d", 6), 3: ("<i", 7), 9: ("<q", 10), 19: ("<e", 13)}
"""Each of TensorFlow's numeric types maps to its layout, and to the field that holds a value that is not in bytes."""


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


class DamagedEvents(Exception):
    pass


class EventFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_to = 0

    def new_scalars(self) -> Iterator[Scalar]:
        """A record that is still being written is left for the next call."""
        if (size := self._path.stat().st_size) == self._read_to:
            return
        with self._path.open("rb") as file:
            while self._read_to + _HEADER.size <= size:
                file.seek(self._read_to)
                length, checksum = _HEADER.unpack(header := file.read(_HEADER.size))
                if checksum != _masked_crc(header[:8]):
                    raise DamagedEvents
                if (end := self._read_to + _HEADER.size + length + 4) > size:
                    return
                self._read_to = end
                if length <= MAX_RECORD_BYTES:
                    try:
                        yield from _scalars(file.read(length))
                    except (IndexError, ValueError, TypeError, struct.error):
                        raise DamagedEvents from None


def _scalars(event: bytes) -> Iterator[Scalar]:
    fields = dict(_fields(event))
    step = _signed(int(fields.get(_EVENT_STEP, 0)))
    for number, encoded in _fields(bytes(fields.get(_EVENT_SUMMARY, b""))):
        value = dict(_fields(bytes(encoded))) if number == _SUMMARY_VALUE else {}
        scalar = None
        if _VALUE_FLOAT in value:
            scalar = _unpacked("<f", bytes(value[_VALUE_FLOAT]))
        elif _VALUE_TENSOR in value:
            scalar = _tensor_scalar(dict(_fields(bytes(value[_VALUE_TENSOR]))))
        if scalar is not None:
            yield Scalar(bytes(value.get(_VALUE_TAG, b"")).decode(errors="replace"), step, scalar)


def _tensor_scalar(tensor: dict[int, int | bytes]) -> float | None:
    """Histograms and texts are tensors too, but they have a shape or another type."""
    if tensor.get(_TENSOR_SHAPE) or tensor.get(_TENSOR_TYPE) not in _TENSOR_TYPES:
        return None
    layout, field = _TENSOR_TYPES[int(tensor[_TENSOR_TYPE])]
    if _TENSOR_CONTENT in tensor or (layout in ("<f", "<d") and field in tensor):
        return _unpacked(layout, bytes(tensor.get(_TENSOR_CONTENT) or tensor[field]))
    number = tensor.get(field, 0)
    number = _varint(number, 0)[0] if isinstance(number, bytes) else number
    return _unpacked(layout, struct.pack("<H", number)) if layout == "<e" else float(_signed(number))


def _unpacked(layout: str, data: bytes) -> float:
    """A 32-bit float gets the shortest digits that mean it, so that 0.1 does not become 0.10000000149."""
    (value,) = struct.unpack(layout, data)
    if layout == "<f":
        shortened = (float(f"{value:.{digits}g}") for digits in (6, 7, 8))
        return next((short for short in shortened if abs(short) < 3e38 and struct.pack(layout, short) == data), value)
    return float(value)


def _fields(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = key >> 3, key & 7
        if wire_type == 0:
            value, at = _varint(message, at)
            yield number, value
            continue
        if wire_type not in (1, 2, 5):
            raise ValueError("this is no protobuf")
        length, at = _varint(message, at) if wire_type == 2 else (8 if wire_type == 1 else 4, at)
        yield number, message[at : at + length]
        at += length


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


@functools.lru_cache(4096)  # only lengths are checked, and a file has few different ones
def _masked_crc(data: bytes) -> int:
    """This is CRC-32C, which the standard library lacks, rotated as TFRecord asks."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
