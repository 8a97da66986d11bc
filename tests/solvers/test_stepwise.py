import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lagsieve.solvers.stepwise import generate_backward_steps, generate_forward_steps


def generate_problem(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(40, 6)) * 10.0 ** rng.integers(-3, 3, 6), rng.normal(size=40)

    def compute_rss(columns):
        return np.linalg.lstsq(x[:, sorted(columns)], y)[1][0]

    return x, y, compute_rss


@given(st.integers(0, 1000))
def test_forward_steps_match_exhaustive_refitting(seed):
    x, y, compute_rss = generate_problem(seed)
    augmented_matrix, selected_columns = np.column_stack([x, y]), {2}
    for column, rss_fraction in generate_forward_steps(
        augmented_matrix.T @ augmented_matrix, [2], np.ones(6)
    ):
        assert column == min(
            set(range(6)) - selected_columns, key=lambda j: compute_rss(selected_columns | {j})
        )
        assert np.isclose(
            rss_fraction,
            1 - compute_rss(selected_columns | {column}) / compute_rss(selected_columns),
        )
        selected_columns.add(column)
    assert len(selected_columns) == 6


@given(st.integers(0, 1000))
def test_backward_steps_match_exhaustive_refitting(seed):
    x, y, compute_rss = generate_problem(seed)
    initial_coefficients, active_columns = 1 / x.std(axis=0), set(range(6))
    augmented_matrix = np.column_stack([x, y - x @ initial_coefficients])
    for rss_increase, coefficients in generate_backward_steps(
        augmented_matrix.T @ augmented_matrix, initial_coefficients
    ):
        previous_rss = compute_rss(active_columns)
        active_columns.remove(min(active_columns, key=lambda j: compute_rss(active_columns - {j})))
        assert set(np.flatnonzero(coefficients)) == active_columns
        np.testing.assert_allclose(
            np.sum((y - x @ coefficients) ** 2),
            [compute_rss(active_columns), previous_rss + rss_increase],
        )
    assert len(active_columns) == 1
