"""The noise model of an equation, and the options that its coefficients were estimated with."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lagsieve.runtime.arrays import Floats

#: Each disturbance parameter is the tanh of an unconstrained value. Clipping that value here keeps
#: the parameter about 1e-7 inside its bounds.
_MAX_UNCONSTRAINED_VALUE = 8.0


@dataclass(frozen=True)
class Disturbance:
    """The simulation error, modeled as an AR(2) process plus white measurement noise.

    `pacf_lag_1` and `pacf_lag_2` are the partial autocorrelations of the AR(2) process, and
    `variance_fraction` is its fraction of the total variance. `pacf_lag_1` near 1 gives a drift or
    a per-experiment offset, and `pacf_lag_2` near -1 a periodic disturbance. The default is white
    noise.
    """

    pacf_lag_1: float = 0.0
    pacf_lag_2: float = 0.0
    variance_fraction: float = 0.0

    @property
    def parameter_count(self) -> int:
        return 3 if self.variance_fraction else 0

    def compute_autocorrelation(self, lag: int) -> float:
        """Return the autocorrelation of the total error at `lag` >= 1."""
        transition = np.array(
            [[self.pacf_lag_1 * (1 - self.pacf_lag_2), self.pacf_lag_2], [1.0, 0.0]]
        )
        return self.variance_fraction * float(
            np.linalg.matrix_power(transition, lag - 1)[0] @ [self.pacf_lag_1, 1.0]
        )

    @classmethod
    def from_parameters(cls, parameters: Floats) -> Self:
        """Map three unconstrained `parameters` to a stationary disturbance, through tanh."""
        pacf_lag_1, pacf_lag_2, centered_fraction = (
            math.tanh(min(max(x, -_MAX_UNCONSTRAINED_VALUE), _MAX_UNCONSTRAINED_VALUE))
            for x in parameters.tolist()
        )
        return cls(pacf_lag_1, pacf_lag_2, (1 + centered_fraction) / 2)


@dataclass(frozen=True)
class ErrorVarianceModel:
    """The heteroscedasticity of the simulation error.

    The standard deviation is the nominal one times 1 + `std_slope` * (output - `reference_level`).
    With an integrator, the variance also grows by the fraction `growth_rate` per sample.
    """

    reference_level: float = 0.0
    std_slope: float = 0.0
    growth_rate: float = 0.0


@dataclass(frozen=True)
class EstimationOptions:
    """The loss that an output was fitted with, stored so that a refit uses the same one.

    With `is_simulation_error` it is the simulation error, optionally whitened by the disturbance
    model (`is_whitened`) and regularized (`has_shrinkage`). Otherwise it is the prediction error up
    to `horizon` samples ahead. The default is the one-step prediction error. `is_network` marks
    a neural state-space network, which is trained by gradient descent with early stopping.
    """

    is_simulation_error: bool = False
    is_whitened: bool = False
    has_shrinkage: bool = False
    horizon: int = 1
    is_network: bool = False


@dataclass(frozen=True)
class NoiseModel:
    """The ARMA equation error v[t] = d1 v[t-1] + ... + e[t] + c1 e[t-1] + ..., with e white.

    `ma_coefficients` are the c, `ar_coefficients` are the d, and `variance` is the variance of e.
    The simulation error, if it was measured, has the variance `simulation_variance`, the
    autocorrelation of `disturbance` and the heteroscedasticity of `variance_model`.
    """

    ma_coefficients: tuple[float, ...] = ()
    variance: float = 0.0
    simulation_variance: float | None = None
    ar_coefficients: tuple[float, ...] = ()
    variance_model: ErrorVarianceModel = field(default_factory=ErrorVarianceModel)
    disturbance: Disturbance = field(default_factory=Disturbance)
    estimation_options: EstimationOptions = field(default_factory=EstimationOptions)
