"""The published stepwise search and the best-subset searches, compared with brute force."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import lagsieve as ls
from benchmarks import variable_problems as problems
from lagsieve.variables.kernel.scoring import Scorer
from lagsieve.variables.kernel.subsets import BranchAndBound

PUBLISHED_PARAMETERS = problems.PUBLISHED_SETTINGS


def compute_reference_rss(X, y, variables, bandwidth=0.2):
    z = np.asarray(X)[:, list(variables)] / bandwidth
    weights = np.maximum(1 - cdist(z, z, "sqeuclidean"), 0)
    return np.mean((y - weights @ np.asarray(y) / weights.sum(axis=1)) ** 2)


def make_three_way_interaction(seed, row_count=200):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 7))
    return X, 6 * X[:, 2] * X[:, 4] * X[:, 6] + 0.4 * X[:, :2].sum(axis=1)


@pytest.mark.parametrize(("seed", "row_count"), [(0, 200), (1, 500), (2, 1500), (3, 3000)])
def test_forward_and_backward_steps_match_paper(seed, row_count):
    """Equations (3.2) to (3.12). The steps are near ties, so subsampling would change them."""
    X, y = make_three_way_interaction(seed, row_count)
    y += np.random.default_rng(seed).normal(0, 3, row_count)
    selected_variables = []
    for _ in range(3):
        unselected_variables = set(range(7)) - set(selected_variables)
        selected_variables.append(
            min(
                unselected_variables,
                key=lambda v: compute_reference_rss(X, y, [*selected_variables, v], 0.6),
            )
        )
    for index in range(3):
        retained_variables = selected_variables[:index] + selected_variables[index + 1 :]
        unselected_variables = set(range(7)) - set(retained_variables)
        selected_variables[index] = min(
            unselected_variables,
            key=lambda v: compute_reference_rss(X, y, [*retained_variables, v], 0.6),
        )
    selector = ls.KernelSelector(3, **PUBLISHED_PARAMETERS | {"bandwidth": 0.6}).fit(X, y)
    assert list(selector.ranking_.index[:3]) == [f"x{v}" for v in selected_variables]
    expected = [compute_reference_rss(X, y, selected_variables[:size], 0.6) for size in range(4)]
    assert list(selector.rss_[:4]) == pytest.approx(expected)


@pytest.mark.parametrize("problem", [problems.generate_example_5_1, problems.generate_example_5_2])
def test_paper_examples_are_recovered_by_fixed_size_and_elbow(problem):
    X, y, expected = problem(0)
    for size in (len(expected), None):
        assert (
            set(ls.KernelSelector(size, **PUBLISHED_PARAMETERS).fit(X, y).get_feature_names_out())
            == expected
        )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "parameters", [{"bandwidth": 0.6}, {"smoother": "constant"}, {"include": 0}]
)
def test_exact_search_matches_exhaustive_search(seed, parameters):
    selector = ls.KernelSelector(3, search="exact", pairs=False, **parameters)
    selector.fit(*make_three_way_interaction(seed))
    subsets = [s for s in combinations(range(7), 3) if 0 in s or "include" not in parameters]
    expected = min(subsets, key=lambda variables: selector.loss(variables, selector.bandwidth_))
    assert tuple(selector.get_support(indices=True)) == expected
    assert selector.certified_


def test_only_completed_exact_search_is_certified():
    X, y = make_three_way_interaction(0)
    for parameters in ({"search": "exact", "max_subsets": 34}, {"search": "branch_and_bound"}, {}):
        assert not ls.KernelSelector(3, **parameters).fit(X, y).certified_


def test_branch_and_bound_escapes_stepwise_local_optimum():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 6))
    y = 4 * X[:, 4] * X[:, 5] + X[:, 0] + X[:, 1]
    parameters = PUBLISHED_PARAMETERS | {"bandwidth": 0.5}
    stepwise_selector = ls.KernelSelector(2, **parameters).fit(X, y)
    global_selector = ls.KernelSelector(2, search="branch_and_bound", **parameters).fit(X, y)
    assert list(stepwise_selector.get_support(indices=True)) == [0, 1]
    assert list(global_selector.get_support(indices=True)) == [4, 5]


def test_branch_and_bound_visits_every_subset_without_pruning(monkeypatch):
    selector = ls.KernelSelector(3, **PUBLISHED_PARAMETERS).fit(*make_three_way_interaction(0))
    search, selected_subset = selector._report.search, selector._report.selected_subset
    branch_and_bound = BranchAndBound(search, selected_subset, 10_000)
    visited_subsets = {frozenset(selected_subset)}

    def record_subset(self, subset, rows):
        visited_subsets.add(frozenset(subset))
        return np.full(1, 9.0 if len(subset) == 3 else 0.0)

    monkeypatch.setattr(Scorer, "compute_residuals_at", record_subset)
    branch_and_bound.run()
    assert set(map(frozenset, combinations(range(7), 3))) <= visited_subsets
