"""Initial filters for block-oriented models, from linear and quadratic fits."""

from collections.abc import Iterator

import numpy as np

from lagsieve.identify.families.block_oriented.structure import BlockStructure
from lagsieve.identify.families.hidden_state_search import (
    MAX_STATE_SIZE,
    HiddenStateSearch,
    select_by_penalized_error,
)
from lagsieve.identify.families.linear_filters import (
    LinearFilter,
    apply_filter,
    build_lag_matrix,
    estimate_denominators,
    expand_roots,
    fit_numerator,
    fit_regression,
    fit_steiglitz_mcbride,
    multiply_polynomials,
    stabilize_denominator,
)
from lagsieve.model.equations import Equation
from lagsieve.runtime.arrays import Floats

MAX_LINEAR_ORDER = 6
#: The minimum initial order of each filter of a Wiener-Hammerstein model.
BLOCK_ORDER = 3

_MAX_PARTITION_COUNT = 120
_LAGUERRE_POLES = (0.0, 0.5, 0.8)
_MAX_FEATURE_COUNT = 16


def fit_linear_filters(search: HiddenStateSearch) -> list[LinearFilter]:
    """Return the stable output-error filters of the selected order and of the highest order."""
    regression_data = (search.u, search.y, search.weights)
    sample_limited_order = np.count_nonzero(search.weights) // (10 * (len(search.inputs) + 1))
    fits = []
    max_order = int(np.clip(sample_limited_order, 1, MAX_LINEAR_ORDER))
    for order, a in enumerate(estimate_denominators(*regression_data, max_order), 1):
        numerator_length = order + 1 + (order < 3)
        initial_fits = [
            fit_numerator(a, *regression_data, numerator_length),
            fit_steiglitz_mcbride(*regression_data, order, numerator_length),
        ]
        initial_filter, _ = min(initial_fits, key=lambda filter_and_mse: filter_and_mse[1])
        equation = Equation.from_terms(search.output, search.build_linear_terms(initial_filter))
        fits.append(search.fit_model(search.context.build_model([equation], {}), 8))
    selected_fits = dict.fromkeys([select_by_penalized_error(fits), fits[-1]])
    filters = [
        LinearFilter.from_equation(fit.model.equations[0], search.input_factors)
        for fit in selected_fits
    ]
    return [
        LinearFilter(stabilize_denominator(linear_filter.a), linear_filter.b)
        for linear_filter in filters
    ]


def partition_poles_and_zeros(
    search: HiddenStateSearch, linear_filter: LinearFilter, result_count: int
) -> list[BlockStructure]:
    """Return the best `result_count` partitions of the poles and zeros between the two filters.

    A best-first search moves one real root or conjugate pair at a time. With several inputs the
    zeros differ by input, so they stay in the input filter.
    """
    poles = _factor_polynomial(stabilize_denominator(linear_filter.a))
    zeros = _factor_polynomial(linear_filter.b[0]) if len(linear_filter.b) == 1 else []
    root_indices = frozenset(range(len(poles) + len(zeros)))
    delay = int(np.argmax(linear_filter.b[0] != 0))

    def build_filter(indices: frozenset[int]) -> LinearFilter:
        a = multiply_polynomials(factor for index, factor in enumerate(poles) if index in indices)
        b = multiply_polynomials(
            factor for index, factor in enumerate(zeros, len(poles)) if index in indices
        )
        return LinearFilter(a, b[None])

    def build_blocks(output_indices: frozenset[int]) -> BlockStructure:
        input_filter = build_filter(root_indices - output_indices).add_delay(delay)
        if len(linear_filter.b) != 1:
            input_filter = LinearFilter(input_filter.a, linear_filter.b)
        return BlockStructure(input_filter, build_filter(output_indices))

    mse_by_partition = {
        output_indices: build_blocks(output_indices).compute_mse(search)
        for output_indices in (frozenset(), root_indices)
    }
    expanded_partitions: set[frozenset[int]] = set()
    while len(expanded_partitions) < len(mse_by_partition) < _MAX_PARTITION_COUNT:
        open_partitions = (p for p in mse_by_partition if p not in expanded_partitions)
        best_partition = min(open_partitions, key=mse_by_partition.__getitem__)
        expanded_partitions.add(best_partition)
        for root_index in sorted(root_indices):
            output_indices = best_partition ^ {root_index}
            if output_indices not in mse_by_partition:
                mse_by_partition[output_indices] = build_blocks(output_indices).compute_mse(search)
    ranked_partitions = sorted(mse_by_partition, key=mse_by_partition.__getitem__)
    return [
        _resize_filters(build_blocks(output_indices), search)
        for output_indices in ranked_partitions[:result_count]
    ]


