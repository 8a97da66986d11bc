"""Formatting of discrete-time poles as time constants, natural periods and damping ratios."""

import numpy as np

from lagsieve.data.time_units import format_approximate_duration
from lagsieve.model.equations import Model


def format_sample_duration(sample_count: float, model: Model) -> str:
    """Format a duration of `sample_count` samples in the time unit of `model`."""
    return format_approximate_duration(
        sample_count * (model.sample_time or 1), model.sample_time, model.time_unit
    )


def describe_modes(poles: np.ndarray, model: Model) -> list[str]:
    """Describe each nonzero real pole and each conjugate pair, slowest first."""
    descriptions = []
    for pole in sorted(poles[(poles.imag >= 0) & (poles != 0)].astype(complex), key=abs)[::-1]:
        continuous_pole = np.log(pole)
        if abs(continuous_pole) < 1e-9:
            descriptions.append("integrator")
        elif pole.imag:
            period = format_sample_duration(2 * np.pi / abs(continuous_pole), model)
            damping = -continuous_pole.real / abs(continuous_pole)
            descriptions.append(
                f"resonance with natural period {period} and damping ratio {damping:.2g}"
            )
        else:
            time_constant = -1 / continuous_pole.real if continuous_pole.real else 0
            descriptions.append(f"time constant {format_sample_duration(time_constant, model)}")
    return descriptions
