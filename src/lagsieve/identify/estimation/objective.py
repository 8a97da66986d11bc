"""The objective function of simulation-error estimation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.diagnostics.variance_inflation import estimate_variance_inflation
from lagsieve.errors import TooFewRowsError
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.model.equations import Model
from lagsieve.model.segments import build_segments, find_spans
from lagsieve.model.simulation_loss import LossEvaluation, SimulationLoss
from lagsieve.runtime.arrays import Floats

#: The initial state: for each state variable, one value per simulation segment. Omitted variables
#: start at their default, the measured value or the middle of their range.
InitialState = Mapping[Variable, Floats]


@dataclass(frozen=True)
class Objective:
    """The sum over outputs of N log(mean squared error), plus the prior penalties.

    By default the error is the free-run simulation error (output error).

    Attributes
    ----------
    disturbance : bool
        Whiten the error with the disturbance model (Box-Jenkins prediction error).
    shrinkage : bool
        Put a Gaussian prior on each term's effect on the simulation, which prevents large
        coefficients that cancel each other.
    knots : bool
        Also fit the knots of the static nonlinearities.
    horizon : int or None
        Restart the simulation every `horizon` samples (multiple shooting).
    """

    disturbance: bool = False
    shrinkage: bool = False
    knots: bool = False
    horizon: int | None = None

    def build_loss(
        self,
        model: Model,
        record: Record,
        initial_state: InitialState,
        active_model: Model | None = None,
    ) -> tuple[SimulationLoss, LossEvaluation]:
        """Return the loss function, and its evaluation at `model` and `initial_state`.

        `active_model` is `model` without the terms whose coefficients are zero and stay so; it is
        cheaper to simulate.
        """
        segments = build_segments(
            model, record, find_spans(model, record, model.max_lag, self.horizon)
        )
        if not len(segments):
            raise TooFewRowsError(
                f"free-run simulation needs {model.max_lag + 1} consecutive complete samples, "
                "and no segment of the record has that many"
            )
        is_state_free = self.horizon is None or bool(model.hidden)
        loss = SimulationLoss(
            model,
            segments,
            fit_knots=self.knots,
            fit_state=is_state_free,
            whiten=self.disturbance,
            active_model=active_model,
        )
        initial_values = loss.prior_mean.copy()
        for column, variable in enumerate(model.state_variables):
            if len(initial_state.get(variable, ())) == len(segments):
                initial_values[:, column] = initial_state[variable]
        evaluation = loss.evaluate_initial_guess(initial_values)
        if self.shrinkage and np.isfinite(evaluation.loss):
            evaluation = _add_shrinkage_prior(loss, evaluation, record)
        return loss, evaluation


def compute_effective_sample_sizes(errors: Floats, observed_mask: np.ndarray) -> Floats:
    """Return the effective sample size of each output's `errors` (outputs x samples).

    Free-run errors are autocorrelated, so they carry less information than as many white errors.
    """
    rows = (row[row_mask] for row, row_mask in zip(errors, observed_mask, strict=True))
    return np.array([max(len(row), 1) / estimate_variance_inflation(row) for row in rows])


def _add_shrinkage_prior(
    loss: SimulationLoss, evaluation: LossEvaluation, record: Record
) -> LossEvaluation:
    """Add the shrinkage prior to `loss`, and return `evaluation` with the updated loss value.

    The loss counts samples as independent, so the priors are scaled by the variance inflation
    factor.
    """
    model, sample_count = loss.model, loss.sample_counts.sum()
    variance_inflation = (
        sample_count / compute_effective_sample_sizes(evaluation.errors, loss.observed_mask).sum()
    )
    output_variances = record.variances[[record.outputs.index(name) for name in model.outputs]]
    variance_ratios = evaluation.variances / np.maximum(output_variances, loss.variance_floor)
    unexplained_fraction = np.minimum(variance_ratios, 1.0).mean()
    # Linear autoregressive terms set the time constants, so they are not shrunk toward 0.
    is_shrunk = np.array(
        [
            bool(term.factors) and not (term.is_linear and term.uses_signal(eq.signal))
            for eq in model.equations
            for term in eq.terms
        ]
    )[loss.free_indices]
    with np.errstate(all="ignore"):
        gram_diagonal = loss.linearize_loss(evaluation).shared.diagonal()[: len(loss.free_indices)]
        effects = gram_diagonal * unexplained_fraction / sample_count
    effects[~np.isfinite(effects)] = 0.0
    return loss.apply_regularization(
        evaluation,
        variance_inflation * is_shrunk * effects / HYPERPARAMETERS.prior_effect_std**2,
        variance_inflation,
    )
