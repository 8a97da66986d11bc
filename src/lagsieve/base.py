"""The base class of the estimators: every operation on a fitted dynamic model."""

import copy
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from lagsieve.data.record import Record
from lagsieve.data.signals import (
    build_model_record,
    get_input_defaults,
    has_default_names,
    parse_signals,
)
from lagsieve.data.simulation_arguments import (
    SimulationSetup,
    has_multiple_experiments,
    prepare_forecast,
    prepare_simulations,
    split_by_experiment,
    warn_if_extrapolating,
)
from lagsieve.diagnostics.angles import unwrap_record, unwrap_setup
from lagsieve.diagnostics.continuation import simulate_after_training_record
from lagsieve.diagnostics.metrics import r_squared
from lagsieve.diagnostics.weights import compute_weighted_r_squared, remove_biased_covariance
from lagsieve.errors import InputError
from lagsieve.export.state_transition import build_casadi_function, build_control_system
from lagsieve.identify.incremental_fit import IncrementalFit
from lagsieve.identify.preprocessing.weighting import WeightFunction
from lagsieve.identify.refit import refit_model
from lagsieve.identify.result import FitResult
from lagsieve.identify.settings import Settings
from lagsieve.model.equations import Caution, Model
from lagsieve.model.equilibrium import compute_steady_states, parse_operating_point
from lagsieve.model.initial_state import check_warmup_length, compute_state_after_warmup
from lagsieve.model.linearization import Linearization, get_full_state, linearize
from lagsieve.model.prediction import forecast, predict
from lagsieve.model.prediction_intervals import compute_prediction_band, compute_simulation_band
from lagsieve.model.responses import MAX_STEP_SAMPLES, Responses
from lagsieve.model.serialization import save_model
from lagsieve.model.simulation import simulate, simulate_record
from lagsieve.model.transfer_functions import (
    MAX_PADE_ORDER,
    build_continuous_system,
    build_transfer_function_table,
)
from lagsieve.parameter_checks import check_count
from lagsieve.workflow.advice import add_model_advice
from lagsieve.workflow.methods import WorkflowMixin
lazy from lagsieve.export import FMU_FORMATS, export_model
lazy from lagsieve.report.equations import render_notebook_html
lazy from lagsieve.report.page import save_report
lazy from lagsieve.report.summary import format_summary


