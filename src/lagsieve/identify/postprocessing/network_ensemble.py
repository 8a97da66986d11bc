"""The ensemble of neural state-space networks, each early-stopped on another part of the record."""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from sklearn.utils import check_random_state

from lagsieve.data.record import Record, Variable
from lagsieve.identify.estimation.network.initialization import (
    build_constant_network,
    build_input_factors,
    build_modal_network,
    extend_network,
)
from lagsieve.identify.estimation.network.network import Network
from lagsieve.identify.estimation.network.training import TrainingOptions, train_network
from lagsieve.identify.estimation.noise_model import add_noise_models
from lagsieve.identify.estimation.optimizer import (
    SimulationFit,
    evaluate_model,
    is_stable,
    optimize_model,
    refit_on_record,
)
from lagsieve.identify.estimation.state_prior import prepare_for_simulation
from lagsieve.identify.families.base import SearchContext
from lagsieve.identify.families.hidden_state_search import MIN_SAMPLE_COUNT
from lagsieve.identify.families.state_space import StateSpaceFamily
from lagsieve.identify.hyperparameters import HYPERPARAMETERS
from lagsieve.identify.preprocessing.subsampling import (
    compute_required_row_count,
    select_high_variance_segments,
)
from lagsieve.identify.selection.cross_validation import (
    FoldResult,
    FreeRunSimulation,
    split_folds,
)
from lagsieve.model.equations import Model
from lagsieve.model.noise import EstimationOptions
from lagsieve.model.segments import (
    SimulationSegments,
    build_segments,
    find_complete_ranges,
    find_spans,
)
from lagsieve.model.term import Factor
from lagsieve.runtime.arrays import Floats, Mask
from lagsieve.runtime.parallel import map_tasks
from lagsieve.runtime.progress import log_progress

NETWORK_COUNT = 4
#: Both initializations get the pilot training, and the better one gets the main training too.
PILOT_TRAINING, MAIN_TRAINING = TrainingOptions(1000), TrainingOptions(1600)
#: The linear start must lower the held-out MSE by this factor, because its order and its initial
#: coefficients were selected with the held-out rows, and because it converges sooner.
_MIN_LINEAR_START_GAIN = 1.5
#: The linear model is already near its optimum, and a large one is expensive to refit.
_LINEAR_ITERATION_COUNT = 5


@dataclass(frozen=True, eq=False)
class NetworkEnsemble:
    """The trained `models`, and for each cross-validation fold the one that did not train on it.

    `validation_rmse` is by output, over the held-out rows of all networks.
    """

    models: tuple[Model, ...]
    fold_results: tuple[FoldResult | None, ...]
    validation_rmse: Floats
    has_linear_start: bool


@dataclass(frozen=True, eq=False)
class _TrainingRun:
    """A network in training, with its initial states (segments x states) and held-out rows."""

    network: Network
    initial_states: Floats
    segments: SimulationSegments
    held_out_mask: Mask
    validation_mse: Floats = field(default_factory=lambda: np.empty(0))

    def train_network(self, options: TrainingOptions) -> _TrainingRun:
        network, initial_states, mse = train_network(
            self.network, self.initial_states, self.segments, self.held_out_mask, options
        )
        return replace(self, network=network, initial_states=initial_states, validation_mse=mse)

    def build_fit(self, record: Record) -> SimulationFit:
        """Return the simulation, whose model is complete for the signal ranges of `record`."""
        model = self.network.build_model(self.segments.record)
        initial_state = dict(zip(model.state_variables, self.initial_states.T, strict=True))
        fit = optimize_model(
            model, self.segments.record, initial_state=initial_state, max_iterations=0
        )
        if not fit.has_finite_error:
            return fit
        options = EstimationOptions(is_simulation_error=True, is_network=True)
        model = prepare_for_simulation(replace(fit, model=add_noise_models(fit, options)), record)
        return replace(fit, model=model)


def fit_networks(context: SearchContext) -> NetworkEnsemble | None:
    """Train networks on all outputs of `context`, or return None if the record allows none.

    They start either from the linear state-space model, which keeps its resonances and slow modes,
    or from no model, since a slow linear mode may only fit a drift. The held-out error decides.
    """
    record, settings = context.record, context.settings
    linear_fit = _find_linear_fit(context) if context.inputs else None
    variables = {Variable(u, context.get_min_lag(u) + k) for u in context.inputs for k in (0, 1)}
    if linear_fit:
        variables |= {v for v in linear_fit.model.variables if v.signal in record.inputs}
    inputs = build_input_factors(record, variables)
    if not (inputs and _is_trainable(record, inputs)):
        return None
    log_progress("training neural networks")
    seed = check_random_state(settings.random_state).randint(2**31)
    held_out_masks = split_held_out_rows(record, context.inputs)

    def train_pilot(task: tuple[SimulationFit | None, int]) -> _TrainingRun:
        fit, index = task
        rng = np.random.default_rng([seed, index])
        run = _start_run(record, inputs, fit, held_out_masks[index], rng)
        return run.train_network(PILOT_TRAINING)

    linear_fits = [None, linear_fit] if linear_fit else [None]
    pilots = map_tasks(train_pilot, product(linear_fits, range(NETWORK_COUNT)), settings.n_jobs)
    log_errors = np.log([run.validation_mse for run in pilots]).reshape(len(linear_fits), -1)
    log_errors[1:] += np.log(_MIN_LINEAR_START_GAIN)
    start_index = int(np.nansum(log_errors, axis=1).argmin())
    runs = map_tasks(
        lambda run: run.train_network(MAIN_TRAINING),
        pilots[start_index * NETWORK_COUNT :][:NETWORK_COUNT],
        settings.n_jobs,
    )
    fits = [run.build_fit(context.record_properties.record) for run in runs]
    if not all(fit.has_finite_error for fit in fits):
        return None
    mse = np.ma.masked_invalid([run.validation_mse for run in runs]).mean(axis=0).filled(1.0)
    return NetworkEnsemble(
        tuple(context.constraints.add_constraints(fit.model, record, {}) for fit in fits),
        tuple(
            FoldResult(fit, FreeRunSimulation.from_model(fit.model, fold.held_out))
            for fit, fold in zip(fits, split_folds(record), strict=False)
        ),
        np.sqrt(mse * record.variances),
        bool(start_index),
    )


