"""Comparison of models with each other and with naive baselines, on one test record."""

import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.fft import dct
lazy from scipy.special import stdtr

from lagsieve.data.overlap import find_overlap
from lagsieve.data.quoting import format_names
from lagsieve.data.record import Record
from lagsieve.data.signals import build_model_record
from lagsieve.data.time_axis import is_same_rate
from lagsieve.data.time_units import convert_duration
from lagsieve.diagnostics.angles import unwrap_record
from lagsieve.diagnostics.assessment import assess_model, score_estimate
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.errors import DivergenceError, InputError, Option
from lagsieve.model.equations import Model
from lagsieve.model.prediction import predict
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.arguments import select_signal

MEAN_BASELINE, LAST_VALUE_BASELINE = BASELINES = "mean", "last value"
SIGNIFICANCE_LEVEL = 0.05
_MIN_DEGREES_OF_FREEDOM, _MIN_TEST_ROW_COUNT = 3, 8


class Comparison(NamedTuple):
    """The `estimates` of one output by name, the baselines last. None stands for a divergence.

    `horizon` is None for free-run simulations.
    """

    record: Record
    output: str
    horizon: int | None
    estimates: dict[str, Floats | None]
    term_counts: dict[str, int]

    @property
    def measured(self) -> Floats:
        """The measured output, with NaN in the rows that any estimate lacks."""
        estimates = [values for values in self.estimates.values() if values is not None]
        return np.where(np.isnan(estimates).any(axis=0), np.nan, self.record[self.output])

    def compute_p_value(self, name: str, reference_name: str) -> float:
        """Return the p-value for equal mean squared errors of two estimates."""
        values, reference = self.estimates[name], self.estimates[reference_name]
        if values is None or reference is None:
            return 0.0
        differences = (values - self.measured) ** 2 - (reference - self.measured) ** 2
        return compute_mean_p_value(differences[~np.isnan(differences)])

    def describe_result(self) -> str:
        """Return a sentence on the lowest error, and on those that do not differ from it."""
        table = self.build_table().sort_values("rmse", kind="stable")
        kind = f"{self.horizon}-step" if self.horizon else "free-run"
        names = [str(name) for name in table.index[1:][~table.significantly_worse[1:]]]
        suffix = "Every other error is significantly larger."
        if names:
            suffix = f"It is not significantly lower than that of {', '.join(names)}."
        return f"{table.index[0]} has the lowest {kind} RMSE of {self.output}. {suffix}"

    def build_table(self) -> pd.DataFrame:
        """Return the rows of `compare_models` for this output."""
        measured, rows = self.measured, {}
        if np.isnan(measured).all():
            raise InputError(
                f"no measurement of {self.output!r} is left to compare after the initial rows: "
                "use a longer record, or a smaller ",
                Option("horizon" if self.horizon else "init"),
            )
        for name, values in self.estimates.items():
            rows[name] = {"rmse": np.inf, "fit_percent": -np.inf}
            if values is not None:
                score = score_estimate(measured, values)
                rows[name] = {"rmse": score.rmse, "fit_percent": score.fit_percent}
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")
        best_name = min(rows, key=lambda name: rows[name]["rmse"])
        p_values = np.array([self.compute_p_value(name, best_name) for name in rows])
        table.insert(0, "output", self.output)
        return table.assign(
            n_terms=[self.term_counts.get(name, 0) for name in rows],
            p_value=p_values,
            significantly_worse=p_values < SIGNIFICANCE_LEVEL,
        )


