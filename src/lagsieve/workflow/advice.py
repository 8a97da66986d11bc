"""The hold time and duration of a step test, for cautions and as the time scale of a design."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from lagsieve.data.record import Record
from lagsieve.data.time_units import format_approximate_duration
from lagsieve.model.equations import Caution, Model
from lagsieve.model.equilibrium import NO_EQUILIBRIUM_ERRORS
from lagsieve.model.responses import Responses

#: A level is held for the dead time and this many time constants: 95% of a first-order response.
_HOLD_TIME_CONSTANT_COUNT = 3
_LEVELS_PER_INPUT = 10


def compute_hold_times(dynamics: pd.DataFrame, sample_time: float) -> dict[str, float]:
    """Return the hold time of each input that has a response, as a multiple of `sample_time`.

    `dynamics` has the columns `input`, `dead_time` and `time_constant`. An integrator never
    settles, so its apparent dead time takes the place of the time constant.
    """
    lags = dynamics.time_constant.where(dynamics.time_constant != np.inf, dynamics.dead_time)
    times = (dynamics.dead_time + _HOLD_TIME_CONSTANT_COUNT * lags).groupby(dynamics.input).max()
    return {
        name: (1 + math.floor(time / sample_time)) * sample_time
        for name, time in times.dropna().items()
    }


def compute_model_hold_times(model: Model) -> dict[str, float]:
    """Return `compute_hold_times` of `model` at mid-range; empty if it has no equilibrium."""
    with suppress(*NO_EQUILIBRIUM_ERRORS):
        responses = Responses(replace(model, alternatives=(), covariance=None), {})
        return compute_hold_times(responses.build_dynamics_table(), model.sample_time or 1.0)
    return {}


def add_model_advice(model: Model) -> Model:
    """Return `model` with a hold time and a duration in each `excitation` caution."""
    if all(caution.kind != "excitation" for caution in model.cautions):
        return model
    hold_times = compute_model_hold_times(model)
    return replace(model, cautions=add_test_advice(model.cautions, hold_times, model))


def add_test_advice(
    cautions: Iterable[Caution], hold_times: Mapping[str, float], source: Model | Record
) -> tuple[Caution, ...]:
    """Append a hold time and a duration, in the time unit of `source`, to `excitation` cautions.

    An input without a known response gets the longest of `hold_times`.
    """

    def add_advice(caution: Caution) -> Caution:
        if caution.kind != "excitation" or not hold_times:
            return caution
        hold_time = hold_times.get(caution.signal, max(hold_times.values()))
        hold_text, duration_text = (
            format_approximate_duration(float(f"{time:.2g}"), source.sample_time, source.time_unit)
            for time in (hold_time, _LEVELS_PER_INPUT * len(source.inputs) * hold_time)
        )
        advice = (
            f"Use a hold time of about {hold_text}, and a duration of at least {duration_text}."
        )
        return caution._replace(message=f"{caution.message} {advice}")

    return tuple(map(add_advice, cautions))
