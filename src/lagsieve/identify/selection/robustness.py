"""Detection of oscillation under constant inputs, which a periodic training record can hide."""

import numpy as np

from lagsieve.data.record import Record
from lagsieve.identify.selection.cross_validation import FreeRunSimulation
from lagsieve.model.equations import Model
from lagsieve.model.kernels.program import build_program_tables
from lagsieve.model.term import UNLIMITED
from lagsieve.solvers.polynomials import compute_root_radius

#: The largest oscillation at the end of a simulation, as a fraction of the output range.
_MAX_OSCILLATION = 0.05


def has_sustained_oscillation(model: Model, constant_inputs: Record) -> bool:
    """Return whether `model` diverges or oscillates under constant inputs. Drift is allowed."""
    length = int(constant_inputs.experiment_offsets[1])
    if _is_guaranteed_to_settle(model, length):
        return False
    simulations = FreeRunSimulation.from_model(model, constant_inputs).values.reshape(
        len(model.outputs), len(constant_inputs.experiments), -1
    )
    if np.isinf(simulations).any():
        return True
    last_quarter = simulations[..., -length // 4 :]
    excess_variation = np.abs(np.diff(last_quarter)).sum(axis=-1) - np.abs(
        last_quarter[..., -1] - last_quarter[..., 0]
    )
    range_widths = np.array([[np.ptp(model.ranges[output])] for output in model.outputs])
    amplitudes = np.minimum(
        excess_variation, np.ptp(last_quarter, axis=-1)
    )  # ignores friction chatter
    return bool((amplitudes > _MAX_OSCILLATION * range_widths).any())


def _is_guaranteed_to_settle(model: Model, length: int) -> bool:
    """Return whether `model` has no nonlinear feedback and its poles decay well within `length`."""
    pairs = zip(build_program_tables(model.structure)[0], model.equations, strict=True)
    return all(
        not offsets.feedback_end
        and eq.clip_limits == UNLIMITED
        and compute_root_radius(eq.denominator) < 1 - 10 / length
        for offsets, eq in pairs
    )