def _factor_polynomial(polynomial: Floats) -> list[Floats]:
    """Return the real first- and second-degree factors of `polynomial`."""
    roots = np.roots(np.trim_zeros(polynomial, "b"))
    return [
        expand_roots([root, root.conjugate()] if root.imag else [root])
        for root in roots[roots.imag >= 0]
    ]


def _resize_filters(
    blocks: BlockStructure, search: HiddenStateSearch, order: int = BLOCK_ORDER
) -> BlockStructure:
    """Pad both filters to `order`, and reduce them if their state exceeds `MAX_STATE_SIZE`."""
    input_filter, output_filter = (
        linear_filter.pad_to_order(order) for linear_filter in blocks.filters
    )
    if len(input_filter.a) + len(output_filter.a) + output_filter.b.shape[1] - 3 <= MAX_STATE_SIZE:
        return BlockStructure(input_filter, output_filter)
    x = input_filter(search.u)
    if len(input_filter.a) > BLOCK_ORDER + 1:
        input_filter, _ = fit_steiglitz_mcbride(
            search.u, x, search.weights, BLOCK_ORDER, input_filter.b.shape[1]
        )
    output_filter, _ = fit_steiglitz_mcbride(
        x[None], output_filter(x[None]), search.weights, BLOCK_ORDER, BLOCK_ORDER + 2
    )
    return BlockStructure(input_filter, output_filter)


def generate_hammerstein_blocks(search: HiddenStateSearch) -> Iterator[BlockStructure]:
    """Yield initial Hammerstein filters, from u or |u - mean(u)|, whichever explains more."""
    u, input_count = search.u, len(search.u)
    regressors = np.vstack([u, np.abs(u - u.mean(axis=1, keepdims=True))])
    for order in (2, BLOCK_ORDER + 1):
        joint_filter, _ = fit_steiglitz_mcbride(
            regressors, search.y, search.weights, order, order + 2
        )
        effects = [
            apply_filter(b, joint_filter.a, regressor - regressor.mean()).std()
            for b, regressor in zip(joint_filter.b, regressors, strict=True)
        ]
        dominant_indices = np.reshape(effects, (2, input_count)).argmax(axis=0)
        numerators = joint_filter.b[dominant_indices * input_count + np.arange(input_count)]
        yield BlockStructure(None, LinearFilter(joint_filter.a, numerators))


def generate_shifted_blocks(
    blocks: BlockStructure, search: HiddenStateSearch
) -> Iterator[BlockStructure]:
    """Yield `blocks` with the nonlinearity shifted by one sample in each direction.

    The output filter's numerator is first padded, so that the shift does not drop its last
    coefficient.
    """
    input_filter, output_filter = blocks.filters
    padded_blocks = BlockStructure(
        input_filter, LinearFilter(output_filter.a, np.pad(output_filter.b, ((0, 0), (0, 1))))
    )
    return (
        _resize_filters(shifted_blocks, search)
        for shifted_blocks in padded_blocks.generate_delay_shifts()
    )