def refit_network(model: Model, record: Record, network_index: int) -> Model:
    """Continue the training of the network `model` on `record`.

    `network_index` selects the held-out rows, so that they differ within an ensemble.
    """
    search_record = select_high_variance_segments(record, compute_required_row_count(record))
    fit = evaluate_model(model, search_record)
    run = _TrainingRun(
        Network.from_model(model),
        np.transpose([fit.initial_state[variable] for variable in model.state_variables]),
        fit.segments,
        split_held_out_rows(search_record, model.used_inputs)[network_index % NETWORK_COUNT],
    )
    new_model = run.train_network(MAIN_TRAINING).build_fit(record).model
    names = dict(zip(new_model.hidden, model.hidden, strict=True))
    equations = (
        replace(new.rename_signals(names), clip_limits=old.clip_limits)
        for new, old in zip(new_model.equations, model.equations, strict=True)
    )
    return replace(
        new_model,
        equations=tuple(equations),
        ranges={names.get(signal, signal): bounds for signal, bounds in new_model.ranges.items()},
        priors=tuple(prior.rename_signals(names) for prior in new_model.priors),
    )


def split_held_out_rows(record: Record, inputs: list[str]) -> list[Mask]:
    """Return `NETWORK_COUNT` masks: the cross-validation folds, then equal parts of the other rows.

    No mask has the first rows of a simulation, from which its initial state is estimated.
    """
    rows = np.arange(len(record))
    folds = split_folds(replace(record, times=rows))
    masks = [~np.isin(rows, np.asarray(fold.training.times)) for fold in folds]
    remaining_rows = np.flatnonzero(record.valid_mask & ~np.any(masks, axis=0))
    parts = np.array_split(remaining_rows, NETWORK_COUNT - len(masks))
    is_warmup = np.zeros(len(record), bool)
    for start, stop in find_complete_ranges(record, inputs):
        is_warmup[start:][: min(HYPERPARAMETERS.warmup_sample_count, (stop - start) // 16)] = True
    return [mask & ~is_warmup for mask in (*masks, *(np.isin(rows, part) for part in parts))]


def _find_linear_fit(context: SearchContext) -> SimulationFit | None:
    """Return the best linear state-space fit, and search for it if `context` has none."""
    family = StateSpaceFamily()
    candidates = [c for c in context.candidates if c.family == family]
    candidate = next(iter(candidates or family.generate_candidates(context)), None)
    return candidate.fit if candidate else None


def _is_trainable(record: Record, inputs: tuple[Factor, ...]) -> bool:
    """Return whether every output varies, and has enough samples at which `inputs` are known."""
    variables = [factor.variable for factor in inputs]
    return all(
        output in record.varying_signals
        and len(record.find_usable_rows(variables, [output], 0)) >= MIN_SAMPLE_COUNT
        for output in record.outputs
    )


def _start_run(
    record: Record,
    inputs: tuple[Factor, ...],
    linear_fit: SimulationFit | None,
    held_out_mask: Mask,
    rng: np.random.Generator,
) -> _TrainingRun:
    """Initialize a network, from any `linear_fit` after a refit without the held-out rows."""
    linear_network, trajectory = build_constant_network(record, inputs), np.empty((0, len(record)))
    if linear_fit:
        weights = np.where(held_out_mask, 0.0, 1.0 if record.weights is None else record.weights)
        fit = refit_on_record(linear_fit, replace(record, weights=weights), _LINEAR_ITERATION_COUNT)
        fit = fit if is_stable(fit) else evaluate_model(linear_fit.model, record)
        if fit.has_finite_error:
            linear_network, trajectory = build_modal_network(fit, inputs)
    network = extend_network(linear_network, record, rng)
    model = network.build_model(record)
    segments = build_segments(model, record, find_spans(model, record, model.max_lag))
    initial_states = np.zeros((len(segments), network.state_count))
    first_rows = segments.source_indices[segments.starts]
    initial_states[:, : len(trajectory)] = np.nan_to_num(trajectory[:, first_rows].T)
    return _TrainingRun(network, initial_states, segments, held_out_mask)
