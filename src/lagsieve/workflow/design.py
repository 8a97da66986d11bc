"""Optimal experiment design: the input that most reduces the model's uncertainty.

Each source of uncertainty is a deviation of the simulated outputs, with an unknown standard normal
coefficient. The experiment is a linear regression on these deviations, so its posterior covariance
is known in advance. The design minimizes the posterior variance of the outputs under random steps
(Bayesian I-optimality): it makes the deviations large, and distinguishable from each other.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.signal import lfilter

from lagsieve.data.quoting import format_names
from lagsieve.errors import InputError, Option
from lagsieve.model.augmented_model import compute_min_variance
from lagsieve.model.equations import Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS, find_equilibrium
from lagsieve.model.kernels.program import build_program
from lagsieve.model.kernels.simulation import run_program
from lagsieve.model.responses import Responses
from lagsieve.model.term import UNLIMITED
from lagsieve.parameter_checks import check_count
from lagsieve.runtime.arrays import Floats
from lagsieve.workflow.advice import compute_model_hold_times
from lagsieve.workflow.arguments import parse_limits
from lagsieve.workflow.uncertainty import (
    PERTURBATION_STEP,
    compute_candidate_weights,
    generate_perturbed_models,
)

MAX_DESIGN_LENGTH = 100_000
_MAX_PERTURBATION_COUNT = 24
#: The prior standard deviation of an effect that every candidate omits. The fit would have found
#: one above the first fraction of the noise, unless the record was poorly excited. Then it may be
#: the second fraction of the output's training range.
_OMITTED_NOISE_FRACTION, _OMITTED_RANGE_FRACTION = 0.3, 0.01
_INITIAL_DESIGN_COUNT, _MUTANT_COUNT = 60, 12
#: The number of mutants is limited by both, the second being their total sample count.
_MAX_GENERATION_COUNT, _SEARCH_SAMPLE_BUDGET = 60, 400_000
_BATCH_SAMPLE_COUNT = 20_000
#: The random steps on which the output variance is evaluated: sequences, and steps in each.
_REFERENCE_DESIGN_COUNT, _REFERENCE_HOLD_COUNT = 8, 32
#: The probability that a new level is one of the input's limits.
_EXTREME_LEVEL_PROBABILITY = 0.7
_DEFAULT_HOLD_LENGTH = 20


def design_inputs(
    model: Model, sample_count: int, bounds: Any, hold: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Implement `design_experiment`."""
    if not model.inputs:
        raise InputError("the model has no inputs, so there is no experiment to design")
    check_count(Option("n_samples"), sample_count, minimum=2, maximum=MAX_DESIGN_LENGTH)
    check_count(Option("hold"), hold, maximum=sample_count // 2)
    input_limits, output_limits = _resolve_limits(model, bounds)
    hold_time = max(compute_model_hold_times(model).values(), default=0)
    settling_length = hold_time / (model.sample_time or 1.0) or _DEFAULT_HOLD_LENGTH
    criterion = _DesignCriterion(model, input_limits, output_limits, settling_length, rng)
    fractions = _search_design(criterion, sample_count, hold, settling_length, rng)
    return build_input_table(criterion.scale_inputs(fractions[None])[0].T, model)


def build_input_table(values: Floats, model: Model) -> pd.DataFrame:
    """Return `values` (samples x inputs) with the input names and sample time of `model`."""
    index = None
    if model.sample_time:
        times = (np.arange(len(values)) * float(model.sample_time)).round(12)
        index = pd.Index(times, name=f"time ({model.time_unit})" if model.time_unit else "time")
    return pd.DataFrame(values, index, list(model.inputs))


def _resolve_limits(model: Model, bounds: Any) -> tuple[Floats, Floats]:
    """Return the (low, high) of each input and of each output.

    The default is the training range for an input, and for an output that integrates.
    """
    if bounds is not None and not isinstance(bounds, Mapping):
        if len(model.inputs) > 1:
            raise InputError(Option("bounds"), " must be a dict of (low, high) by signal")
        bounds = {model.inputs[0]: bounds}
    limits = {name: model.ranges[name] for name in model.inputs}
    limits |= dict.fromkeys(model.outputs, UNLIMITED)
    with suppress(*NO_EQUILIBRIUM_ERRORS):
        for name, gains in zip(model.outputs, Responses(model, {}).gains, strict=True):
            limits[name] = model.ranges[name] if np.isinf(gains).any() else UNLIMITED
    for name, pair in (bounds or {}).items():
        if name not in limits:
            raise InputError(
                Option("bounds"), f" names {name!r}, but the model has {format_names(limits)}"
            )
        limits[name] = parse_limits(pair, name, allow_open=name in model.outputs)
    input_limits, output_limits = np.split(np.array([*limits.values()]), [len(model.inputs)])
    if not np.ptp(input_limits, axis=1).any():
        raise InputError("no input may vary: set ", Option("bounds"), " with low below high")
    return input_limits, output_limits


class _DesignCriterion:
    """Scores designs, each of which is inputs x samples of fractions of the input limits."""

    def __init__(
        self,
        model: Model,
        input_limits: Floats,
        output_limits: Floats,
        settling_length: float,
        rng: np.random.Generator,
    ) -> None:
        self.model, self._input_limits, self._output_limits = model, input_limits, output_limits
        self._settling_length = settling_length
        self._widths = np.array([[model.get_range_width(name)] for name in model.outputs])
        self._candidates = _initialize_candidates(model, input_limits, output_limits)
        point = self._candidates[0][1]
        candidates = [candidate for candidate, _ in self._candidates]
        self._weights = np.transpose(
            [compute_candidate_weights(candidates, index) for index in range(len(model.outputs))]
        )
        self._perturbed_models = list(generate_perturbed_models(model, _MAX_PERTURBATION_COUNT))
        low, high = input_limits.T
        self.initial_fractions = np.clip(
            (point[: len(low)] - low) / np.where(high > low, high - low, 1), 0, 1
        )
        length = min(int(_REFERENCE_HOLD_COUNT * settling_length), _BATCH_SAMPLE_COUNT // 4)
        references = [
            _generate_steps(rng, (len(low), length), settling_length, 0.0)
            for _ in range(_REFERENCE_DESIGN_COUNT)
        ]
        deviations = self._compute_deviations(np.array(references))[0] / self._widths
        self._reference_gram = _compute_grams(deviations).mean(axis=0) / length

    def scale_inputs(self, designs: Floats) -> Floats:
        low, high = self._input_limits.T[..., None]
        return np.clip((1 - designs) * low + designs * high, low, high)

    def score_designs(self, designs: Floats) -> list[tuple[float, float]]:
        """Return each design's excess over the output limits, and its posterior output variance."""
        scores: list[tuple[float, float]] = []
        batch_count = min(-(-designs[:, 0].size // _BATCH_SAMPLE_COUNT), len(designs))
        for batch in np.array_split(designs, batch_count):
            deviations, excess = self._compute_deviations(batch)
            for index, name in enumerate(self.model.outputs):
                numerator = _build_whitening_filter(self.model, name)
                deviations[:, :, index] = lfilter(numerator, 1.0, deviations[:, :, index])
            grams = _compute_grams(deviations)
            # The relative term keeps the matrix invertible for a noise-free model.
            identity = np.eye(grams.shape[1])
            precisions = grams * (1 + 1e-10 * identity) + identity
            variances = np.linalg.solve(precisions, self._reference_gram).trace(axis1=1, axis2=2)
            scores += zip(excess.tolist(), variances.tolist(), strict=True)
        return scores

    def _compute_deviations(self, designs: Floats) -> tuple[Floats, Floats]:
        """Return designs x deviations x outputs x samples, and the excess of each design.

        The excess is the largest distance of any candidate outside the output limits, in training
        ranges. It is infinite if the model diverges.
        """
        inputs = self.scale_inputs(designs)
        simulations = np.array([_simulate_designs(*pair, inputs) for pair in self._candidates])
        center, point = simulations[0], self._candidates[0][1]
        deviations = [
            *((simulations - center) * np.sqrt(self._weights)[:, None, :, None])[1:],
            *(
                (_simulate_designs(model, point, inputs) - center) / PERTURBATION_STEP
                for model in self._perturbed_models
            ),
            *self._generate_omitted_effects(designs, center),
        ]
        low, high = self._output_limits.T[..., None]
        excess = np.nan_to_num(np.maximum(low - simulations, simulations - high), neginf=0)
        excess = (excess / self._widths).max(axis=(0, 2, 3), initial=0)
        excess[np.isnan(center).any(axis=(1, 2))] = np.inf
        return np.nan_to_num(np.stack(deviations, axis=1), copy=False), excess

    def _generate_omitted_effects(self, designs: Floats, outputs: Floats) -> Iterator[Floats]:
        """Yield an offset, and static curves of the inputs and of the simulated `outputs`.

        Without these, an unused input would not be varied, and a linear model would get a binary
        input, which cannot reveal a nonlinearity.
        """
        noises = [self.model.get_equation(name).noise for name in self.model.outputs]
        stds = np.sqrt([[noise.simulation_variance or noise.variance] for noise in noises])
        is_unexcited = any(caution.kind == "excitation" for caution in self.model.cautions)
        scale = np.maximum(
            _OMITTED_NOISE_FRACTION * stds, is_unexcited * _OMITTED_RANGE_FRACTION * self._widths
        )
        scale = np.broadcast_to(scale, outputs.shape)
        centers = np.array([[self.model.get_range_center(name)] for name in self.model.outputs])
        pole = np.exp(-3 / self._settling_length)
        yield scale
        for index in np.flatnonzero(np.ptp(self._input_limits, axis=1)):
            for power in (1, 2, 3):
                curve = (2 * designs[:, index, None] - 1) ** power
                yield scale * lfilter([0, 1 - pole], [1, -pole], curve)
        for power in (2, 3):
            yield scale * np.clip(2 * (outputs - centers) / self._widths, -2, 2) ** power


def simulate_candidates(model: Model, inputs: Floats) -> Floats:
    """Simulate `inputs` (inputs x samples) from rest, as plausible models x outputs x samples."""
    input_limits = np.column_stack([inputs.min(axis=1), inputs.max(axis=1)])
    candidates = _initialize_candidates(model, input_limits, _resolve_limits(model, None)[1])
    return np.array([_simulate_designs(*pair, inputs[None])[0] for pair in candidates])


def _initialize_candidates(
    model: Model, input_limits: Floats, output_limits: Floats
) -> list[tuple[Model, Floats]]:
    """Return `model` and its plausible alternatives, each with its initial equilibrium."""
    point = _find_initial_point(model, input_limits, output_limits)
    levels, candidates = dict(zip(model.inputs, point.tolist(), strict=False)), [(model, point)]
    for alternative in model.plausible_alternatives:
        with suppress(*NO_EQUILIBRIUM_ERRORS):
            candidates.append((alternative, find_equilibrium(alternative, levels)))
    return candidates


def _find_initial_point(model: Model, input_limits: Floats, output_limits: Floats) -> Floats:
    """Return the equilibrium at the middle of the input limits, or else of the output limits."""
    levels = dict(zip(model.inputs, input_limits.mean(axis=1).tolist(), strict=True))
    output_levels = {
        name: float(np.mean(limits)) if np.isfinite(limits).all() else model.get_range_center(name)
        for name, limits in zip(model.outputs, output_limits, strict=True)
    }
    low, high = output_limits.T
    with suppress(*NO_EQUILIBRIUM_ERRORS):
        point = find_equilibrium(model, levels)
        outputs = point[len(levels) :][: len(low)]
        if ((low < outputs) & (outputs < high)).all():
            return point
    return find_equilibrium(model, output_levels)


def _compute_grams(deviations: Floats) -> Floats:
    rows = deviations.reshape(*deviations.shape[:2], -1)
    return rows @ rows.mT


def _build_whitening_filter(model: Model, output: str) -> Floats:
    """Return an FIR filter that turns the noise on `output` into nearly white unit noise."""
    equation = model.get_equation(output)
    numerator, variance = equation.denominator, equation.noise.variance
    if equation.noise.simulation_variance:
        correlation = equation.noise.disturbance.compute_autocorrelation(1)
        numerator = np.array([1, -correlation])
        variance = equation.noise.simulation_variance * (1 - correlation**2)
    return numerator / np.sqrt(max(variance, compute_min_variance(model, output)))


def _simulate_designs(model: Model, point: Floats, inputs: Floats) -> Floats:
    """Simulate `inputs` (designs x inputs x samples) from `point`. A diverged design is NaN."""
    design_count, input_count, sample_count = inputs.shape
    length = model.max_lag + sample_count
    values = np.empty((len(point), design_count, length))
    values[:] = point[:, None, None]
    values[:input_count, :, model.max_lag :] = inputs.swapaxes(0, 1)
    program, stops = build_program(model), length * np.arange(1, design_count + 1)
    while (
        t := run_program(program, values.reshape(len(point), -1), stops - sample_count, stops)
    ) >= 0:
        values[:, t // length], stops = np.nan, stops[stops > t]
        stops = stops[1:]
    return values[input_count:][: len(model.outputs), :, model.max_lag :].swapaxes(0, 1)


def _draw_levels(rng: np.random.Generator, count: int, extreme_probability: float) -> Floats:
    levels = rng.random(count)
    return np.where(rng.random(count) < extreme_probability, levels.round(), levels)


def _generate_steps(
    rng: np.random.Generator, shape: tuple[int, int], hold_length: float, extreme_probability: float
) -> Floats:
    """Return inputs x samples of random levels, each held for `hold_length` samples on average."""
    step_indices = (rng.random(shape) < 1 / hold_length).cumsum(axis=1)
    levels = _draw_levels(rng, shape[0] * (shape[1] + 1), extreme_probability)
    return np.take_along_axis(levels.reshape(shape[0], -1), step_indices, axis=1)


def _search_design(
    criterion: _DesignCriterion,
    sample_count: int,
    hold: int,
    settling_length: float,
    rng: np.random.Generator,
) -> Floats:
    """Return the best design of an evolutionary search, with levels in blocks of `hold`."""
    block_count, time_scale = sample_count // hold, max(settling_length / hold, 1)
    block_indices = np.minimum(np.arange(sample_count) // hold, block_count - 1)
    initial_fractions = criterion.initial_fractions[:, None]

    def draw_length() -> float:
        return max(min(time_scale, block_count / 3) * np.exp(rng.uniform(-3, 0.7)), 1)

    def select_best(designs: list[Floats]) -> tuple[tuple[float, float], Floats]:
        scores = criterion.score_designs(np.array(designs)[..., block_indices])
        return min(zip(scores, designs, strict=True), key=lambda pair: pair[0])

    def mutate_design(design: Floats) -> Floats:
        mutant = design.copy()
        for level in _draw_levels(
            rng, 1 + int(block_count / time_scale / 20), _EXTREME_LEVEL_PROBABILITY
        ):
            start, row = rng.integers(block_count), mutant[rng.integers(len(design))]
            row[start : start + round(draw_length())] = level
        return mutant

    shape = len(initial_fractions), block_count
    # Smaller amplitudes give a feasible start if the outputs have limits.
    amplitudes = np.maximum(np.linspace(2, 0, _INITIAL_DESIGN_COUNT), 0).clip(max=1) ** 2
    score, design = select_best(
        [
            initial_fractions
            + amplitude
            * (_generate_steps(rng, shape, draw_length(), rng.random()) - initial_fractions)
            for amplitude in amplitudes
        ]
    )
    generation_count = _SEARCH_SAMPLE_BUDGET // (_MUTANT_COUNT * sample_count)
    for _ in range(min(generation_count, _MAX_GENERATION_COUNT)):
        mutants = [mutate_design(design) for _ in range(_MUTANT_COUNT)]
        score, design = min((score, design), select_best(mutants), key=lambda pair: pair[0])
    if score[0]:
        raise InputError(
            "no input was found for which every candidate model stays within the output limits "
            "and does not diverge: change ",
            Option("bounds"),
        )
    return design[:, block_indices]