def compare_models(
    models: Any,
    u: Any,
    y: Any,
    *,
    output: str | None = None,
    horizon: int | None = None,
    init: int | None = None,
) -> pd.DataFrame:
    """Compare models with each other and with two baselines, on the same rows of a test record.

    Parameters
    ----------
    models : dict of NARX by name, or a list
        Fitted or loaded models of the same outputs. They may use different inputs.
    u, y : array-like
        The test record, as for `fit`.
    output : str, default=None
        Compare only this output; by default each output has its own rows.
    horizon : int, default=None
        Compare predictions this many samples ahead. The default is the `horizon` that all models
        were fitted for, or 1 for a time series or an output that is missing in most rows, or else
        the free-run simulation.
    init : int, default=None
        The number of initial rows that are not scored; by default the largest `warmup_`.

    Returns
    -------
    table : DataFrame
        Indexed by name, with `output`, `rmse`, `fit_percent`, `n_terms`, `p_value` and
        `significantly_worse`. The last two compare a row with that of the lowest RMSE, by a
        Diebold-Mariano test at 5% that allows for correlated errors. Divergence gives infinity.
        The row "mean" is the mean of the test output, and "last value" holds the last measurement
        that the models were given. ``table.attrs["horizon"]`` is None for a free-run simulation.

    Examples
    --------
    >>> import numpy as np, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 600))
    >>> y = np.roll(u + u**2, 1) + 0.1 * noise
    >>> models = {
    ...     name: ls.NARX(0, 1, ls.Polynomial(degree), ls.Forward()).fit(u[:300], y[:300])
    ...     for name, degree in [("linear", 1), ("quadratic", 2)]
    ... }
    >>> ls.compare_models(models, u[300:], y[300:]).significantly_worse.to_dict()
    {'linear': True, 'quadratic': False, 'mean': True, 'last value': True}
    """
    comparisons = build_comparisons(models, u, y, output, horizon, init)
    table = pd.concat([comparison.build_table() for comparison in comparisons])
    table.attrs["horizon"] = comparisons[0].horizon
    return table


def build_comparisons(
    estimators: Any, u: Any, y: Any, output: str | None, horizon: int | None, init: int | None
) -> list[Comparison]:
    """Validate the arguments of `compare_models`, and return the comparison of each output."""
    estimators, records = _name_estimators(estimators), {}
    check_comparable(models := {name: estimator.model_ for name, estimator in estimators.items()})
    for name, estimator in estimators.items():
        try:
            records[name] = build_model_record(models[name], u, y)
        except InputError as error:
            raise error.add_context(f"model {name!r}: ") from None
        if estimator.fit_result_ and find_overlap(estimator.fit_result_.record, records[name]):
            message = (
                f"the record overlaps the training data of {name!r}, so its error is optimistic"
            )
            warnings.warn(message, stacklevel=3)
    comparisons = compare_records(models, records, horizon, init)
    if output is not None:
        select_signal([comparison.output for comparison in comparisons], output, "output")
    return [comparison for comparison in comparisons if output in (None, comparison.output)]


def check_comparable(models: Mapping[str, Model]) -> None:
    """Raise `InputError` unless `models` have the same outputs and sample time."""
    for (name, model), (other_name, other) in combinations(models.items(), 2):
        prefix = f"the models {name!r} and {other_name!r} have different"
        if set(model.outputs) != set(other.outputs):
            raise InputError(
                f"{prefix} outputs: {format_names(model.outputs)} and {format_names(other.outputs)}"
            )
        if model.sample_time and other.sample_time:
            sample_time = convert_duration(other.sample_time, other.time_unit, model.time_unit)
            if not is_same_rate(model.sample_time, sample_time):
                raise InputError(f"{prefix} sample times: refit one of them at the other's")


def _name_estimators(estimators: Any) -> dict[str, Any]:
    if isinstance(estimators, list | tuple):
        estimators = {f"model {number}": model for number, model in enumerate(estimators, 1)}
    if not (isinstance(estimators, Mapping) and estimators):
        raise InputError("models must be a dict of fitted models by name, or a list of them")
    for name, estimator in estimators.items():
        if name in BASELINES:
            raise InputError(f"{name!r} is the name of a baseline: give that model another name")
        if not isinstance(getattr(estimator, "model_", None), Model):
            raise InputError(f"{name!r} is not a fitted model: call fit, or load a model file")
    return dict(estimators)


