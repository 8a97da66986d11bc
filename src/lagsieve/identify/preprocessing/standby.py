"""Detection of an actuator that ignores its first commands, as a drive in standby does."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
lazy from scipy.signal import lfilter

from lagsieve.data.record import Record
from lagsieve.identify.preprocessing.outliers import format_locations
from lagsieve.model.equations import Caution
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.levenberg_marquardt import solve_gram

#: The minimum length of a standby segment, which is also the number of samples that give its level.
_MIN_STANDBY_LENGTH = 5
#: An output is at rest within this many noise standard deviations, or this fraction of its range.
_REST_NOISE_RATIO, _REST_RANGE_FRACTION = 4.0, 0.03
#: The response that the output lacks exceeds this multiple of the rest tolerance, and this multiple
#: of the pilot model's free-run RMSE.
_MIN_TOLERANCE_RATIO, _MIN_ERROR_RATIO = 3.0, 5.0
#: The pilot model's number of linear pieces for each input, and of time constants and dead times.
_PIECE_COUNT, _GRID_SIZE = 6, 10
#: The number of samples that the pilot model simulates, and the row count of its fit.
_MAX_SAMPLE_COUNT, _MAX_ROW_COUNT = 20_000, 500
#: The damping of its least-squares fit, whose columns are nearly collinear.
_DAMPING = 1e-10


def remove_standby(record: Record) -> tuple[Record, list[Caution]]:
    """Return `record` with NaN where the plant ignores its first commands, and the cautions.

    The inputs are removed too, because they differ from those that acted on the plant.
    """
    cautions, values = [], record.values
    inputs = [record.signals.index(name) for name in record.varying_inputs]
    for output in record.outputs if inputs else ():
        mask = np.zeros(len(record), bool)
        for start, stop in record.experiments:
            rows = slice(start, min(stop, start + _MAX_SAMPLE_COUNT))
            length = _find_standby_length(record.values[inputs, rows], record[output][rows])
            mask[start : start + length] = True
        if mask.any():
            values = values.copy()
            values[np.ix_([*inputs, record.signals.index(output)], mask)] = np.nan
            message = (
                f"{output} stays at rest for the first {format_locations(mask, record)}, although "
                "it responds to such inputs later, as if the actuator was in standby. The fit "
                "excluded these samples, and the model does not describe the start-up."
            )
            cautions.append(Caution("standby", output, message))
    return (replace(record, values=values) if cautions else record), cautions


def _find_standby_length(inputs: Floats, output: Floats) -> int:
    """Return the length of the initial rest of `output` if later samples contradict it, or 0."""
    measured_rows = np.flatnonzero(~np.isnan(output))
    measured = output[measured_rows]
    if len(measured) < 10 * _MIN_STANDBY_LENGTH or measured_rows[0] >= _MIN_STANDBY_LENGTH:
        return 0
    deviations = output - np.nanmedian(output[:_MIN_STANDBY_LENGTH])
    noise_std = 1.4826 * np.median(np.abs(np.diff(measured, 2))) / np.sqrt(6)
    tolerance = max(_REST_NOISE_RATIO * noise_std, _REST_RANGE_FRACTION * np.ptp(measured))
    onset = int(np.argmax(np.abs(deviations) > tolerance))
    if onset < _MIN_STANDBY_LENGTH or np.isnan(inputs[:, onset:]).all(axis=1).any():
        return 0
    samples = np.arange(len(output))
    inputs = np.array([np.interp(samples, samples[u == u], u[u == u]) for u in inputs])
    response, rmse = _predict_initial_response(inputs, deviations, onset)
    threshold = max(_MIN_TOLERANCE_RATIO * tolerance, _MIN_ERROR_RATIO * rmse)
    return onset if response > threshold else 0


def _predict_initial_response(
    inputs: Floats, deviations: Floats, onset: int
) -> tuple[float, float]:
    """Fit a Hammerstein model from `onset` on. Return its peak response before it, and its RMSE.

    The model has a dead time, and its piecewise-linear input function represents a dead zone or
    saturation. Inputs outside the range of the later ones are assumed to have no effect.
    """
    low, high = inputs[:, onset:].min(axis=1)[:, None], inputs[:, onset:].max(axis=1)[:, None]
    positions = _PIECE_COUNT * (inputs - low) / np.where(high > low, high - low, 1)
    is_in_range = ((positions > -0.1) & (positions < _PIECE_COUNT + 0.1)).all(axis=0)
    ramps = [np.clip(positions - piece, 0, 1) for piece in range(_PIECE_COUNT)]
    features = np.vstack([*ramps, np.ones(len(deviations))])
    rows = onset + np.flatnonzero(~np.isnan(deviations[onset:]))
    rows = rows[:: (stride := len(rows) // _MAX_ROW_COUNT + 1)]
    if len(rows) < 6 * len(features):
        return 0.0, np.inf

    poles = np.exp(-1 / np.geomspace(0.5, len(deviations), _GRID_SIZE))
    delays = np.unique([1, 2, *np.linspace(0, 1, _GRID_SIZE) ** 2 * onset // 1]).astype(int)
    fits = []
    for pole, order in product(poles, (1, 2)):
        lag_filter = partial(lfilter, [(1 - pole) ** order], np.poly([pole] * order))
        responses = lag_filter(np.pad(features, [(0, 0), (onset, 0)]))
        initial_responses = lag_filter((features * is_in_range)[:, :onset])
        # These span the response to the unknown state at `onset`.
        transients = lag_filter(np.eye(order, len(deviations)))[:, rows - onset]
        for delay in delays:
            design = np.vstack([responses[:, rows + onset - delay], transients]).T
            gram, right_side = design.T @ design, design.T @ deviations[rows]
            coefficients = solve_gram(gram, right_side, _DAMPING)
            rmse = np.sqrt(np.mean((deviations[rows] - design @ coefficients) ** 2))
            # Fit the initial rest too, so that undetermined coefficients predict no response.
            initial_design = np.pad(initial_responses[:, : onset - delay].T, [(0, 0), (0, order)])
            gram += initial_design[::-stride].T @ initial_design[::-stride]
            coefficients = solve_gram(gram, right_side, _DAMPING)
            # A lag could explain a response that is lacking only in the last few samples.
            early_design = initial_design[:-_MIN_STANDBY_LENGTH]
            fits.append((rmse, np.abs(early_design @ coefficients).max(initial=0)))
    # Every model that fits about as well as the best one must predict the response.
    best_rmse = min(fits)[0]
    return min(response for rmse, response in fits if rmse <= 1.2 * best_rmse), best_rmse
