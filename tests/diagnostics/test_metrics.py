import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, root_mean_squared_error

import lagsieve as ls


def test_metrics_match_scikit_learn_per_column():
    y, predicted = np.random.default_rng(0).normal(size=(2, 50, 3))
    options = {"multioutput": "raw_values"}
    assert ls.rmse(y, predicted) == pytest.approx(root_mean_squared_error(y, predicted, **options))
    assert ls.r_squared(y, predicted) == pytest.approx(r2_score(y, predicted, **options))


def test_fit_percent_is_zero_for_mean_and_linear_in_error():
    assert ls.fit_percent([1, 2, 3], [2, 2, 2]) == 0
    assert ls.fit_percent([1, 2, 3], [1.5, 2, 2.5]) == pytest.approx(50)


def test_nan_rows_are_excluded_from_error_and_mean():
    y, predicted = pd.Series([100, 1, 2, np.nan, 3]), [np.nan, 2, 2, 7, 2]
    assert ls.r_squared(y, predicted) == 0
    assert ls.rmse(y, predicted) == pytest.approx(np.sqrt(2 / 3))


def test_constant_output_scores_maximum_or_zero():
    assert ls.fit_percent([0.3] * 7, [0.1 + 0.2] * 7) == 100
    assert ls.r_squared([0.3] * 7, [0.4] * 7) == 0


@pytest.mark.parametrize(
    ("predicted", "message"), [([1, 2], "shape"), ([np.nan] * 3, "no row"), (2.0, "1-D or 2-D")]
)
def test_invalid_predictions_raise_error(predicted, message):
    with pytest.raises(ValueError, match=message):
        ls.rmse([1, 2, 3], predicted)
