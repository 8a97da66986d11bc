"""The search for Hammerstein, Wiener and Wiener-Hammerstein models."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lagsieve.identify.estimation.optimizer import SimulationFit
from lagsieve.identify.families.block_oriented.initialization import (
    BLOCK_ORDER,
    fit_linear_filters,
    generate_even_function_blocks,
    generate_hammerstein_blocks,
    generate_shifted_blocks,
    generate_two_filter_blocks,
    partition_poles_and_zeros,
)
from lagsieve.identify.families.block_oriented.order_reduction import (
    reduce_filter_orders,
    simplify_nonlinearities,
)
from lagsieve.identify.families.block_oriented.structure import (
    BLOCK_STRUCTURES,
    WIENER_HAMMERSTEIN,
    BlockStructure,
)
from lagsieve.identify.families.hidden_state_search import (
    MAX_STATE_SIZE,
    HiddenStateSearch,
    select_by_penalized_error,
)
from lagsieve.identify.families.linear_filters import LinearFilter, fit_numerator
from lagsieve.identify.hyperparameters import HYPERPARAMETERS

FitsByStructure = dict[str, SimulationFit]

_PARTITION_COUNT = 3
_MAX_RESTART_COUNT = 3
#: The maximum ratio of a model's MSE to the best so far, before and after its nonlinearity is
#: simplified.
_MAX_INITIAL_ERROR_RATIO, _MAX_SIMPLIFIED_ERROR_RATIO = HYPERPARAMETERS.halving_ratios[-3::2]
_MAX_SINGLE_FILTER_ERROR_RATIO = 1.2


def fit_block_structures(search: HiddenStateSearch, structures: Sequence[str]) -> FitsByStructure:
    """Return the best fit on the subsample for each of `structures` within the error threshold.

    All three structures are always searched, because the best fit of each initializes the others.
    """
    # Each input adds a nonlinearity to simplify, so more inputs get a tighter threshold.
    max_error_ratio = _MAX_INITIAL_ERROR_RATIO ** (1 / len(search.inputs))
    fits = _filter_by_error_threshold(
        _fit_initial_models(search),
        max(max_error_ratio, _MAX_SINGLE_FILTER_ERROR_RATIO),
        search,
        structures,
    )
    search = search.widen_delay_margin()
    fits = {name: simplify_nonlinearities(fit, search) for name, fit in fits.items()}
    fits = _filter_by_error_threshold(fits, _MAX_SIMPLIFIED_ERROR_RATIO, search, structures)
    fits = {name: _reduce_and_simplify(fit, search) for name, fit in fits.items()}
    if two_filter_fit := fits.get(WIENER_HAMMERSTEIN):
        for name, fit in _generate_single_filter_fits(two_filter_fit, search):
            fits[name] = select_by_penalized_error([fit, fits.get(name, fit)])
    fits = {name: fit for name, fit in fits.items() if name in structures}
    competitive_fits = _filter_by_error_threshold(fits, _MAX_SIMPLIFIED_ERROR_RATIO, search)
    return {
        name: fit
        for name, fit in competitive_fits.items()
        if fit is not two_filter_fit or fit is select_by_penalized_error(fits.values())
    }


def fit_fallback_model(search: HiddenStateSearch, structure: str) -> SimulationFit:
    """Fit a model with FIR filters, which cannot diverge.

    It is used if the user requires `structure` although the data do not support it.
    """
    fir_filter, _ = fit_numerator(np.ones(1), search.u, search.y, search.weights, BLOCK_ORDER + 1)
    identity_filter = LinearFilter(np.ones(1), np.ones((1, 1)))
    block_structures = (
        BlockStructure(None, fir_filter),
        BlockStructure(fir_filter, None),
        BlockStructure(fir_filter, identity_filter),
    )
    blocks = next(blocks for blocks in block_structures if blocks.structure == structure)
    return search.fit_model(blocks.build_model(search), 20)


def _fit_initial_models(search: HiddenStateSearch) -> FitsByStructure:
    """Return the best initial fit of each structure, with a piecewise-linear nonlinearity."""
    block_structures = list(_generate_initial_blocks(search))
    fits: FitsByStructure = {}
    for structure in BLOCK_STRUCTURES:
        if structure == WIENER_HAMMERSTEIN and not _can_separate_filters(fits, search):
            return fits
        initial_blocks = (blocks for blocks in block_structures if blocks.structure == structure)
        if fit := _fit_best_blocks(search, initial_blocks):
            fits[structure] = fit
    two_filter_fit = _refine_wiener_hammerstein(
        _filter_by_error_threshold(fits, _MAX_INITIAL_ERROR_RATIO, search), search
    )
    return fits | {WIENER_HAMMERSTEIN: two_filter_fit} if two_filter_fit else fits


def _can_separate_filters(fits: FitsByStructure, search: HiddenStateSearch) -> bool:
    """Return whether a two-filter model is requested by name, or the record is precise enough."""
    mse = min([search.incumbent_mse, *(fit.mse for fit in fits.values())])
    is_precise = mse < HYPERPARAMETERS.max_two_filter_error_fraction * search.output_variance
    return is_precise or not search.context.candidates


def _filter_by_error_threshold(
    fits: FitsByStructure,
    max_error_ratio: float,
    search: HiddenStateSearch,
    requested_structures: Sequence[str] = (),
) -> FitsByStructure:
    """Return the `fits` that are within the error threshold.

    A requested structure is not compared with structures that the user excluded.
    """

    def compute_min_mse(names: Iterable[str]) -> float:
        return min((fits[name].mse for name in names if name in fits), default=np.inf)

    return {
        name: fit
        for name, fit in fits.items()
        if search.is_within_error_threshold(
            fit,
            max_error_ratio,
            compute_min_mse(requested_structures if name in requested_structures else fits),
        )
    }


def _reduce_and_simplify(fit: SimulationFit, search: HiddenStateSearch) -> SimulationFit:
    """Reduce the filter orders, and simplify the nonlinearities again if the MSE fell by 10%.

    An overparameterized filter can mask a simple nonlinearity.
    """
    reduced_fit = reduce_filter_orders(fit, search)
    is_better = reduced_fit.mse < 0.9 * fit.mse
    return simplify_nonlinearities(reduced_fit, search) if is_better else reduced_fit


def _generate_initial_blocks(search: HiddenStateSearch) -> Iterator[BlockStructure]:
    """Yield the initial filters of all three structures."""
    linear_filters = fit_linear_filters(search)
    yield BlockStructure(linear_filters[0].pad_to_order(BLOCK_ORDER), None)
    if 2 * (len(linear_filters[0].a) - 1) <= MAX_STATE_SIZE:
        yield BlockStructure(None, linear_filters[0])
    yield from generate_hammerstein_blocks(search)
    yield from generate_even_function_blocks(search)
    for linear_filter in linear_filters:
        yield from partition_poles_and_zeros(search, linear_filter, _PARTITION_COUNT)


def _fit_best_blocks(
    search: HiddenStateSearch, block_structures: Iterable[BlockStructure]
) -> SimulationFit | None:
    return search.select_best_fit(blocks.build_model(search) for blocks in block_structures)


def _refine_wiener_hammerstein(
    fits: FitsByStructure, search: HiddenStateSearch
) -> SimulationFit | None:
    """Return the best Wiener-Hammerstein fit after restarts from the existing `fits`.

    Their poles and zeros are more accurate than those of the linear model, so they are
    repartitioned.
    """
    initial_models = [
        blocks.build_model(search)
        for structure, fit in fits.items()
        if structure != WIENER_HAMMERSTEIN
        for blocks in generate_two_filter_blocks(
            BlockStructure.from_model(fit.model, search), search
        )
    ]
    best_fit, widened_search = fits.get(WIENER_HAMMERSTEIN), search.widen_delay_margin()
    for _ in range(_MAX_RESTART_COUNT):
        if best_fit:
            blocks = BlockStructure.from_model(best_fit.model, widened_search)
            block_structures = [
                *partition_poles_and_zeros(
                    widened_search, blocks.series_filter, _PARTITION_COUNT + 1
                ),
                *generate_shifted_blocks(blocks, widened_search),
            ]
            initial_models += [blocks.build_model(widened_search) for blocks in block_structures]
        if not (fit := search.select_best_fit(initial_models)):
            break
        previous_fit = best_fit
        best_fit = min(fit, best_fit or fit, key=lambda fit: fit.mse)
        initial_models = []
        if previous_fit and best_fit.mse > 0.8 * previous_fit.mse:
            break
    return best_fit


def _generate_single_filter_fits(
    two_filter_fit: SimulationFit, search: HiddenStateSearch
) -> Iterator[tuple[str, SimulationFit]]:
    """Yield (structure, fit) for a Hammerstein or Wiener model, if one filter is nearly static."""
    blocks = BlockStructure.from_model(two_filter_fit.model, search)
    for single_filter_blocks in (
        BlockStructure(None, blocks.series_filter),
        BlockStructure(blocks.series_filter, None),
    ):
        mse = single_filter_blocks.compute_mse(search)
        is_close = mse < _MAX_SINGLE_FILTER_ERROR_RATIO * blocks.compute_mse(search)
        if is_close and (fit := _fit_best_blocks(search, [single_filter_blocks])):
            yield (
                single_filter_blocks.structure,
                _reduce_and_simplify(simplify_nonlinearities(fit, search), search),
            )
