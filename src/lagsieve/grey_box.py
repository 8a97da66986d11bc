"""The grey-box estimator: differential equations with physical parameters."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from lagsieve.base import BaseDynamicModel
from lagsieve.data.record import Record
from lagsieve.data.signals import (
    build_model_record,
    build_record,
    has_default_names,
    parse_signals,
    split_experiments,
)
from lagsieve.data.time_units import (
    SampleTimeLike,
    convert_duration,
    format_duration,
    parse_duration,
)
from lagsieve.errors import InputError
from lagsieve.identify.grey_box.pipeline import fit_system
from lagsieve.model.equations import Model
from lagsieve.model.ode_system import OdeSystem
from lagsieve.parameter_checks import check_choice, check_count
from lagsieve.report.ode_system import build_parameter_table

MAX_START_COUNT = 1000


class GreyBox(BaseDynamicModel):
    """Estimate the physical parameters of continuous-time state equations.

    The inputs are held constant between samples. The fit minimizes the free-run simulation error
    by multiple shooting, and also estimates the initial state of each experiment. The fitted model
    has the methods of a fitted `NARX`, except `pick` and `partial_fit`.

    Parameters
    ----------
    states : dict of str
        The time derivative of each state, as an expression of states, parameters and inputs. Any
        other name is an input. Expressions have + - * / ^, numbers, pi, and the functions sin, cos,
        tan, tanh, sqrt, exp, log, abs, sign, min and max. Backticks quote a name: `flow (l/s)`.
    outputs : dict of str
        The expression of each measured output.
    parameters : dict, default=None
        For each parameter its initial value, or (initial, low, high) with None for no bound.
        Equal bounds fix a parameter.
    search_missing_terms : bool, default=False
        Also search for up to five terms that the state equations lack, such as friction or a leak.
    sample_time : float, str or timedelta, default=None
        The sample time of data without a time index. By default, time is then in samples.
    state_guesses : dict of float, default=None
        A typical value of an unmeasured state. Needed only if it is far from 0, 1 and the outputs.
    horizon : int, default=None
        Restart the simulation from estimated states after at most this many samples. Use it for
        an unstable or chaotic plant, whose free run cannot follow a long record.
    n_starts : int, default=8
        The maximum number of starting points of the optimization.
    random_state : int, RandomState or None, default=0
        Seeds the starting points.

    Attributes
    ----------
    parameters_ : DataFrame
        By parameter name: `value`, `std_error`, and the 90% confidence interval `low` to `high`.
    equations_ : dict of str
        The time derivative of each state, including the terms that the search added.
    missing_terms_ : DataFrame
        The `state`, `term`, `parameter`, `coefficient` and `std_error` of each added term.
    cautions_ : DataFrame
        The problems detected, including each combination of parameters that is not identifiable.
    model_ : Model
        The difference equations of the Runge-Kutta method, as stored in the model file.

    Examples
    --------
    >>> import numpy as np, scipy.signal, lagsieve as ls
    >>> heat = np.random.default_rng(0).uniform(size=200)
    >>> decay = np.exp(-1 / 10)
    >>> temperature = scipy.signal.lfilter([0, 2 * (1 - decay)], [1, -decay], heat)
    >>> model = ls.GreyBox({"T": "(heat - T/R)/C"}, {"temperature": "T"}, {"R": 1.0, "C": 1.0})
    >>> model.fit(heat, temperature).parameters_["value"].round(3).to_dict()
    {'R': 2.0, 'C': 5.0}
    """

    def __init__(
        self,
        states: Mapping[str, str],
        outputs: Mapping[str, str],
        parameters: Mapping[str, Any] | None = None,
        *,
        search_missing_terms: bool = False,
        sample_time: SampleTimeLike | None = None,
        state_guesses: Mapping[str, float] | None = None,
        horizon: int | None = None,
        n_starts: int = 8,
        random_state: Any = 0,
    ) -> None:
        self.states = states
        self.outputs = outputs
        self.parameters = parameters
        self.search_missing_terms = search_missing_terms
        self.sample_time = sample_time
        self.state_guesses = state_guesses
        self.horizon = horizon
        self.n_starts = n_starts
        self.random_state = random_state

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Wrap a grey-box `model` in a fitted estimator."""
        system = model.system
        assert system is not None
        added_names = {term.parameter for term in system.added_terms}
        parameters = {
            p.name: (p.initial, p.low, p.high)
            for p in system.parameters
            if p.name not in added_names
        }
        estimator = cls(
            system.states,
            system.outputs,
            parameters,
            search_missing_terms=bool(added_names),
            horizon=system.horizon,
        )
        estimator.model_, estimator.fit_result_ = model, None
        return estimator

    def fit(self, u: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the parameters and the initial states.

        Parameters
        ----------
        u, y : array-like, Series or DataFrame, or a list of those for several experiments
            Inputs and outputs, with one row per sample and NaN for a missing value. Columns are
            matched by name. Unnamed inputs are in order of first appearance in the equations.
        sample_weight : array-like, default=None
            One weight per sample.

        Returns
        -------
        self : GreyBox
        """
        system = self.build_system()
        record = build_record(
            u, y, sample_weight, inputs=_match_inputs(system, u), outputs=tuple(system.outputs)
        )
        guesses = self.state_guesses or {}
        return self._fit_system(
            system, self._set_sample_time(record), guesses, self.search_missing_terms
        )

    def refit(self, u: Any, y: Any, sample_weight: Any = None) -> Self:
        """Estimate the parameters on another record, from their fitted values.

        Parameters
        ----------
        u, y, sample_weight
            As for `fit`.

        Returns
        -------
        model : GreyBox
            A copy with the same equations, including any added terms, and the new estimates.
        """
        model, system = self._model, self._system
        record = build_model_record(model, u, y, sample_weight)
        record = replace(record, sample_time=model.sample_time, time_unit=model.time_unit)
        centers = map(model.get_range_center, system.state_signals)
        guesses = dict(zip(system.states, centers, strict=True))
        return copy.copy(self)._fit_system(system, record, guesses, False)

    def partial_fit(
        self, u: Any, y: Any, forgetting: float = 1.0, *, sample_weight: Any = None
    ) -> Self:
        """Raise `InputError`, because a recursive update would ignore the bounds: use `refit`."""
        raise InputError("a grey-box model cannot be updated recursively: use refit")

    @property
    def parameters_(self) -> pd.DataFrame:
        """By parameter: `value`, `std_error`, and the 90% confidence interval `low` to `high`.

        The standard error is 0 for a fixed parameter, and infinite if it is not identifiable.
        """
        return build_parameter_table(self._model)

    @property
    def equations_(self) -> dict[str, str]:
        """The time derivative of each state, including the terms that the search added."""
        return self._system.derivatives

    @property
    def missing_terms_(self) -> pd.DataFrame:
        """The terms that `search_missing_terms` added to the time derivatives."""
        terms = pd.DataFrame(self._system.added_terms, columns=["state", "term", "parameter"])
        estimates = self.parameters_[["value", "std_error"]].rename(
            columns={"value": "coefficient"}
        )
        return terms.join(estimates, on="parameter")

    @property
    def _system(self) -> OdeSystem:
        assert self._model.system is not None
        return self._model.system

    def build_system(self) -> OdeSystem:
        """Validate the constructor's arguments, and return their system."""
        system = OdeSystem.from_arguments(self.states, self.outputs, self.parameters)
        check_choice("search_missing_terms", self.search_missing_terms, (True, False))
        check_count("horizon", self.horizon, 2 * len(system.states) + 2, optional=True)
        check_count("n_starts", self.n_starts, maximum=MAX_START_COUNT)
        if not isinstance(self.random_state, np.random.RandomState):
            check_count("random_state", self.random_state, 0, 2**32 - 1, optional=True)
        guesses = {} if self.state_guesses is None else self.state_guesses
        if not isinstance(guesses, Mapping) or not all(
            name in system.states and isinstance(value, Real) and np.isfinite(float(value))
            for name, value in guesses.items()
        ):
            raise InputError(f"state_guesses must map states to finite numbers, not {guesses!r}")
        return replace(system, horizon=self.horizon and int(self.horizon))

    def _set_sample_time(self, record: Record) -> Record:
        if self.sample_time is None:
            return record
        length, unit = parse_duration(self.sample_time)
        if record.sample_time is None:
            return replace(record, sample_time=length, time_unit=unit)
        if not np.isclose(
            convert_duration(length, unit, record.time_unit), record.sample_time, 1e-3, 0
        ):
            raise InputError(
                f"sample_time is {self.sample_time!r}, but the time index has the sample time "
                f"{format_duration(record.sample_time, record.time_unit)}: omit sample_time"
            )
        return record

    def _fit_system(
        self, system: OdeSystem, record: Record, guesses: Mapping[str, float], should_search: bool
    ) -> Self:
        rng = check_random_state(self.random_state)
        self.fit_result_ = fit_system(system, record, guesses, self.n_starts, should_search, rng)
        self.model_ = self.fit_result_.model
        for message in self.fit_result_.warnings:
            warnings.warn(message, stacklevel=3)
        return self


def _match_inputs(system: OdeSystem, u: Any) -> tuple[str, ...]:
    """Return the inputs of `system`, in the order of the columns of `u` if those have names."""
    # Unused columns of a table need not be numeric, so they are not parsed.
    columns = () if u is None else tuple(getattr(split_experiments(u)[0], "columns", ()))
    if u is not None and not any(isinstance(name, str) for name in columns):
        columns = parse_signals(u, "u").names
    if not has_default_names(columns, "u") or set(system.inputs) <= set(columns):
        system.check_inputs(columns)
        return tuple(name for name in columns if name in system.inputs)
    system.check_inputs(system.inputs[: len(columns)])
    return system.inputs
