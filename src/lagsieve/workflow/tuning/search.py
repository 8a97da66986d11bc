"""The search for the largest integral gain under sensitivity constraints (MIGO).

The integrated error after a load step is 1 / ki, so this is the best disturbance rejection at the
stated robustness. The loop is linear in each gain, so each constraint is a quadratic inequality.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.tuning.loop import MAX_PERTURBATION_COUNT, Controller, Plant

#: The peak sensitivity of an uncertain plant may exceed the requested one by this factor.
SENSITIVITY_TOLERANCE = 1.05
#: Uncertain plants of this total weight may exceed that too, up to the square of the request.
_EXEMPT_WEIGHT = 0.1
#: With ti >= 4 td the controller's zeros are real, so it cannot cancel the plant with a notch.
_MIN_INTEGRAL_RATIO = 4
#: In radians per sample. Next to a fitted integrator the relative error is unbounded, but harmless.
_MIN_ERROR_FREQUENCY = 1e-3
_GRID_SIZE = 9


class ControllerSearch:
    """Finds a controller for the first of `plants`, which is robust to all and to their errors."""

    def __init__(
        self, plants: Sequence[Plant], weights: Floats, frequencies: Floats, max_sensitivity: float
    ) -> None:
        rng, responses, response_weights = np.random.default_rng(0), [], []
        for plant, weight in zip(plants, weights, strict=True):
            errors = plant.compute_relative_errors(np.maximum(frequencies, _MIN_ERROR_FREQUENCY))
            # Orthogonal columns give the draws exactly the covariance of the errors.
            draws = np.linalg.qr(rng.standard_normal((MAX_PERTURBATION_COUNT, len(errors))))[0]
            errors = np.sqrt(len(draws)) * draws @ errors if len(errors) else errors
            errors = np.vstack([np.zeros(len(frequencies)), errors, -errors])
            # Unlike 1 + errors, this has no zero, and unlike exp(errors) it grows linearly.
            factors = (1 + np.abs(errors.real)) ** np.sign(errors.real) * np.exp(
                1j * np.arctan(errors.imag)
            )
            responses.append(plant.gain_sign * plant.evaluate_response(frequencies) * factors)
            response_weights.append(np.full(len(errors), weight / len(errors)))
        self._sign, self._z = plants[0].gain_sign, plants[0].build_contour(frequencies)
        self._responses, self._weights = np.vstack(responses), np.concatenate(response_weights)
        self._candidate_rows = np.cumsum([0, *map(len, responses[:-1])])
        self._max_sensitivity = max_sensitivity

    def find_controller(self, has_derivative: bool) -> Controller:
        """Return the best PI or PID controller. Its `ki` is 0 if none meets the constraints."""
        controller = self._optimize_gains(0.0)
        if has_derivative and controller.ki:
            # Derivative action matters up to the time scale of the loop under PI control.
            loop = controller.evaluate_response(self._z) * self._responses[0]
            peak_frequency = np.angle(self._z[np.abs(1 + loop).argmin()])
            controllers = [
                self._optimize_gains(float(td))
                for td in np.geomspace(0.04, 1.5, _GRID_SIZE) / peak_frequency
            ]
            controller = max([controller, *controllers], key=lambda candidate: candidate.ki)
        return Controller(self._sign * controller.kp, self._sign * controller.ki, controller.td)

    def _optimize_gains(self, td: float) -> Controller:
        """Maximize ki over successively finer grids of kp, at the derivative time `td`."""
        proportional = Controller(1.0, 0.0, td).evaluate_response(self._z) * self._responses
        integral = Controller(0.0, 1.0, 0.0).evaluate_response(self._z) * self._responses
        max_kp = self._find_max_gain(np.ones(1), proportional)
        if not 0 < max_kp < np.inf:
            return Controller(0.0, 0.0, td)
        grid = max_kp * np.geomspace(0.01, 0.999, _GRID_SIZE)
        for _ in range(3):
            limits = [self._find_max_gain(1 + kp * proportional, integral) for kp in grid]
            gains = np.minimum(limits, grid / (_MIN_INTEGRAL_RATIO * td) if td else np.inf)
            best = int(gains.argmax())
            controller = Controller(float(grid[best]), float(gains[best]), td)
            grid = np.linspace(
                grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], len(grid)
            )
        return controller

    def _find_max_gain(self, offset: Any, slope: Any) -> float:
        """Return the gain k at which 1 + L = `offset` + k `slope` first violates a constraint.

        The loop is stable for a small gain, and cannot become unstable before that violation.
        """
        offset, peak = np.broadcast_to(offset, slope.shape), self._max_sensitivity
        rows = self._candidate_rows
        uncertain_limits = _solve_gain_limits(offset, slope, SENSITIVITY_TOLERANCE * peak)
        order = uncertain_limits.argsort()
        return min(
            _solve_gain_limits(offset[:1], slope[:1], peak)[0],
            _solve_gain_limits(offset[rows], slope[rows], SENSITIVITY_TOLERANCE * peak**2).min(),
            uncertain_limits[order][np.searchsorted(self._weights[order].cumsum(), _EXEMPT_WEIGHT)],
        )


def _solve_gain_limits(offset: Any, slope: Any, max_sensitivity: float) -> Floats:
    """Return, for each row, the least k >= 0 with |offset + k slope| <= 1 / `max_sensitivity`."""
    linear = offset.real * slope.real + offset.imag * slope.imag
    constant = offset.real**2 + offset.imag**2 - max_sensitivity**-2
    discriminant = linear**2 - (slope.real**2 + slope.imag**2) * constant
    has_root = (discriminant >= 0) & (linear < 0)
    roots = np.full(slope.shape, np.inf)
    roots[has_root] = constant[has_root] / (np.sqrt(discriminant[has_root]) - linear[has_root])
    return np.where(constant > 0, roots, 0.0).min(axis=1)
