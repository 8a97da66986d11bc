import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lagsieve as ls


@given(st.lists(st.integers(6, 20), min_size=1, max_size=4), st.sets(st.integers(0, 5), max_size=2))
def test_lag_table_matches_pandas_shift_per_experiment(lengths, missing_rows):
    rng = np.random.default_rng(len(lengths))
    frames = [pd.DataFrame(rng.random((n + 8, 2)), columns=["u", "y"]) for n in lengths]
    frames[0].loc[list(missing_rows), "u"] = np.nan
    table, target = ls.lag_table([f.u for f in frames], [f.y for f in frames], 2, [0, 3])

    shifts = {"y[t-1]": ("y", 1), "y[t-2]": ("y", 2), "u[t]": ("u", 0), "u[t-3]": ("u", 3)}
    shifted_frames = [
        f.assign(**{name: f[s].shift(lag) for name, (s, lag) in shifts.items()}) for f in frames
    ]
    expected = pd.concat(dict(enumerate(shifted_frames)), names=["experiment", "t"]).dropna()
    pd.testing.assert_frame_equal(table, expected[list(shifts)], check_index_type=False)
    pd.testing.assert_series_equal(target, expected.y, check_index_type=False)


@pytest.mark.parametrize(
    ("lags", "message"),
    [
        ({"u_lags": {"flow": 2}}, "names 'flow'.*'u1', 'u2'"),
        ({"y_lags": [0, 1]}, "y_lags holds 0"),
        ({"u_lags": -1}, "u_lags holds -1"),
        ({"u_lags": 2.5}, "whole number"),
        ({"y_lags": 10**9}, "10,000"),
        ({"y_lags": 60}, "50 samples, and the maximum lag is 60"),
    ],
)
def test_invalid_lags_raise_with_parameter_name(lags, message):
    with pytest.raises(ls.InputError, match=message):
        ls.lag_table(np.ones((50, 2)), np.ones(50), **lags)
