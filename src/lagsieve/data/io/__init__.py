"""Read data files into a DataFrame of signals, in three stages that `reader` combines.

1. Parsing: `formats` returns a `RawTable` of cells through `text` or `binary`, and `values`
   converts its columns to numbers and dates.
2. Time detection: `column_roles`, and `long_format` for a table with a tag in each row.
3. Resampling to a uniform grid: `lagsieve.data.grid`, which also handles DataFrames.
"""

from lagsieve.data.io.columns import match_columns
from lagsieve.data.io.reader import read

__all__ = ["match_columns", "read"]