def generate_two_filter_blocks(
    blocks: BlockStructure, search: HiddenStateSearch
) -> Iterator[BlockStructure]:
    """Yield Wiener-Hammerstein extensions of `blocks`, with a fast first-order second filter."""
    first_order_filter = LinearFilter(np.array([1.0, -0.3]), np.array([[1.0, 0.0]]))
    if blocks.input_filter:
        for input_filter in (blocks.input_filter, blocks.input_filter.add_delay(-1)):
            yield _resize_filters(BlockStructure(input_filter, first_order_filter), search, order=1)
    elif blocks.output_filter and len(blocks.output_filter.b) == len(search.u) == 1:
        yield _resize_filters(
            BlockStructure(first_order_filter, blocks.output_filter), search, order=1
        )


def generate_even_function_blocks(search: HiddenStateSearch) -> Iterator[BlockStructure]:
    """Yield initial blocks for even nonlinearities such as |x|, which a linear fit misses."""
    u, y, weights = search.u, search.y, search.weights
    wiener_blocks = []
    for x in _generate_quadratic_directions(search):
        input_filter, _ = fit_steiglitz_mcbride(u, x, weights, BLOCK_ORDER, BLOCK_ORDER + 2)
        wiener_blocks.append(BlockStructure(input_filter, None))
        # Remove the input filter's delay: the output filter can add a delay, but not remove one.
        magnitudes = np.abs(input_filter.b * u.std(axis=1, keepdims=True)).max(axis=0)
        onset = int(np.argmax(magnitudes >= 0.25 * magnitudes.max()))
        input_filter = input_filter.add_delay(-onset).pad_to_order(BLOCK_ORDER)
        x = input_filter(u)
        rectified_signal = np.abs(x - x.mean())[None]
        yield BlockStructure(
            input_filter,
            fit_steiglitz_mcbride(rectified_signal, y, weights, BLOCK_ORDER, BLOCK_ORDER + 2)[0],
        )
    yield from sorted(wiener_blocks, key=lambda blocks: blocks.compute_mse(search))[:2]


def _generate_quadratic_directions(search: HiddenStateSearch) -> Iterator[Floats]:
    """Yield filtered inputs whose squares explain the output, from eigenvectors of quadratic fits.

    There is a fit on the Laguerre basis of each of `_LAGUERRE_POLES`, with and without past
    outputs. Those regressors largely invert the output filter, but add noise.
    """
    u, y, weights = search.u, search.y, search.weights
    max_feature_count = min(_MAX_FEATURE_COUNT, int(np.sqrt(np.count_nonzero(weights) / 4)))
    lagged_outputs = build_lag_matrix(y, BLOCK_ORDER + 1)[1:]
    for pole in _LAGUERRE_POLES:
        laguerre_outputs = [
            apply_filter([1.0], np.array([1.0, -pole]), u - u.mean(axis=1, keepdims=True))
        ]
        while (len(laguerre_outputs) + 1) * len(u) <= max_feature_count:
            laguerre_outputs.append(
                apply_filter([-pole, 1.0], np.array([1.0, -pole]), laguerre_outputs[-1])
            )
        whitened_features = _whiten_rows(np.vstack(laguerre_outputs))
        i, j = np.triu_indices(len(whitened_features))
        regressors = np.vstack([whitened_features[i] * whitened_features[j], whitened_features])
        for extra_regressors in (lagged_outputs[:0], lagged_outputs):
            quadratic_form = np.zeros((len(whitened_features),) * 2)
            design = np.vstack([regressors, extra_regressors])
            quadratic_form[i, j] = fit_regression(design, y, weights, 1e-6)[0][: len(i)]
            eigenvalues, eigenvectors = np.linalg.eigh(quadratic_form + quadratic_form.T)
            yield eigenvectors[:, np.abs(eigenvalues).argmax()] @ whitened_features


def _whiten_rows(rows: Floats) -> Floats:
    """Return uncorrelated unit-variance combinations, attenuating weakly excited directions."""
    rows = rows / np.maximum(rows.std(axis=1, keepdims=True), 1e-300)
    variances, eigenvectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    return (eigenvectors / np.sqrt(np.abs(variances) + 1e-3)).T @ rows
