"""One control loop in the frequency domain: the controller, the plants, and their margins."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from control import frd, stability_margins

from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS
from lagsieve.model.linearization import (
    Linearization,
    build_tangent_model,
    evaluate_transfer_matrix,
    linearize,
)
from lagsieve.model.responses import Responses
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.uncertainty import PERTURBATION_STEP, generate_perturbed_models

#: A fitted integrator may lie this far outside the unit circle.
_MAX_POLE_RADIUS = 1.002
#: The distance of the Nyquist contour from the outermost pole, so that the response is finite.
_CONTOUR_OFFSET = 1e-7
#: In radians per sample.
_BASE_FREQUENCIES = np.concatenate(
    [[0.0], np.geomspace(1e-8, 1e-4, 24, endpoint=False), np.geomspace(1e-4, np.pi, 500)]
)
_DERIVATIVE_FILTER_RATIO = 10
MAX_PERTURBATION_COUNT = 12


class Controller(NamedTuple):
    """The PID controller kp (1 + td s / (1 + tf s)) + ki / s, with times in samples.

    It is discretized by Tustin's method.
    """

    kp: float
    ki: float
    td: float

    @property
    def tf(self) -> float:
        """The derivative filter's time constant. Under half a sample, the filter would ring."""
        return max(self.td / _DERIVATIVE_FILTER_RATIO, 0.5) if self.td else 0.0

    def evaluate_response(self, z: Any) -> Any:
        derivative = self.td * (z - 1) / ((z + 1) / 2 + self.tf * (z - 1)) if self.td else 0.0
        return self.kp * (1 + derivative) + self.ki * (z + 1) / (2 * (z - 1))


class Margins(NamedTuple):
    gain_margin: float  # a ratio
    phase_margin: float  # in degrees
    crossover_frequency: float  # in radians per sample


@dataclass(frozen=True, eq=False)
class Plant:
    """The linearized channel from `input` to `output` of one candidate model."""

    responses: Responses
    input: str
    output: str

    @cached_property
    def linearization(self) -> Linearization:
        """The linearization of only those equations that `output` depends on."""
        model = self.responses.linear_model
        signals = model.find_dependencies([self.output])
        equations = tuple(equation for equation in model.equations if equation.signal in signals)
        return linearize(Model(model.inputs, (self.output,), equations))

    @cached_property
    def pole_radius(self) -> float:
        return float(np.abs(self.linearization.poles).max(initial=0))

    @property
    def is_unstable(self) -> bool:
        return self.pole_radius > _MAX_POLE_RADIUS

    @property
    def gain_sign(self) -> float:
        """The sign of the static gain, or of the slope for an integrator. It is 0 for no effect."""
        return float(np.sign(self.evaluate_response(np.zeros(1))[0].real))

    def build_contour(self, frequencies: Floats) -> Any:
        """Return the points z at `frequencies` on a circle that encloses every pole and z = 1."""
        return (max(self.pole_radius, 1) + _CONTOUR_OFFSET) * np.exp(1j * frequencies)

    def evaluate_response(self, frequencies: Floats, linear_model: Model | None = None) -> Any:
        """Return the response of `linear_model`, by default the plant's, on the contour.

        A controller reads the output before it sets the input, so feedthrough takes one sample.
        """
        model, z = linear_model or self.responses.linear_model, self.build_contour(frequencies)
        row, column = model.outputs.index(self.output), model.inputs.index(self.input)
        feedthrough = self.linearization.D[0, column]
        return evaluate_transfer_matrix(model, z)[:, row, column] + feedthrough * (1 / z - 1)

    def compute_relative_errors(self, frequencies: Floats) -> Any:
        """Return a covariance factor of the response's logarithm, as columns x `frequencies`."""
        response, errors = self.evaluate_response(frequencies), []
        for model in generate_perturbed_models(self.responses.model, MAX_PERTURBATION_COUNT):
            with suppress(*NO_EQUILIBRIUM_ERRORS), np.errstate(all="ignore"):
                linear_model = build_tangent_model(model, self.responses.operating_point)
                errors.append(self.evaluate_response(frequencies, linear_model) / response - 1)
        return np.nan_to_num(np.reshape(errors, (-1, len(frequencies))) / PERTURBATION_STEP)

    def compute_sensitivity(self, controller: Controller, frequencies: Floats) -> Floats:
        """Return |1 / (1 + L)| at `frequencies`, which span 0 to pi; infinite if unstable."""
        z = self.build_contour(frequencies)
        distance = 1 + controller.evaluate_response(z) * self.evaluate_response(frequencies)
        # Nyquist's criterion: the contour encloses every open-loop pole, so 1 + L must not wind.
        phase = np.unwrap(np.angle(distance))
        is_stable = abs(phase[-1] - phase[0]) < np.pi / 2 and not self.is_unstable
        return 1 / np.abs(distance) if is_stable else np.full(len(z), np.inf)

    def compute_margins(self, controller: Controller, frequencies: Floats) -> Margins:
        """Return the smallest gain and phase margins of a stable loop."""
        # The phase may reach -180 degrees exactly at the Nyquist frequency, so the grid passes it.
        frequencies = np.append(frequencies[1:-1], np.pi + np.array([-1e-3, 1e-3]))
        frequencies = np.unique(frequencies)
        z = self.build_contour(frequencies)
        loop = controller.evaluate_response(z) * self.evaluate_response(frequencies)
        with warnings.catch_warnings(action="ignore"):
            gain_margin, phase_margin, _, _, crossover, _ = stability_margins(
                frd(loop, frequencies, smooth=True)
            )
        return Margins(float(gain_margin), abs(float(phase_margin)), float(crossover))

    def move_input(self, level: float) -> Plant:
        """Return the plant at the equilibrium where `input` has the value `level`."""
        model = self.responses.model
        levels = dict(zip(model.inputs, self.responses.operating_point.tolist(), strict=False))
        return replace(self, responses=Responses(model, levels | {self.input: level}))


def build_frequency_grid(plant: Plant) -> Floats:
    """Return frequencies from 0 to pi, with extra points across each sharp resonance."""
    poles = plant.linearization.poles
    poles = poles[(poles.imag > 0) & (1 - np.abs(poles) < 0.1 * np.angle(poles))]
    half_widths = np.maximum(np.abs(1 - np.abs(poles)), 1e-6)
    resonances = np.angle(poles) + np.outer(np.tan(np.linspace(-1.4, 1.4, 15)), half_widths)
    return np.union1d(_BASE_FREQUENCIES, resonances[(resonances > 0) & (resonances < np.pi)])
