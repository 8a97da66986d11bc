import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

import lagsieve as ls
from lagsieve.data.signals import build_record, parse_signals

ONES = np.ones(5)


@pytest.mark.parametrize(
    "u",
    [
        [1, 2, None],
        np.array([1, 2, np.nan], np.float32),
        np.ma.array([1, 2, 3], mask=[0, 0, 1]),
        pd.Series([1, 2, None], dtype="Int64"),
        pl.Series([1, 2, None]),
        pl.DataFrame({"u": [1, 2, None]}),
    ],
)
def test_all_container_types_give_same_record(u):
    record = build_record(u, [0, 0, 0])
    assert record.signals == ("u", "y")
    np.testing.assert_array_equal(record["u"], [1, 2, np.nan])


def test_experiment_columns_are_matched_by_name():
    frame = pd.DataFrame({"a": ONES, "b": 2 * ONES})
    assert set(build_record([frame, frame[["b", "a"]]], [ONES, ONES])["b"]) == {2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(4), ONES), "u has 4 samples but y has 5"),
        (([ONES, ONES], ONES), "2 experiments but y has 1"),
        ((ONES, [1, 2, np.inf, 4, 5]), "y is inf at row 2"),
        ((pd.DataFrame({"v": [1, 2, "off", 4, 5]}), ONES), "'v' in u holds 'off' at row 2"),
        ((ONES + 1j, ONES), "real numbers"),
        ((np.ones((5, 2, 2)), ONES), "1-D or 2-D"),
        ((pd.Series(ONES, name="a"), pd.Series(ONES, name="a")), "'a' is given to more than one"),
        ((ONES, None), "y is needed"),
        (([], []), "no samples"),
        ((ONES, ONES, [1, 1, -1, 1, 1]), "sample_weight is -1 at row 2"),
        ((ONES, ONES, [1, 1, 1, np.nan, 1]), "sample_weight is nan at row 3"),
        ((ONES, ONES, [1, 1]), "sample_weight has 2 samples but y has 5"),
        ((ONES, ONES, 0 * ONES), "0 everywhere"),
    ],
)
def test_invalid_data_raises_with_argument_name(arguments, message):
    with pytest.raises(ls.InputError, match=message):
        build_record(*arguments)


@pytest.mark.parametrize(
    "function",
    [
        # only their sum is too large
        lambda oversized_array: ls.lag_table(oversized_array[:, :2], oversized_array[:, 2]),
        lambda oversized_array: ls.lag_table(None, [oversized_array[:, 0]] * 3),
        lambda oversized_array: ls.align(pd.DataFrame(oversized_array, copy=False)),
        lambda oversized_array: parse_signals(oversized_array, "u"),
    ],
)
def test_oversized_record_raises_before_copying(function):
    oversized_array = np.broadcast_to(np.int8(1), (400_000_000, 3))
    tracemalloc.start()
    try:
        with pytest.raises(ls.InputError, match="limit of 1,000,000,000"):
            function(oversized_array)
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_ragged_rows_raise():
    with pytest.raises(ls.InputError, match="have different lengths"):
        parse_signals([1.0, [2.0, 3.0]], "u")
