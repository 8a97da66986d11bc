"""Stopping rules for the subset size. Each returns the subset and the reason for stopping."""

from collections.abc import Callable

from lagsieve.diagnostics.whiteness import Whiteness
from lagsieve.variables.kernel.retesting import Retester
from lagsieve.variables.kernel.scoring import MIN_LOSS, TUNING_ROWS, Subset
from lagsieve.variables.kernel.stepwise import StepwiseSearch

#: The elbow is where two more steps explain less than this fraction of the target variance.
ELBOW_THRESHOLD = 0.02


def select_by_significance(retester: Retester, max_size: int) -> tuple[Subset, str]:
    """Select the variables that pass a significance test.

    On a long table, a pilot search on a sample finds the strong effects first, to save time.
    """
    search = retester.search
    subset = search.build_initial_subset()
    if search.scorer.has_tuning_sample and search.scorer.fixed_bandwidths is None:
        pilot_search = search.subsample_rows(TUNING_ROWS)
        subset = search.scorer.tune_bandwidths(
            pilot_search.prune_subset(pilot_search.run_forward_selection(subset, max_size))
        )
    subset = retester.complete_subset(search.select_subset(subset, max_size), max_size)
    reason = (
        _find_stop_reason(search, subset, max_size)
        or "no other variable has an effect that is both significant and over min_gain"
    )
    return subset, reason


def select_by_count(retester: Retester, variable_count: int, max_size: int) -> tuple[Subset, str]:
    """Select exactly `variable_count` variables."""
    search = retester.search
    initial_subsets = [search.build_initial_subset()]
    if search.scorer.fixed_bandwidths is None:  # overshooting and pruning removes early proxies
        initial_subsets.append(select_by_significance(retester, max(variable_count, max_size))[0])
    subset = min(
        (
            search.resize_subset(initial_subset, variable_count)
            for initial_subset in initial_subsets
        ),
        key=search.scorer.compute_loss,
    )
    return subset, f"n_variables is {variable_count}"


def select_by_elbow(search: StepwiseSearch, max_size: int) -> tuple[Subset, str]:
    """Add variables until two more steps reduce the loss by less than ELBOW_THRESHOLD."""
    path, compute_loss = [search.build_initial_subset()], search.scorer.compute_loss
    while True:
        while len(path) < 3 and search.can_extend(path[-1], max_size):
            path.append(search.swap_variables(search.take_forward_step(path[-1], max_size).subset))
        if compute_loss(path[0]) - min(map(compute_loss, path)) < ELBOW_THRESHOLD:
            reason = f"the next two steps remove under {ELBOW_THRESHOLD:.0%} of the variance"
            return path[0], _find_stop_reason(search, path[0], max_size) or reason
        del path[0]


def select_by_whiteness(
    search: StepwiseSearch, max_size: int, run_whiteness_test: Callable[[Subset], Whiteness]
) -> tuple[Subset, str]:
    """Add variables until the residuals pass the whiteness test."""
    subset = search.build_initial_subset()
    while not (subset and (result := run_whiteness_test(subset)).white):
        if reason := _find_stop_reason(search, subset, max_size):
            return subset, reason
        extended_subset, is_significant = search.take_forward_step(subset, max_size)
        if (
            not is_significant
            and search.inclusion_test.compute_gain(subset, extended_subset) <= search.min_gain
        ):
            return subset, "no other variable lowers the error"
        subset = search.swap_variables(extended_subset)
    if result.tested:
        return subset, "the residuals are white"
    reason = _find_stop_reason(search, subset, max_size)
    return subset, reason or "the whiteness test needs time-ordered rows"


def _find_stop_reason(search: StepwiseSearch, subset: Subset, max_size: int) -> str | None:
    """Return why `subset` cannot be extended, or None if it can."""
    if search.scorer.compute_tuning_loss(subset) <= MIN_LOSS:
        return "the fit is exact"
    if not search.list_unselected(subset):
        return "no variable is left to add"
    return f"the limit of {max_size} variables was reached" if len(subset) >= max_size else None
