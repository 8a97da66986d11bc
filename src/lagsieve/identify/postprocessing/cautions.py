"""Cautions about a fitted model: instability, drift, unused inputs and poor fit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.estimation.methods import ONE_STEP
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.postprocessing.final_fit import FinalFit
from lagsieve.identify.preprocessing.properties import RecordProperties
from lagsieve.model.equations import Caution, Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS
from lagsieve.model.linearization import linearize
from lagsieve.runtime.arrays import Floats
from lagsieve.solvers.polynomials import compute_root_radius

#: A disturbance is reported as drift if its autocorrelation exceeds the first value at a lag of the
#: second (a fraction of the record length), and its std exceeds the third (a fraction of the
#: output's std).
_MIN_DRIFT_CORRELATION, _DRIFT_LAG_FRACTION, _MIN_DRIFT_RELATIVE_STD = 0.4, 0.02, 0.1


def collect_cautions(
    model: Model,
    record_properties: RecordProperties,
    final_fits: Sequence[FinalFit],
    rmse: Floats | None,
) -> tuple[Caution, ...]:
    """Return the cautions about the record, followed by those about `model`.

    `rmse` is the free-run RMSE of each output, the larger of training and cross-validation. None
    skips the poor-fit check, for a model selected by BIC.
    """
    record = record_properties.record
    is_unstable = any(not final_fit.fit.has_finite_error for final_fit in final_fits)
    is_unstable |= bool(record_properties.feedback_inputs) and _has_unstable_pole(model)
    return (
        *record_properties.cautions,
        *([_build_unstable_caution(model)] if is_unstable else []),
        *(caution for final_fit in final_fits for caution in _check_drift(final_fit)),
        *_check_unused_inputs(model, record),
        *(_check_poor_fit(record, rmse) if rmse is not None and not is_unstable else ()),
    )


def _has_unstable_pole(model: Model) -> bool:
    with suppress(*NO_EQUILIBRIUM_ERRORS):
        return bool((np.abs(linearize(model).poles) > 1 + 1e-3).any())
    return False


def _build_unstable_caution(model: Model) -> Caution:
    return Caution(
        "unstable",
        ", ".join(model.outputs),
        "The model is open-loop unstable: its free-run simulation diverges, as the plant would "
        "without its controller. Use predict, or simulate it in closed loop with a controller.",
    )


def _check_drift(final_fit: FinalFit) -> Iterator[Caution]:
    """Yield a caution for each output with a large, slowly varying disturbance.

    In an equation-error model, the noise is filtered by the plant's poles. The autocorrelation that
    this explains is not drift, and is subtracted.
    """
    fit, record = final_fit.fit, final_fit.fit.record
    if not fit.has_finite_error or not fit.model.used_inputs:
        return
    lag = max(round(_DRIFT_LAG_FRACTION * len(record)), HYPERPARAMETERS.max_short_lag)
    for output, disturbance in fit.disturbances.items():
        pole_radius = compute_root_radius(fit.model.get_equation(output).denominator)
        has_equation_error = final_fit.prepared_candidate.candidate.estimation_method == ONE_STEP
        excess_correlation = (
            disturbance.compute_autocorrelation(lag)
            - has_equation_error * min(pole_radius, 1) ** lag
        )
        drift_std = np.sqrt(fit.free_run_variances[output] * disturbance.variance_fraction)
        if (
            excess_correlation > _MIN_DRIFT_CORRELATION
            and drift_std > _MIN_DRIFT_RELATIVE_STD * np.nanstd(record[output])
        ):
            yield Caution(
                "drift",
                output,
                f"{output} has a slow drift (standard deviation {drift_std:.2g}) that the inputs "
                "do not explain. Predictions track it, but a free-run simulation cannot. Record "
                "its cause as an input, or expect an offset of that size.",
            )


def _check_unused_inputs(model: Model, record: Record) -> Iterator[Caution]:
    """Yield one caution that lists the inputs that vary in `record` but are not in any term."""
    names = [
        name
        for name in model.inputs
        if name not in model.used_inputs and name in record.varying_signals
    ]
    if names:
        signal = ", ".join(names)
        yield Caution(
            "unused-input",
            signal,
            f"The model excludes {signal}: the record shows no significant effect, given the "
            "noise and the other inputs. If you expect an effect, excite "
            f"{'this input' if len(names) == 1 else 'these inputs'} with a larger amplitude.",
        )


def _check_poor_fit(record: Record, rmse: Floats) -> Iterator[Caution]:
    """Yield a caution for each output whose `rmse` is large relative to its standard deviation."""
    for output, error in zip(record.outputs, rmse, strict=True):
        if error > HYPERPARAMETERS.poor_fit_threshold * (std := np.nanstd(record[output])) > 0:
            yield Caution(
                "poor-fit",
                output,
                f"The free-run RMSE of {output} is {error:.3g}, against a standard deviation of "
                f"{std:.3g}. Either an unmeasured input drives {output}, or the record is too "
                "short to identify the dynamics. Use predict instead of simulate, and set horizon "
                "to fit the model for prediction.",
            )
