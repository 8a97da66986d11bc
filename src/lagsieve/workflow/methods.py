"""The methods of a fitted model that tune a controller, design a test and detect faults."""

import warnings
from typing import TYPE_CHECKING, Any

import pandas as pd

from lagsieve.data.signals import build_model_record
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import parse_operating_point
from lagsieve.workflow.arguments import create_generator
lazy from lagsieve.workflow.design import design_inputs
lazy from lagsieve.workflow.monitoring import monitor_record
lazy from lagsieve.workflow.tuning.pid import tune_controller
lazy from lagsieve.workflow.tuning.result import PIDTuning


class WorkflowMixin:
    """The part of `BaseDynamicModel` that applies a model to its plant."""

    random_state: Any

    if TYPE_CHECKING:

        @property
        def _model(self) -> Model: ...

        def _add_unused_inputs(self, u: Any) -> Any: ...

    def tune_pid(
        self,
        controller: str = "pi",
        max_sensitivity: float = 1.6,
        *,
        input: str | None = None,
        output: str | None = None,
        u: Any = None,
        y: Any = None,
        bounds: Any = None,
        setpoint: float | None = None,
    ) -> PIDTuning:
        """Tune a PI or PID controller for a self-regulating or integrating plant.

        The result has the largest integral gain for which the model's loop meets
        `max_sensitivity`, and 90% of the plausible models and coefficient errors exceed it by at
        most 5%. An uncertain model therefore gets a slower controller.

        Parameters
        ----------
        controller : {"pi", "pid"}, default="pi"
            With "pid", `td` is still 0 if derivative action does not raise the integral gain.
        max_sensitivity : float, default=1.6
            The peak Ms of 1 / |1 + L|, from 1.05 to 3. 1.4 is robust, and 2 is aggressive.
        input, output : str, default=None
            The signals of the loop, if the model has several. The other inputs are constant.
        u, y : float, sequence or dict, default=None
            The operating point, as for `linearize`.
        bounds : (low, high), default=None
            The actuator limits in the simulation; by default the input's training range.
        setpoint : float, default=None
            The set point of the simulation; by default a small step from the operating point.

        Returns
        -------
        tuning : PIDTuning
            With `kp`, `ti`, `td`, `ki`, `kd`, `gain_margin`, `phase_margin`, `max_sensitivity`,
            `candidates`, `simulation` and `summary()`. A failed check also issues a warning.

        Raises
        ------
        InputError
            If the sign of the gain is uncertain, or the model is open-loop unstable.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u = np.random.default_rng(0).normal(size=200)
        >>> y = scipy.signal.lfilter([0, 0, 0, 0.2], [1, -0.9], u)
        >>> tuning = ls.NARX(1, 3, ls.Polynomial(1), ls.Forward()).fit(u, y).tune_pid()
        >>> round(tuning.kp, 1), round(tuning.ti), round(tuning.max_sensitivity, 2)
        (0.7, 5, 1.6)
        """
        levels = parse_operating_point(self._model, self._add_unused_inputs(u), y)
        tuning = tune_controller(
            self._model, levels, (input, output), controller, max_sensitivity, bounds, setpoint
        )
        for message in tuning.warnings:
            warnings.warn(message, stacklevel=2)
        return tuning

    def design_experiment(
        self, n_samples: int, bounds: Any = None, *, hold: int = 1
    ) -> pd.DataFrame:
        """Design the input of the next experiment, to reduce the model's error the most.

        The input is a sequence of steps on which the plausible models and the coefficient errors
        disagree most, relative to the noise. It also tests for nonlinearities that they all omit.

        Parameters
        ----------
        n_samples : int
            The length of the experiment, at most 100,000.
        bounds : dict, default=None
            (low, high) by signal. An input defaults to its training range, and equal limits keep
            it constant. The limits of an output hold in the noise-free simulation of every
            plausible model; an integrating output defaults to its training range.
        hold : int, default=1
            The minimum number of samples between two changes of an input.

        Returns
        -------
        u : DataFrame
            One row per sample and one column per input. The plant should start at rest, with the
            inputs at the middle of their limits, or else with the outputs at the middle of theirs.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u, noise = np.random.default_rng(0).normal(size=(2, 100))
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u) + 0.1 * noise
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward()).fit(u, y)
        >>> design = model.design_experiment(50, bounds={"u": (0, 1)})
        >>> design.shape, bool(design.u.between(0, 1).all())
        ((50, 1), True)
        """
        rng = create_generator(self.random_state)
        return design_inputs(self._model, n_samples, bounds, hold, rng)

    def detect_faults(self, u: Any, y: Any, *, false_alarm_rate: float = 1e-4) -> pd.DataFrame:
        """Detect sensor faults and plant changes in new data, from the Kalman filter's innovations.

        Parameters
        ----------
        u, y : array-like
            As for `fit`. Large isolated spikes are ignored.
        false_alarm_rate : float, default=1e-4
            An upper bound on the expected number of alarms per sample, if the model and its noise
            model describe the plant.

        Returns
        -------
        alarms : DataFrame
            One row per alarm. `start` and `stop` are the first and last row in alarm, as labels of
            the index of `y`, or else as positions. `kind` is "bias", "gain" or "stuck" if `signal`
            is an output, and "range" if it is an input outside its training range. With several
            experiments, `experiment` is the position in their list.

        Examples
        --------
        >>> import numpy as np, scipy.signal, lagsieve as ls
        >>> u, noise = np.random.default_rng(0).uniform(-1, 1, (2, 600))
        >>> y = scipy.signal.lfilter([0, 1], [1, -0.5], u) + 0.1 * noise
        >>> model = ls.NARX(1, 1, ls.Polynomial(1), ls.Forward(), refine=True).fit(u[:300], y[:300])
        >>> y[500:] += 0.5
        >>> model.detect_faults(u[300:], y[300:])
           start  stop signal  kind
        0    200   299      y  bias
        """
        record = build_model_record(self._model, u, y)
        return monitor_record(self._model, record, false_alarm_rate).build_table()