def get_evaluation_horizon(model: Model, record: Record) -> int | None:
    """Return the horizon at which `model` is used on `record`, or None for a free-run simulation.

    A time series has nothing to simulate, and a soft sensor corrects itself at each measurement.
    """
    is_sparse = (np.isnan(record.output_values).mean(axis=1) > 0.5).all()
    return model.horizon or (1 if is_sparse or not model.inputs else None)


def compare_records(
    models: Mapping[str, Model],
    records: Mapping[str, Record],
    horizon: int | None,
    init: int | None,
) -> list[Comparison]:
    """Run each of `models` on its record, and return the comparison of each output."""
    check_count(Option("horizon"), horizon, optional=True)
    check_count(Option("init"), init, minimum=0, optional=True)
    if len({len(record) for record in records.values()}) > 1:
        raise InputError("the models resample the record differently: pass it at their sample time")
    horizons = {get_evaluation_horizon(models[name], records[name]) for name in models}
    horizon = horizon or (horizons.pop() if len(horizons) == 1 else None)
    init = max(model.warmup for model in models.values()) if init is None else init
    outputs = {name: _run_model(models[name], records[name], horizon, init) for name in models}
    first_name = next(iter(models))
    record = unwrap_record(records[first_name], models[first_name].periods)
    term_counts, comparisons = {name: model.n_terms for name, model in models.items()}, []
    for output in record.outputs:
        measured = record[output]
        estimates: dict[str, Floats | None] = {}
        for name, values in outputs.items():
            row = models[name].outputs.index(output)
            estimates[name] = None if values is None else values[row]
            if values is not None and (period := record.periods.get(output)):
                aligned = period.align_values(values[row], measured)
                estimates[name] = np.where(np.isnan(measured), values[row], aligned)
        last_values = _hold_last_values(record, output, horizon, init)
        is_missing = np.isnan([last_values, *(v for v in estimates.values() if v is not None)])
        mean = pd.Series(measured[~is_missing.any(axis=0)]).mean()
        estimates |= {MEAN_BASELINE: np.full(len(record), mean), LAST_VALUE_BASELINE: last_values}
        comparisons.append(Comparison(record, output, horizon, estimates, term_counts))
    return comparisons


def _run_model(model: Model, record: Record, horizon: int | None, init: int) -> Floats | None:
    """Return the predictions or the free-run simulation of `model`, or None if it diverges."""
    if horizon is None:
        assessment = assess_model(model, record, init)
        values = np.array([output.free_run.values for output in assessment.outputs.values()])
        return None if assessment.divergence else values
    try:
        return predict(model, unwrap_record(record, model.periods), horizon)
    except DivergenceError:
        return None


def _hold_last_values(record: Record, output: str, horizon: int | None, init: int) -> Floats:
    """Return the last measurement that is `horizon` samples old, or else in the `init` first rows.

    Those rows are NaN. If they have no measurement, a free run holds the first one after them.
    """
    last_values = np.full(len(record), np.nan)
    for start, stop in record.experiments:
        held = pd.Series(record[output][start:stop]).ffill()
        if horizon:
            last_values[start:stop] = held.shift(min(horizon, len(held)))
        else:
            last_values[start:stop] = held.bfill().iloc[min(max(init, 1), len(held)) - 1]
        last_values[start : min(start + init, stop)] = np.nan
    return last_values


def compute_mean_p_value(values: Floats) -> float:
    """Return the two-sided p-value for a zero mean of an autocorrelated series; NaN if too short.

    The long-run variance is the mean square of the lowest cosine coefficients, which makes the
    statistic t-distributed. Their number follows the effective sample size.
    """
    if not values.any():
        return 1.0
    if len(values) < _MIN_TEST_ROW_COUNT:
        return np.nan
    effective_count = len(values) / estimate_variance_inflation(values - values.mean())
    count = max(int(0.4 * effective_count ** (2 / 3)), _MIN_DEGREES_OF_FREEDOM)
    coefficients = dct(values / np.abs(values).max(), norm="ortho")
    std = np.sqrt(np.mean(coefficients[1 : count + 1] ** 2))
    return float(2 * stdtr(count, -abs(coefficients[0]) / std)) if std else 0.0
