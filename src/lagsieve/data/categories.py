"""Categorical columns: recognize them, and convert their labels to codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from lagsieve.data.signals import is_polars
from lagsieve.runtime.arrays import Floats, Indices

#: A text column with more distinct numbers than this, and more than distinct words, is a numeric
#: column with invalid cells.
MAX_NUMERIC_LABELS = 10


def is_categorical(column: pd.Series) -> bool:
    """Return whether `column` holds labels: a categorical, text, or booleans with missing ones."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind == "b":
        return bool(column.hasnans)
    if column.dtype.kind not in "OSU":
        return False
    cells = column.dropna().astype(object)
    if not all(isinstance(cell, str | bool | np.bool_ | int | float) for cell in cells):
        return False
    labels = pd.Series(cells.unique(), dtype=object)
    if pd.api.types.infer_dtype(labels) == "boolean":
        return bool(column.hasnans)
    word_count = int(pd.to_numeric(labels, errors="coerce").isna().sum())
    return word_count > 0 and len(labels) - word_count <= max(word_count, MAX_NUMERIC_LABELS)


def convert_to_pandas(data: Any) -> Any:
    """Return Polars data or an array as pandas data if it may hold labels, and otherwise `data`."""
    if is_polars(data) and not hasattr(data, "collect"):
        columns = data.get_columns() if hasattr(data, "columns") else [data]
        if all(column.dtype.is_numeric() for column in columns):
            return data
        pandas_columns = {column.name: _convert_polars_column(column) for column in columns}
        return (
            pd.DataFrame(pandas_columns) if hasattr(data, "columns") else pandas_columns[data.name]
        )
    if isinstance(data, pd.Categorical):
        return pd.Series(data)
    if isinstance(data, np.ndarray) and data.dtype.kind in "OU" and data.ndim in (1, 2):
        return pd.DataFrame(data) if data.ndim == 2 else pd.Series(data)
    return data


def _convert_polars_column(column: Any) -> pd.Series:
    has_categories = str(column.dtype).startswith(("Categorical", "Enum"))
    dtype = "category" if has_categories else None
    return pd.Series(column.to_numpy(), name=column.name or None, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct labels of a column, in order of appearance. A missing label is one of them."""

    labels: pd.Index

    @classmethod
    def collect(cls, *columns: pd.Series) -> Self:
        """Return the levels that occur in `columns`."""
        cells = np.concatenate([_convert_to_objects(column) for column in columns])
        return cls(pd.Index(pd.unique(cells), dtype=object))

    def __len__(self) -> int:
        return len(self.labels)

    def find_codes(self, column: Any) -> Indices:
        """Return the index in `labels` of each cell of `column`, or -1 for an unknown label."""
        return self.labels.get_indexer(pd.Index(_convert_to_objects(column), dtype=object))

    def to_signal(self, column: pd.Series) -> Floats:
        """Return `column` as numbers that can be put on a time grid."""
        return self._signal_values[self.find_codes(column)]

    def from_signal(self, signal: Any) -> pd.Categorical:
        """Invert `to_signal`. A sample that averages different labels has a missing label."""
        present_mask = ~self.labels.isna()
        codes = pd.Index(self._signal_values[present_mask]).get_indexer(pd.Index(signal))
        return pd.Categorical.from_codes(codes, self.labels[present_mask].infer_objects())

    @cached_property
    def _signal_values(self) -> Floats:
        """48-bit hashes: equal in every file, and never the mean of several other labels."""
        names = np.array([repr(label) for label in self.labels], dtype=object)
        return (pd.util.hash_array(names) >> np.uint64(16)).astype(float)


def _convert_to_objects(column: Any) -> np.ndarray:
    """Return the cells as objects, with NaN for each kind of missing value."""
    cells = np.array(pd.Series(column).astype(object), dtype=object)
    cells[pd.isna(cells)] = np.nan
    return cells
