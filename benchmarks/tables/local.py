"""LocalSelector: the active set in each region of the switching system, and speed."""

import numpy as np

import lagsieve as ls
from benchmarks.harness import build_speed_row, measure_seconds
from benchmarks.variable_problems import (
    draw_gaussian_input,
    generate_switching,
    make_uniform_sampler,
)

POINTS = np.array([(1.5, 0, 0, 1), (-1.5, 2, 0, 1.5), (-1.5, -2, 1.5, 1.5), (-1.5, 0, 0, 0)])
TRUE_ACTIVE_SETS = [["u[t-4]"], ["u[t-2]", "u[t-4]"], ["u[t-3]", "u[t-4]"], ["u[t-1]"]]


def compute_recovery_rates(draw_input, lag_count, row_count, seed_count):
    """Return the percentage of runs that select the true active set, at each of `POINTS`."""
    recovery_counts = np.zeros(len(POINTS))
    for seed in range(seed_count):
        X, y, _ = generate_switching(draw_input, seed, row_count)
        selector = ls.LocalSelector().fit(X.iloc[:, :lag_count], y)
        active_sets = selector.select_at(np.pad(POINTS, [(0, 0), (0, lag_count - 4)])).active
        recovery_counts += [
            names == expected_names
            for names, expected_names in zip(active_sets, TRUE_ACTIVE_SETS, strict=True)
        ]
    return 100 * recovery_counts / seed_count


def build_reference_selector(X, y):
    """Return a SciPy and scikit-learn implementation of the method, with a prebuilt k-d tree."""
    from scipy.spatial import KDTree
    from sklearn.linear_model import Lasso

    tree, neighbor_count = KDTree(X), int(np.sqrt(len(X)))

    def compute_support(point):
        neighbor_indices = tree.query(point, neighbor_count)[1]
        design = np.column_stack([np.ones(neighbor_count), X[neighbor_indices] - point])
        pilot_coefficients, rss = np.linalg.lstsq(design, y[neighbor_indices])[:2]
        lasso = Lasso(rss[0] / neighbor_count ** (4 / 3), fit_intercept=False)
        return (
            lasso.fit(
                design[:, 1:] * abs(pilot_coefficients[1:]),
                y[neighbor_indices] - pilot_coefficients[0],
            ).coef_
            != 0
        )

    return lambda points: [compute_support(point) for point in points]


def generate_speed_rows(options):
    X, y, _ = generate_switching(make_uniform_sampler(3), 0, 20_000)
    X, y = X.to_numpy()[:, :4], y.to_numpy()
    points = np.random.default_rng(1).uniform(-3, 3, (1000, 4))
    selector = ls.LocalSelector(n_jobs=1).fit(X, y)
    select_with_reference = build_reference_selector(X, y)
    peer_seconds = (
        measure_seconds(lambda: select_with_reference(points)) if options.with_peers else None
    )
    size = "1,000 points, 20,000 x 4"
    peer_name = "a loop of k-d tree query, least squares and Lasso"
    yield build_speed_row(
        "select_at",
        size,
        measure_seconds(lambda: selector.select_at(points)),
        peer_name,
        peer_seconds,
    )
    fit_and_select_seconds = measure_seconds(lambda: selector.fit(X, y).select_at(points))
    yield build_speed_row(
        "fit with its regime map, then select_at",
        size,
        fit_and_select_seconds,
        peer_name,
        peer_seconds,
    )


def generate_rows(options):
    point_labels = [f"at ({', '.join(f'{value:g}' for value in point)}) %" for point in POINTS]
    for name, draw_input in ("uniform", make_uniform_sampler(3)), ("Gaussian", draw_gaussian_input):
        for lag_count, row_count in (4, 500), (4, 2000), (8, 2000):
            rates = compute_recovery_rates(
                draw_input, lag_count, row_count, 10 if options.is_quick else 100
            )
            case = {"input": name, "variables": lag_count, "rows": row_count}
            yield case | dict(zip(point_labels, rates, strict=True))
    yield from generate_speed_rows(options)
