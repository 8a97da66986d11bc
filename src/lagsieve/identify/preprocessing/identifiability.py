"""Identifiability of the coefficients of a fitted model from a new record.

The information in the record is compared with the effect of each coefficient over the training
ranges of the model, which a reference record of synthetic inputs measures.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.linalg import block_diag

from lagsieve.data.record import Record
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.errors import DivergenceError
from lagsieve.identify.estimation.one_step import compute_equation_errors, mask_clipped_samples
from lagsieve.identify.estimation.optimizer import OUTPUT_ERROR, evaluate_model
from lagsieve.model.augmented_model import compute_min_variance
from lagsieve.model.equations import Model
from lagsieve.model.kernels.factors import compute_term_columns
from lagsieve.model.simulation import simulate_record
from lagsieve.model.term import collect_variables
from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.solvers.levenberg_marquardt import compute_unit_scales, invert_gram, solve_gram

#: An input is unexcited if no output responds to it, and it spans less than the first fraction of
#: its training range, or is white noise that spans less than the second.
_MAX_UNEXCITED_SPAN, _MAX_NOISE_SPAN = 0.02, 0.25
#: Under unexcited inputs, an output is unexcited if its standard deviation is below this fraction
#: of its training range.
_MAX_UNEXCITED_STD = 0.1
#: The z-score from which a correlation, or the change of a coefficient, is significant.
_MIN_Z_SCORE = 4.5
#: A coefficient is determined if it gets this fraction of the information in the old estimate. It
#: is excited if it gets this fraction of the information per sample in the reference record.
_MIN_INFORMATION_RATIO = 0.1
#: It is also determined if its estimate adds at most this fraction of the noise variance to the
#: error over the training ranges: for an excited coefficient, and for any other.
_MAX_ADDED_VARIANCES = 0.5, 0.1
#: It is also determined if its change is significant, and the RMS error that its estimate adds is
#: below this fraction of the output's training range.
_MAX_RELATIVE_ERROR = 0.025
#: A signal is narrow if it spans less than this fraction of its training range.
MIN_RANGE_RATIO = 0.7
#: At one operating point, the squared bias of a model may be this many times its mean.
_MAX_LOCAL_BIAS_RATIO = 2.0
#: After a projection, less than this fraction of a squared norm is rounding error.
_RANK_TOLERANCE = 1e-11
_REFERENCE_ROW_COUNT, _MAX_STEP_LENGTH, _BLOCK_ROW_COUNT = 4000, 200, 20_000


def find_unexcited_signals(model: Model, record: Record) -> set[str]:
    """Return the used inputs and the outputs that are constant in `record`, apart from noise."""
    driving_signals = model.used_inputs or model.outputs
    unexcited_signals = {
        signal for signal in driving_signals if _is_unexcited(model, record, signal)
    }
    for output in model.outputs:
        inputs = model.find_dependencies([output]).intersection(model.inputs)
        is_steady = np.nanstd(record[output]) < _MAX_UNEXCITED_STD * model.get_range_width(output)
        if inputs and inputs <= unexcited_signals and is_steady:
            unexcited_signals.add(output)
    return unexcited_signals


def _is_unexcited(model: Model, record: Record, signal: str) -> bool:
    low, high = record.ranges[signal]
    span = (high - low) / model.get_range_width(signal)
    increments = _compute_increments(record[signal])
    if not span > 0:
        return True
    is_white = increments.var() > np.nanvar(record[signal])
    if span >= (_MAX_NOISE_SPAN if is_white else _MAX_UNEXCITED_SPAN):
        return False
    for output in model.outputs if signal in model.inputs else ():
        response = _compute_increments(record[output])
        lags = range(min(model.max_lag + 1, len(response)))
        covariance = max(
            (abs(increments[: len(response) - k] @ response[k:]) for k in lags), default=0
        )
        std_error = np.sqrt(np.sum(increments**2) * np.sum(response**2) / max(len(response), 1))
        if covariance > 1.25 * _MIN_Z_SCORE * std_error:  # differencing inflates the error by 1.25
            return False
    return True


def _compute_increments(values: Floats) -> Floats:
    return np.nan_to_num(np.diff(values, prepend=np.nan))


@dataclass(frozen=True, eq=False)
class Information:
    """The normal equations of all coefficients, for errors that are scaled to unit variance."""

    gram: Floats
    gradient: Floats
    variances: Floats  # by output: those that scale the errors
    mean_squares: Floats  # of the unscaled errors, by output
    sample_count: int
    variance_inflation: float  # due to the autocorrelation of the errors

    @classmethod
    def from_record(
        cls, model: Model, record: Record, variances: Floats, *, is_fitted: bool = False
    ) -> Self | None:
        """Linearize the errors of `model` on `record`. Return None if they are not finite.

        If `model` `is_fitted` to `record`, then its residuals may increase `variances`.
        """
        if is_simulation_fit(model):
            fit = evaluate_model(model, record)
            if not fit.has_finite_error:
                return None
            residuals = [row[mask] for row, mask in zip(fit.errors, fit.observed_mask, strict=True)]
            mean_squares = _compute_mean_squares(residuals)
            variances = np.maximum(variances, mean_squares) if is_fitted else variances
            loss, evaluation = OUTPUT_ERROR.build_loss(model, record, fit.initial_state)
            gram, gradient = np.zeros((model.n_terms,) * 2), np.zeros(model.n_terms)
            with np.errstate(all="ignore"):
                normal_equations = loss.linearize_loss(evaluation._replace(variances=variances))
                free_gram, free_gradient, _ = normal_equations.compute_schur_complement()
            gram[np.ix_(loss.free_indices, loss.free_indices)] = free_gram
            gradient[loss.free_indices] = free_gradient
        else:
            grams, gradients, residuals = _linearize_one_step(model, record)
            mean_squares = _compute_mean_squares(residuals)
            variances = np.maximum(variances, mean_squares) if is_fitted else variances
            scales = [variances[model.outputs.index(eq.signal)] for eq in model.equations]
            gram = block_diag(*map(np.divide, grams, scales, strict=True))
            gradient = np.concatenate(list(map(np.divide, gradients, scales, strict=True)))
        if not np.isfinite(gram).all():
            return None
        inflation = max(map(estimate_variance_inflation, residuals)) if is_fitted else 1.0
        return cls(gram, gradient, variances, mean_squares, max(1, *map(len, residuals)), inflation)


def _compute_mean_squares(residuals: list[Floats]) -> Floats:
    return np.array([errors @ errors / max(len(errors), 1) for errors in residuals])


def is_simulation_fit(model: Model) -> bool:
    """Return whether a refit of `model` minimizes the simulation error."""
    return (
        bool(model.hidden)
        or model.get_equation(model.outputs[0]).noise.estimation_options.is_simulation_error
    )


def _linearize_one_step(
    model: Model, record: Record
) -> tuple[list[Floats], list[Floats], list[Floats]]:
    """Return the Gram matrices and gradients by equation, and the residuals by output."""
    grams, gradients, residuals = [], [], {}
    for equation in model.equations:
        weighted_record = mask_clipped_samples(record, equation.signal, equation.clip_limits)
        rows = weighted_record.find_usable_rows(
            collect_variables(equation.terms), [equation.signal], min_row_count=0
        )
        scales = (
            np.ones(len(record))
            if weighted_record.weights is None
            else np.sqrt(weighted_record.weights)
        )
        errors = compute_equation_errors(equation, weighted_record) * scales
        products = np.zeros((len(equation.terms) + 1,) * 2)
        for block in np.array_split(rows, len(rows) // _BLOCK_ROW_COUNT + 1):
            columns = compute_term_columns(equation.terms, record, block) * scales[block]
            columns = np.vstack([columns, errors[block]])
            products += columns @ columns.T
        grams.append(products[:-1, :-1])
        gradients.append(products[-1, :-1])
        residuals[equation.signal] = errors[rows]
    return grams, gradients, [residuals[output] for output in model.outputs]


class IdentifiabilityTest:
    """Finds the coefficients of `model` that `record` does not determine."""

    def __init__(self, model: Model, record: Record) -> None:
        self._model, self._unexcited_signals = model, find_unexcited_signals(model, record)
        # An unexcited signal's noise would count as excitation, and bias its coefficients to 0.
        self._record = replace(record, values=record.values.copy())
        for signal in self._unexcited_signals:
            row = self._record[signal]
            row[~np.isnan(row)] = np.nanmean(row)
        self._variances = np.array([_get_noise_variance(model, name) for name in model.outputs])
        self._raw_record = record
        spans = [
            np.ptp(record.ranges[name]) / model.get_range_width(name) for name in model.used_inputs
        ]
        self._has_narrow_input = min(spans, default=1.0) < MIN_RANGE_RATIO
        self._reference = _generate_reference_record(model, self._record)

    def find_undetermined(self, estimate: Model, *, is_fitted: bool) -> tuple[Mask, Floats | None]:
        """Return a mask of the undetermined coefficients, and the Gram matrix of the record.

        The errors are linearized at `estimate`, which has the terms of the model, and which
        `is_fitted` to the record or not.
        """
        model, variances = self._model, self._variances
        record_information = Information.from_record(
            estimate, self._record, variances, is_fitted=is_fitted
        )
        reference = record_information and Information.from_record(
            model, self._reference, record_information.variances
        )
        is_undetermined = np.array(
            [t not in eq.fixed_terms for eq in model.equations for t in eq.terms]
        )
        groups = self._group_by_priority()
        if (
            record_information
            and reference
            and not self._is_as_informative(record_information, is_undetermined)
        ):
            change = estimate.coefficients - model.coefficients
            groups = [self._select_determined(groups, record_information, reference, change)]
        for group in groups:
            is_undetermined[group] = False
        return is_undetermined, record_information.gram if record_information else None

    def is_local_bias(self, estimate: Model) -> bool:
        """Return whether the known bias of the model explains how much better `estimate` fits.

        An approximate model fits a narrow range better with other coefficients, although the plant
        has not changed. Its mean squared bias is the part of the training error that is not noise.
        """
        model, record = self._model, self._raw_record
        if not self._has_narrow_input:
            return False
        old_information, new_information = (
            Information.from_record(m, record, self._variances) for m in (model, estimate)
        )
        if old_information is None or new_information is None:
            return False
        bias = self._variances - new_information.mean_squares
        is_explained = (
            old_information.mean_squares - new_information.mean_squares
            < _MAX_LOCAL_BIAS_RATIO * bias
        )
        return bool((is_explained & (bias > new_information.mean_squares / 2)).all())

    def _is_as_informative(self, record_information: Information, is_free: Mask) -> bool:
        """Return whether the record is comparable to the training data in range and precision."""
        if self._model.covariance is None or self._has_narrow_input or self._unexcited_signals:
            return False
        variances = invert_gram(record_information.gram[np.ix_(is_free, is_free)]).diagonal()
        old_variances = self._model.covariance.diagonal()[is_free]
        return bool(((variances > 0) & (_MIN_INFORMATION_RATIO * variances < old_variances)).all())

    def _group_by_priority(self) -> list[list[int]]:
        """Return the indices of the free coefficients, in groups of decreasing priority.

        Of collinear terms, that with the highest priority is estimated: the constant, then terms
        without an unexcited input, and then those of a lower degree. If every signal that drives an
        equation is unexcited, then none of its coefficients is included.
        """
        model, groups = self._model, dict[tuple[bool, int], list[int]]()
        terms = [(equation, term) for equation in model.equations for term in equation.terms]
        for index, (equation, term) in enumerate(terms):
            measured_sources = model.find_dependencies([equation.signal]).difference(model.hidden)
            if term in equation.fixed_terms or measured_sources <= self._unexcited_signals:
                continue
            inputs = model.find_dependencies(term.signals).intersection(model.inputs)
            is_unexcited = bool(inputs) and inputs <= self._unexcited_signals
            is_unexcited |= not self._unexcited_signals.isdisjoint(term.signals)
            priority = (
                is_unexcited,
                0 if not term.factors else 1 if term.is_linear else 1 + term.degree,
            )
            groups.setdefault(priority, []).append(index)
        return [groups[priority] for priority in sorted(groups)]

    def _select_determined(
        self,
        groups: Sequence[list[int]],
        record_information: Information,
        reference: Information,
        change: Floats,
    ) -> list[int]:
        """Select coefficients by Gram-Schmidt with pivoting, in the order of `groups`.

        Each row of `directions` changes one coefficient, and compensates with the selected ones.
        The estimates along the selected directions are independent, so each is tested alone.
        """
        model = self._model
        gram = record_information.gram
        inflation = record_information.variance_inflation
        effect_gram = reference.gram / reference.sample_count
        old_precision = _invert_covariance(model)
        gradient = record_information.gradient + gram @ change  # at the old coefficients
        widths = np.array([model.get_range_width(output) for output in model.outputs])
        max_added_variance = np.min(
            (_MAX_RELATIVE_ERROR * widths) ** 2 / record_information.variances
        )
        directions, selected_indices = np.eye(model.n_terms), list[int]()
        for group in groups:
            while candidates := [index for index in group if index not in selected_indices]:
                rows = directions[candidates]
                information, effect, old_information = (
                    np.sum(rows @ matrix * rows, axis=1)
                    for matrix in (gram, effect_gram, old_precision)
                )
                is_independent = information > _RANK_TOLERANCE * gram.diagonal()[candidates]
                information = np.where(is_independent, information, np.nan)
                added_variance = inflation * effect / information
                z_scores = np.abs(rows @ gradient) / np.sqrt(inflation * information)
                is_excited = (
                    information > _MIN_INFORMATION_RATIO * record_information.sample_count * effect
                )
                is_determined = added_variance < np.where(is_excited, *_MAX_ADDED_VARIANCES)
                is_determined |= (z_scores > _MIN_Z_SCORE) & (added_variance < max_added_variance)
                min_information = _MIN_INFORMATION_RATIO * inflation * old_information
                is_determined |= (old_information > 0) & (information > min_information)
                if not is_determined.any():
                    break
                best_index = int(np.where(is_determined, added_variance, np.inf).argmin())
                selected_indices.append(candidates[best_index])
                projection_coefficients = (
                    directions @ (gram @ rows[best_index]) / information[best_index]
                )
                directions -= np.outer(projection_coefficients, rows[best_index])
        # The scale of a hidden signal is arbitrary: a direction with no effect needs no data.
        effects = np.sum(directions @ effect_gram * directions, axis=1)
        is_redundant = bool(model.hidden) & (effects < _RANK_TOLERANCE * effect_gram.diagonal())
        indices = [index for group in groups for index in group]
        if all(index in selected_indices or is_redundant[index] for index in indices):
            return indices
        return selected_indices


def combine_covariances(
    old_covariance: Floats | None,
    new_covariance: Floats | None,
    is_undetermined: Mask,
    gram: Floats | None,
) -> Floats | None:
    """Return the covariance after a refit in which the undetermined coefficients were fixed.

    These keep `old_covariance`, and their errors propagate to the estimated coefficients, whose
    `new_covariance` is conditional on them.
    """
    if not is_undetermined.any():
        return new_covariance
    if old_covariance is None or new_covariance is None:
        return None
    propagation = np.eye(len(old_covariance))[:, is_undetermined]
    if gram is not None and (is_estimated := new_covariance.diagonal() > 0).any():
        block = gram[is_estimated]
        propagation[is_estimated] = -solve_gram(block[:, is_estimated], block[:, is_undetermined])
    return (
        new_covariance
        + propagation @ old_covariance[np.ix_(is_undetermined, is_undetermined)] @ propagation.T
    )


def _invert_covariance(model: Model) -> Floats:
    """Return the pseudoinverse of the covariance of `model`, or zeros if it has none."""
    if model.covariance is None or not np.isfinite(model.covariance).all():
        return np.zeros((model.n_terms,) * 2)
    scales = np.outer(scale := compute_unit_scales(model.covariance), scale)
    return np.linalg.pinv(model.covariance * scales, hermitian=True) * scales


def _get_noise_variance(model: Model, output: str) -> float:
    noise = model.get_equation(output).noise
    variance = noise.simulation_variance if is_simulation_fit(model) else None
    return max(variance or noise.variance, compute_min_variance(model, output))


def _generate_reference_record(model: Model, record: Record) -> Record:
    """Return a record whose signals span the training ranges of `model`.

    It is the response to random steps. For a time series or an unstable model, it is `record` with
    each signal rescaled to its training range, and with random steps for a constant signal.
    """
    rng, row_count = np.random.default_rng(0), _REFERENCE_ROW_COUNT + model.warmup
    midpoints = np.array([[model.get_range_center(signal)] for signal in record.signals])
    widths = np.array([[model.get_range_width(signal)] for signal in record.signals])

    def generate_steps(count: int) -> Floats:
        lengths = (_MAX_STEP_LENGTH ** rng.random(count) ** 2).astype(int)
        step_count = np.searchsorted(lengths.cumsum(), count) + 1
        return rng.uniform(-0.5, 0.5, step_count).repeat(lengths[:step_count])[:count]

    if model.used_inputs:
        steps = [generate_steps(row_count) * (s in model.inputs) for s in record.signals]
        values = midpoints + widths * steps
        reference = Record(record.inputs, record.outputs, values, np.array([0, row_count]))
        try:
            outputs = simulate_record(model, reference, model.warmup)[:, model.warmup :]
        except DivergenceError:
            outputs = np.full((1, 1), np.inf)
        deviations = np.abs(outputs - reference.output_values[:, :1])
        if (deviations < 3 * widths[len(record.inputs) :]).all():
            reference.output_values[:, model.warmup :] = outputs
            return reference
    rows = [
        (record[signal] - low) / (high - low) - 0.5 if low < high else generate_steps(len(record))
        for signal, (low, high) in record.ranges.items()
    ]
    return replace(record, values=midpoints + widths * rows, weights=None)