class BaseDynamicModel(WorkflowMixin, RegressorMixin, BaseEstimator):
    """The methods and properties that need only `model_`, and so also work on a loaded model.

    A subclass defines the parameters and `fit`. `RegressorMixin` is inherited here, not by the
    subclass, so that its `score` comes after this class's in the method resolution order.
    """

    model_: Model
    fit_result_: FitResult | None  # None after `load` and `partial_fit`
    weights: WeightFunction | None
    random_state: Any

    def simulate(self, u: Any, y_init: Any = None, *, n_samples: int | None = None) -> Any:
        """Run a free-run simulation, in which the model feeds back its own outputs.

        Parameters
        ----------
        u : array-like or None
            The inputs, without missing values. None for a time series.
        y_init : array-like, default=None
            The initial measured outputs, at least `warmup_` samples. The simulation continues
            from the last one.
        n_samples : int, default=None
            The simulation length, for a time series.

        Returns
        -------
        simulated : array-like
            As long as `u` and beginning with `y_init`, in the type and shape of the arguments.

        Raises
        ------
        DivergenceError
            If a signal leaves its training range by 1,000 times the width of that range.
        """
        model = self._model
        setups = self._prepare_simulations(u, y_init, n_samples)
        simulations = [
            setup.convert_result(
                setup.record.wrap_outputs(simulate(model, setup.record, setup.warmup_sample_count))
            )
            for setup in setups
        ]
        return simulations if has_multiple_experiments(u, y_init) else simulations[0]

    def predict(self, u: Any, y: Any = None, horizon: int = 1) -> Any:
        """Predict each row t from the outputs measured up to t - `horizon`, with a Kalman filter.

        Parameters
        ----------
        u, y : array-like
            As for `fit`. Without `y`, the result is the free-run simulation that continues from
            the end of the training record, which scikit-learn's named scorers need.
        horizon : int, default=1
            The prediction horizon, in samples.

        Returns
        -------
        predicted : array-like
            With the rows of `y`. NaN where an input is missing, or too few outputs were measured.
        """
        check_count("horizon", horizon)
        if y is None:
            model, fit_result = self._model, self.fit_result_
            return simulate_after_training_record(
                model, fit_result.record if fit_result else None, u, horizon
            )
        record = self._prepare_record(u, y)
        predicted = record.wrap_outputs(predict(self._model, record, int(horizon)))
        return split_by_experiment(predicted, record, u, y)

    def forecast(self, u: Any, y: Any, *, n_samples: int | None = None) -> Any:
        """Forecast the outputs after the end of `y`, from the estimated state and disturbance.

        Parameters
        ----------
        u : array-like or None
            The past and future inputs, aligned with `y` by time index, or else by row position.
            A missing future input raises `InputError`. None for a time series.
        y : array-like
            The past outputs: at least `warmup_` samples, of which some may be missing.
        n_samples : int, default=None
            The number of samples to forecast, for a time series.

        Returns
        -------
        future : array-like
            The rows after the end of `y`, with a time index if the arguments have one.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> np.allclose(model.forecast(u, y[:90]), y[90:])
        True
        """
        model = self._model
        setup = unwrap_setup(prepare_forecast(model, u, y, n_samples), model.periods)
        warn_if_extrapolating([setup.record], model.used_inputs, model.ranges)
        values = forecast(model, setup.record, setup.warmup_sample_count)
        return setup.convert_result(setup.record.wrap_outputs(values))

    def band(
        self, u: Any, y_init: Any = None, level: float = 0.9, *, n_samples: int | None = None
    ) -> tuple[Any, Any]:
        """Compute the prediction interval of `simulate` for new measurements.

        Parameters
        ----------
        u, y_init, n_samples
            As for `simulate`. The interval has zero width over `y_init`.
        level : float, default=0.9
            The pointwise coverage probability, at most 0.999.

        Returns
        -------
        lower, upper : array-like
            For an output that wraps, `lower` exceeds `upper` where the interval contains the wrap.
        """
        model, bands = self._model, []
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        for setup in self._prepare_simulations(u, y_init, n_samples):
            limits = compute_simulation_band(
                model, setup.record, setup.warmup_sample_count, level, rng
            )
            bands.append(list(map(setup.convert_result, setup.record.wrap_band(*limits))))
        lower, upper = (
            map(list, zip(*bands, strict=True)) if has_multiple_experiments(u, y_init) else bands[0]
        )
        return lower, upper

    def predict_band(self, u: Any, y: Any, horizon: int = 1, level: float = 0.9) -> tuple[Any, Any]:
        """Compute the prediction interval of `predict` for new measurements.

        Parameters
        ----------
        u, y, horizon
            As for `predict`. The interval is NaN where the prediction is NaN.
        level : float, default=0.9
            As for `band`.

        Returns
        -------
        lower, upper : array-like
        """
        check_count("horizon", horizon)
        record = self._prepare_record(u, y)
        limits = compute_prediction_band(self._model, record, int(horizon), level)
        lower, upper = record.wrap_band(*limits)
        return split_by_experiment(lower, record, u, y), split_by_experiment(upper, record, u, y)

    def score(self, u: Any, y: Any, init: int | None = None, *, sample_weight: Any = None) -> float:
        """Compute the R^2 of the free-run simulation, which restarts after each missing input.

        Parameters
        ----------
        u, y : array-like
            As for `fit`.
        init : int, default=None
            The number of measured outputs that initialize the simulation and are not scored; by
            default `warmup_`.
        sample_weight : array-like, default=None
            One weight per sample, as in scikit-learn's `r2_score`.

        Returns
        -------
        score : float
            The mean R^2 over the outputs. The error of an output that wraps is circular.
        """
        model, record = self._model, self._prepare_record(u, y, sample_weight)
        check_count("init", init, minimum=0, optional=True)
        warmup_sample_count = model.warmup if init is None else int(init)
        check_warmup_length(model, warmup_sample_count, "init")
        if warmup_sample_count >= (max_length := int(np.diff(record.experiment_offsets).max())):
            raise InputError(
                f"y has {max_length} samples, but the first {warmup_sample_count} only initialize "
                "the simulation: pass a longer record or a smaller init"
            )
        simulated = simulate_record(model, record, warmup_sample_count)
        for index, name in enumerate(model.outputs):
            if period := model.periods.get(name):
                simulated[index] = period.align_values(simulated[index], record[name])
        if record.weights is None:
            return float(np.mean(r_squared(record.output_values.T, simulated.T)))
        return compute_weighted_r_squared(record, simulated)

    def dynamics(self, u: Any = None, y: Any = None, *, level: float = 0.9) -> pd.DataFrame:
        """Compute the static gain, time constant and dead time of each input-output pair.

        Parameters
        ----------
        u, y : float, sequence or dict, default=None
            The equilibrium, as for `linearize`. The results hold for small deviations from it.
        level : float, default=0.9
            The confidence level of the gain's interval.

        Returns
        -------
        table : DataFrame
            `output`, `input`, `gain`, its confidence interval `low` to `high`, `time_constant` and
            `dead_time`. The times are those of the first-order-plus-dead-time (FOPDT) model that
            matches the step response at 28% and 63%, in the unit of the sample time, or in
            samples if there is none.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> model.dynamics()[["gain", "time_constant", "dead_time"]].round(2)
           gain  time_constant  dead_time
        0   2.0           1.44        0.0
        """
        return self._build_responses(u, y).build_dynamics_table(level)

    def step_response(
        self, u: Any = None, y: Any = None, *, n_samples: int | None = None
    ) -> pd.DataFrame:
        """Compute the small-signal unit step response of each input-output pair.

        Parameters
        ----------
        u, y : float, sequence or dict, default=None
            The equilibrium, as for `linearize`.
        n_samples : int, default=None
            The response length; by default, until all responses have settled.

        Returns
        -------
        table : DataFrame
            `output`, `input`, `time` and `response`, with the step at time 0. `low` and `high` are
            the envelope of the model and the alternative models that are consistent with the data.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> model.step_response(n_samples=4).response.round(2).tolist()
        [0.0, 1.0, 1.5, 1.75]
        """
        check_count("n_samples", n_samples, optional=True, maximum=MAX_STEP_SAMPLES)
        return self._build_responses(u, y).build_step_table(n_samples)

    def frequency_response(
        self, u: Any = None, y: Any = None, *, frequencies: Any = None
    ) -> pd.DataFrame:
        """Compute the frequency response (Bode diagram) of each input-output pair.

        Parameters
        ----------
        u, y : float, sequence or dict, default=None
            The equilibrium, as for `linearize`.
        frequencies : array-like, default=None
            In cycles per time unit; by default, a logarithmic grid up to the Nyquist frequency.

        Returns
        -------
        table : DataFrame
            `output`, `input`, `frequency`, `magnitude`, and `phase` in degrees. `low` and `high`
            are the envelope of the magnitudes of the model and the alternative models that are
            consistent with the data.
        """
        return self._build_responses(u, y).build_frequency_table(frequencies)

    def get_transfer_functions(self, u: Any = None, y: Any = None) -> pd.DataFrame:
        """Compute the minimal continuous-time transfer function of each input-output pair.

        G(s) = exp(-dead_time s) numerator(s) / denominator(s) has the model's step response at
        every sample. If no such function exists, as for a pole on the negative real axis, the
        result is the bilinear (Tustin) approximation, with a warning. For a grey-box model, it is
        the linearization of the differential equations.

        Parameters
        ----------
        u, y : float, sequence or dict, default=None
            The equilibrium, as for `linearize`.

        Returns
        -------
        table : DataFrame
            `output`, `input`, `numerator`, `denominator` and `dead_time`, in the time unit of
            `dynamics`. The polynomials are arrays with the highest power first. The last nonzero
            coefficient of the denominator is 1.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 0, 0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 3, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> row = model.get_transfer_functions().iloc[0]
        >>> print(row.numerator.round(2), row.denominator.round(2), row.dead_time)
        [2.] [1.44 1.  ] 2.0
        """
        return build_transfer_function_table(self._build_responses(u, y))

    def steady_state(self, u: Any) -> Any:
        """Compute the equilibrium outputs for constant inputs, whether stable or unstable.

        Parameters
        ----------
        u : float, sequence, dict or table
            One operating point, as for `linearize`, or a table with one row per point.

        Returns
        -------
        y : float, ndarray, Series or DataFrame
            The outputs at each point; NaN where there is no equilibrium.
        """
        model = self._model
        outputs, is_single_output = list(model.outputs), len(model.outputs) == 1
        is_table = np.ndim(u) >= (1 if len(model.inputs) == 1 else 2)
        is_named = (
            isinstance(u, pd.Series)
            and bool(len(u))
            and set(model.used_inputs) <= set(u.index) <= set(model.inputs)
        )
        if isinstance(u, Mapping) or is_named or not is_table:
            if u is None and model.inputs:
                raise InputError("u is needed: pass the constant input levels")
            point = np.array(
                [list(parse_operating_point(model, self._add_unused_inputs(u), None).values())]
            )
            (output_levels,) = compute_steady_states(model, point)
            return (
                float(output_levels[0]) if is_single_output else pd.Series(output_levels, outputs)
            )
        table = np.asarray(u) if isinstance(u, list | tuple | range) else u
        points = parse_signals(table, "u", model.inputs, get_input_defaults(model)).experiments[0].T
        output_levels = compute_steady_states(model, points)
        if isinstance(u, pd.Series | pd.DataFrame):
            frame = pd.DataFrame(output_levels, u.index, outputs)
            return frame[outputs[0]] if is_single_output else frame
        return output_levels[:, 0] if is_single_output else output_levels

    def linearize(self, u: Any = None, y: Any = None) -> Linearization:
        """Find an equilibrium, and linearize the model about it.

        Parameters
        ----------
        u : float, sequence or dict, default=None
            Constant inputs. Without `u` and `y`, the inputs are set to mid-range. If that point
            saturates or has no equilibrium, the outputs are set to mid-range instead.
        y : float, sequence or dict, default=None
            Without `u`, the equilibrium outputs: use this for an integrator. With `u`, the initial
            guess of the solver, which can select an unstable equilibrium.

        Returns
        -------
        linear : Linearization
            With `point`, `poles`, `modes`, `stable`, `static_gain`, and the matrices `A` to `D`.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> linear = model.linearize(u=3)
        >>> round(linear.point["y"], 2), linear.poles.real.round(2).tolist(), linear.stable
        (6.0, [0.5], True)
        """
        return linearize(self._model, self._add_unused_inputs(u), y)

    def refit(self, u: Any, y: Any, sample_weight: Any = None) -> Self:
        """Re-estimate the coefficients on another record, with the same terms and criterion.

        Parameters
        ----------
        u, y, sample_weight
            As for `fit`. Invalid samples are excluded. Only a network holds out data.

        Returns
        -------
        model : NARX
            A copy with the coefficients, noise model, ranges and cautions of this record.
            Coefficients that are not identifiable from it keep their values and standard errors,
            and an `excitation` caution lists them.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> round(model.refit(u, 3 * y).steady_state(1), 2), round(model.steady_state(1), 2)
        (6.0, 2.0)
        """
        settings = Settings(**self.get_params(deep=False))
        record = build_model_record(self._model, u, y, sample_weight)
        fit_result = refit_model(self._model, record, settings.weights)
        for message in fit_result.warnings:
            warnings.warn(message, stacklevel=2)
        estimator = copy.copy(self)
        model = remove_biased_covariance(fit_result.model, fit_result.record)
        estimator.model_ = add_model_advice(replace(model, horizon=self._model.horizon))
        estimator.fit_result_ = replace(fit_result, settings=settings)
        return estimator

    def partial_fit(
        self, u: Any, y: Any, forgetting: float = 1.0, *, sample_weight: Any = None
    ) -> Self:
        """Update the coefficients by recursive least squares or an extended Kalman filter.

        The samples continue those of the previous call. On an unfitted estimator, this calls `fit`.
        A model average, a model with `gains` constraints, or one whose coefficients were fitted to
        a `horizon` raises `InputError`: use `refit`.

        Parameters
        ----------
        u, y : array-like
            As for `fit`. Sentinel values and spikes are excluded, and listed in `cautions_`.
        forgetting : float, default=1.0
            The forgetting factor, in (0, 1]. Each sample multiplies the weight of all earlier ones
            by it, in the directions that the new rows excite, so the memory is about
            1 / (1 - `forgetting`) samples.
        sample_weight : array-like, default=None
            As for `fit`. Each weight is relative to the mean of all weights passed so far.

        Returns
        -------
        self : NARX
        """
        is_number = isinstance(forgetting, Real) and not isinstance(forgetting, bool)
        if not (is_number and 0 < forgetting <= 1):
            raise InputError(
                f"forgetting must be above 0 and at most 1, such as 0.999, not {forgetting!r}"
            )
        if not hasattr(self, "model_"):
            return self.fit(u, y, sample_weight)
        model, stream = self.model_, getattr(self, "_stream", None)
        record = build_model_record(model, u, y, sample_weight)
        if stream is None or stream.model is not model:
            Settings(**self.get_params(deep=False))  # validates the parameters
            stream = IncrementalFit.from_model(
                model, self.fit_result_.record if self.fit_result_ else None
            )
        self._stream = stream.update(record, float(forgetting), self.weights)
        self.model_, self.fit_result_ = self._stream.model, None
        return self

    def summary(self) -> str:
        """Format the cautions, gains, equations, errors and residual tests as text."""
        return format_summary(self._model, self.fit_result_, getattr(self.linear_, "model_", None))

    def report(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        **options
            Keyword arguments of `save_report`. ``tests=(u, y)`` adds a test record.
        """
        save_report(self, path, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as JSON for `load`, without training data or search results."""
        save_model(self._model, path)

    def export(
        self,
        to: str,
        path: str | os.PathLike[str] | None = None,
        *,
        u: Any = None,
        y_init: Any = None,
        name: str = "model",
    ) -> str:
        """Export the model as source code, LaTeX or an FMU.

        Parameters
        ----------
        to : {"python", "c", "latex", "fmu", "fmu2-cs", "fmu3-cs"}
            Python and C need no third-party library, and include the state estimator. "fmu" is
            FMI 2.0 Model Exchange, and also Co-Simulation unless an output depends on ``u[t]``.
            "fmu2-cs" and "fmu3-cs" are Co-Simulation in FMI 2.0 and FMI 3.0.
        path : str or path-like, default=None
            The file to write. Required for an FMU.
        u, y_init : array-like, default=None
            If specified, their `initial_state` is the exported model's default initial state.
        name : str, default="model"
            The prefix of the C identifiers.

        Returns
        -------
        text : str
            The source code, or the FMU's model description.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=100)
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u)
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> exec(model.export("python"), plant := {})
        >>> np.allclose(plant["simulate"](u, y[:1]), y)
        True
        """
        state = None
        if u is not None or y_init is not None:
            state = self.initial_state(u, y_init, with_inputs=to in FMU_FORMATS).to_numpy()
        return export_model(self._model, to, path, state, name)

    def initial_state(self, u: Any, y_init: Any, *, with_inputs: bool = False) -> pd.Series:
        """Compute the state after `y_init`: the past outputs and hidden signals of `simulate`.

        Parameters
        ----------
        u, y_init : array-like
            As for `simulate`, for one experiment.
        with_inputs : bool, default=False
            Include the past inputs, which gives the state vector of `to_casadi`, of
            ``to_control(nonlinear=True)`` and of the FMU.

        Returns
        -------
        state : Series
            Indexed by variable, such as ``y[t-1]``.
        """
        model = self._model
        if y_init is None or has_multiple_experiments(u, y_init):
            raise InputError("y_init must be the first measured outputs of one experiment")
        ((record, warmup_sample_count, *_),) = prepare_simulations(
            model, u, y_init, len(y_init) if u is None else None
        )
        variables = get_full_state(model) if with_inputs else model.state_variables
        values = compute_state_after_warmup(
            model, unwrap_record(record, model.periods), warmup_sample_count, variables
        )
        return pd.Series(values, list(map(str, variables)), float)

    def to_control(
        self,
        u: Any = None,
        y: Any = None,
        *,
        nonlinear: bool = False,
        continuous: bool = False,
        pade_order: int = 3,
    ) -> Any:
        """Convert the model to a python-control system.

        Parameters
        ----------
        u, y : float, sequence or dict, default=None
            The equilibrium, as for `linearize`.
        nonlinear : bool, default=False
            Return the nonlinear model instead of its linearization. Incompatible with `u` and `y`.
        continuous : bool, default=False
            Return a minimal continuous-time realization of `get_transfer_functions` instead of a
            discrete-time system. Incompatible with `nonlinear`.
        pade_order : int, default=3
            With `continuous`, the order of the Pade approximation of each dead time, which
            python-control cannot represent exactly. 0 omits the dead times.

        Returns
        -------
        system : control.StateSpace or control.NonlinearIOSystem
            With the model's sample time if it has one, in seconds if its unit is known. Dots in
            signal names become ``_``.
        """
        if continuous and nonlinear:
            raise InputError("continuous=True is a linearization, so nonlinear must be False")
        if continuous:
            check_count("pade_order", pade_order, 0, MAX_PADE_ORDER)
            return build_continuous_system(self._build_responses(u, y), pade_order)
        if not nonlinear:
            return self.linearize(u, y).to_control()
        if u is not None or y is not None:
            raise InputError(
                "u and y set the linearization point, so they are incompatible with nonlinear=True"
            )
        return build_control_system(self._model)

    def to_casadi(self) -> Any:
        """Convert the model's state transition to a CasADi function (the `casadi` extra).

        Returns
        -------
        step : casadi.Function
            Maps (x, u) to (x_next, y), where x is ``initial_state(..., with_inputs=True)``.
        """
        return build_casadi_function(self._model)

    @property
    def terms_(self) -> pd.DataFrame:
        """One row per term: `signal`, `term`, `coefficient`, `std_error` and `frequency`.

        `frequency` is the fraction of the cross-validation searches that selected the term. It and
        `std_error` are NaN where unknown, as for an explicit search or a fixed coefficient.
        """
        model, frequencies = self._model, self.fit_result_ and self.fit_result_.term_frequencies
        return pd.DataFrame(
            {
                "signal": [equation.signal for equation in model.equations for _ in equation.terms],
                "term": [str(term) for equation in model.equations for term in equation.terms],
                "coefficient": model.coefficients,
                "std_error": model.std_errors,
                "frequency": np.nan if frequencies is None else frequencies,
            }
        )

    @property
    def cautions_(self) -> pd.DataFrame:
        """The `kind`, `signal` and `message` of each problem detected in the data or the model."""
        return pd.DataFrame(self._model.cautions, columns=list(Caution._fields))

    @property
    def noise_(self) -> Any:
        """c1, c2, ... of the noise model e[t] + c1 e[t-1] + ...; a dict with several outputs."""
        model = self._model
        return unwrap_single_output(
            {
                name: np.array(model.get_equation(name).noise.ma_coefficients)
                for name in model.outputs
            }
        )

    @property
    def warmup_(self) -> int:
        """The number of measured outputs that initialize a free-run simulation."""
        return self._model.warmup

    @property
    def linear_(self) -> BaseDynamicModel | None:
        """The linear baseline for `summary` and `report`. None unless a subclass fits one."""
        return None

    @property
    def n_features_in_(self) -> int:
        """The number of inputs, including those that the model does not use."""
        return len(self._model.inputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the inputs. Raises `AttributeError` after a fit to unnamed columns."""
        if has_default_names(names := self._model.inputs, "u"):
            raise AttributeError("feature_names_in_ is not defined: the columns of u had no names")
        return np.array(names, object)

    def _repr_html_(self) -> str:
        return (
            render_notebook_html(self.model_)
            if hasattr(self, "model_")
            else estimator_html_repr(self)
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):  # check_is_fitted takes as long as a short simulation
            check_is_fitted(self)
        return self.model_

    def _prepare_record(self, u: Any, y: Any, sample_weight: Any = None) -> Record:
        """Convert the arguments to a record of the model's signals, and warn on extrapolation."""
        model = self._model
        record = unwrap_record(build_model_record(model, u, y, sample_weight), model.periods)
        warn_if_extrapolating([record], model.used_inputs, model.ranges)
        return record

    def _prepare_simulations(
        self, u: Any, y_init: Any, n_samples: int | None
    ) -> list[SimulationSetup]:
        """Return the simulation setup of each experiment, and warn on extrapolation."""
        model = self._model
        setups = [
            unwrap_setup(setup, model.periods)
            for setup in prepare_simulations(model, u, y_init, n_samples)
        ]
        if all(setup.warmup_sample_count == len(setup.record) for setup in setups):
            raise InputError(
                "y_init is as long as the simulation, so nothing is left to simulate: pass only "
                f"the initial outputs, such as y[:{model.warmup}]"
            )
        warn_if_extrapolating([record for record, *_ in setups], model.used_inputs, model.ranges)
        return setups

    def _build_responses(self, u: Any, y: Any) -> Responses:
        return Responses(
            self._model, parse_operating_point(self._model, self._add_unused_inputs(u), y)
        )

    def _add_unused_inputs(self, u: Any) -> Any:
        """Return `u` with omitted unused inputs set to mid-range, if it is keyed by input name."""
        if isinstance(u, Mapping | pd.Series) and set(u.keys()) < set(self._model.inputs):
            return get_input_defaults(self._model) | dict(u)
        return u


def unwrap_single_output(values: Mapping[str, Any]) -> Any:
    """Return `values` as a dict by output, or its only value, or None if it is empty."""
    return dict(values) if len(values) > 1 else next(iter(values.values()), None)
