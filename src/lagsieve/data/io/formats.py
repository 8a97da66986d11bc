"""File format detection, decompression, and dispatch to the parser of each format."""

import stat
from pathlib import Path

from pandas.io.common import get_handle, infer_compression

from lagsieve.data.io import binary
from lagsieve.data.io.table import RawTable, ReadOptions, check_byte_count
from lagsieve.data.io.text import read_text
from lagsieve.errors import InputError


def parse_file(path: Path, options: ReadOptions) -> RawTable:
    """Parse `path`, detecting the format by its magic bytes or, for MATLAB 4, its extension."""
    data = _read_file_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return binary.read_spreadsheet(data, options.header, options.sheet)
    if data.startswith(b"\x93NUMPY"):
        return binary.read_npy(data)
    if data.startswith(b"PAR1\x15"):
        return binary.read_parquet(data)
    if b"\0" in data[:1024] and (data.startswith(b"MATLAB") or ".mat" in path.name.lower()):
        return binary.read_mat(data)
    return read_text(data, options)


def _read_file_bytes(path: Path) -> bytes:
    """Return the contents of `path`, decompressed if its extension is a compression format."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError("the path is not a file")
    check_byte_count(status.st_size, f"has {status.st_size:,} bytes,")
    if method := infer_compression(path.name, "infer"):
        data = bytearray()
        with (
            path.open("rb") as file,
            binary.translate_read_errors(f"a {method} file"),
            get_handle(file, "rb", compression=method, is_text=False) as decompressor,
        ):
            while block := decompressor.handle.read(2**24):
                data += block
                check_byte_count(len(data))
        contents = bytes(data)
    else:
        contents = path.read_bytes()
    if not contents:
        raise InputError("the file is empty")
    return contents
