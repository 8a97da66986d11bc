"""Validation of MATLAB 5 to 7 files, because `loadmat` can crash the process on corrupt data."""

import math
import struct
import zlib
from collections.abc import Iterator

from lagsieve.data.io.table import MAX_FILE_BYTES, check_byte_count
from lagsieve.errors import InputError

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_PRIMITIVE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # numbers and text
_CELL, _CHAR, _SPARSE, _LAST_NUMERIC = 1, 4, 5, 15  # array classes; structures are 2 and 3
_COMPLEX = 0x800


def validate_and_decompress(data: bytes) -> bytes:
    """Validate a MAT-file and return it uncompressed, so that it is decompressed only once."""
    if 0 in data[:4]:  # version 4, which has no elements
        return data
    byte_order = "<" if data[_HEADER_BYTES - 2 : _HEADER_BYTES] == b"IM" else ">"
    chunks, size = [data[:_HEADER_BYTES]], 0
    for element_type, body in _iterate_elements(memoryview(data)[_HEADER_BYTES:], byte_order):
        if element_type == _COMPRESSED:
            decompressed_bytes = zlib.decompressobj().decompress(body, MAX_FILE_BYTES - size + 1)
            check_byte_count(size := size + len(decompressed_bytes))
            [(element_type, body)] = _iterate_elements(memoryview(decompressed_bytes), byte_order)
        _require_valid(element_type == _MATRIX)
        _check_matrix(body, byte_order)
        chunks += [struct.pack(byte_order + "II", element_type, len(body)), bytes(body)]
    return b"".join(chunks)


def _iterate_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and payload of each data element. `byte_order` is "<" or ">"."""
    while data:
        element_type, size = struct.unpack_from(byte_order + "II", data)
        if element_type >> 16:  # up to four bytes, packed into the tag
            yield element_type & 0xFFFF, data[4 : 4 + (element_type >> 16)]
            data = data[8:]
        else:
            _require_valid(8 + size <= len(data))
            yield element_type, data[8 : 8 + size]
            data = data[8 + size + (0 if element_type == _COMPRESSED else -size % 8) :]


def _check_matrix(body: memoryview, byte_order: str) -> None:
    """Validate a matrix element recursively: flags, shape, name, then the data of its class."""
    if not (subelements := list(_iterate_elements(body, byte_order))):
        return
    _require_valid(len(subelements) >= 3 and len(subelements[0][1]) == 8)
    flags = struct.unpack_from(byte_order + "I", subelements[0][1])[0]
    array_class = flags & 0xFF
    if _CHAR <= array_class <= _LAST_NUMERIC:
        expected_count = (6 if array_class == _SPARSE else 4) + bool(flags & _COMPLEX)
        _require_valid(
            len(subelements) == expected_count
            and all(element_type in _PRIMITIVE_TYPES for element_type, _ in subelements)
        )
    if _CELL <= array_class <= _CHAR:
        shape = [size for (size,) in struct.iter_unpack(byte_order + "I", subelements[1][1])]
        _require_valid(len(shape) >= 2 and math.prod(shape) <= len(body))
    for element_type, payload in subelements:
        _require_valid(element_type in _PRIMITIVE_TYPES or element_type == _MATRIX)
        if element_type == _MATRIX:
            _check_matrix(payload, byte_order)


def _require_valid(is_valid: bool) -> None:
    if not is_valid:
        raise InputError("the file is corrupt or truncated")
