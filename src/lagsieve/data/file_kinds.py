"""The file types that lagsieve writes, and their detection by content."""

import json
import os
import re
import zipfile
import zlib
from enum import Enum
from typing import BinaryIO


class FileKind(Enum):
    """The value names the kind in an error message."""

    MODEL = "model file"
    REPORT = "report"
    TABLE = "result table"
    PYTHON = "Python export"
    C = "C export"
    LATEX = "LaTeX export"
    FMU = "FMU"


#: How many bytes are read from the start, and from the end, of a file.
_SCAN_BYTES = 2**20
_MAX_JSON_BYTES = 2**28
_HEAD_PATTERNS = {
    FileKind.MODEL: rb'\{\s*"format"\s*:\s*"lagsieve-model"',
    FileKind.REPORT: rb"(?s)<!doctype html>.{,20000}?\.lagsieve table",
    FileKind.PYTHON: rb'""".*exported by lagsieve',
    FileKind.C: rb"/\*.*exported by lagsieve",
}
_NON_FINITE = rb"(?:NaN|-?inf)"
#: A marked number, followed only by non-finite values and the time cells of their rows.
_TABLE_END = re.compile(
    rb"\de[+-]0\d{3}(?:,%b)*\r?\n(?:(?:[^,\n]*,)?%b(?:,%b)*\r?\n)*+\Z" % ((_NON_FINITE,) * 3)
)


def format_table_marker(value: float) -> str:
    """Format `value` exactly, with a four-digit exponent: 0.25 becomes `0.25e+0000`.

    The last finite value of a result table has this form. A log can have the same columns as a
    result table, and a comment line would break CSV parsers, which all accept this number.
    """
    mantissa, _, exponent = repr(value).partition("e")
    return f"{mantissa}e{int(exponent or 0):+05d}"


def detect_file_kind(file: BinaryIO) -> FileKind | None:
    """Return the kind of a seekable `file`, or None if lagsieve did not write it."""
    head = file.read(_SCAN_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    for kind, pattern in _HEAD_PATTERNS.items():
        if re.match(pattern, head):
            return kind
    if head.startswith(b"PK"):
        return FileKind.FMU if _is_exported_fmu(file) else None
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _SCAN_BYTES, 0))
    tail = file.read()
    if head.startswith(rb"\begin{align*}") and tail.rstrip().endswith(rb"\end{align*}"):
        return FileKind.LATEX
    if _TABLE_END.search(tail):
        return FileKind.TABLE
    if head.startswith(b"{") and size <= _MAX_JSON_BYTES and _is_model_document(file):
        return FileKind.MODEL
    return None


def _is_exported_fmu(file: BinaryIO) -> bool:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("modelDescription.xml") as description:
            return b'generationTool="lagsieve' in description.read(_SCAN_BYTES)
    except zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError:
        return False


def _is_model_document(file: BinaryIO) -> bool:
    """Return whether `file` is a model file, in any key order."""
    file.seek(0)
    try:
        return json.load(file).get("format") == "lagsieve-model"
    except ValueError, RecursionError:
        return False
