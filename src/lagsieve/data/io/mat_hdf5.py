"""The variables of a MATLAB 7.3 file, which is HDF5 after a header of 512 bytes."""

import math
from typing import Any

import numpy as np

from lagsieve.data.io.table import check_byte_count

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEADER_BYTES = 512
_UNSUPPORTED_ATTRIBUTES = ("MATLAB_empty", "MATLAB_sparse", "MATLAB_object_decode")


def is_hdf5(data: bytes) -> bool:
    """Return whether `data` has the HDF5 signature, with or without MATLAB's header."""
    return data.startswith(_SIGNATURE) or data.startswith(_SIGNATURE, _HEADER_BYTES)


class VariableLoader:
    """Loads pyfive groups as nested dicts of arrays, within the size limit of a file."""

    def __init__(self) -> None:
        self._byte_count = 0

    def load_group(self, group: Any) -> dict[str, Any]:
        """Return the members by name, without MATLAB's internal groups such as `#refs#`."""
        return {name: self._load_node(group[name]) for name in group if not name.startswith("#")}

    def _load_node(self, node: Any) -> dict[str, Any] | np.ndarray | None:
        """Return a structure or a real array, or None for any other class."""
        if any(name in node.attrs for name in _UNSUPPORTED_ATTRIBUTES):
            return None
        if not hasattr(node, "shape"):
            return self.load_group(node)
        if node.dtype.kind not in "biuf" or node.attrs.get("MATLAB_class") in (b"char", "char"):
            return None
        # Checked before decompression, and with 8 bytes for each value, as it becomes float64.
        self._byte_count += 8 * math.prod(node.shape)
        check_byte_count(self._byte_count)
        return np.array(node[()]).T  # MATLAB's arrays are column-major
