"""Robust selection: run a search on many windows, and keep the frequently selected terms."""

from collections import Counter
from dataclasses import replace
from functools import partial
from numbers import Integral, Real

import numpy as np
import pandas as pd
from sklearn.base import clone

from lagsieve.errors import InputError
from lagsieve.parameter_checks import check_choice, check_count
from lagsieve.runtime.arrays import Indices
from lagsieve.runtime.parallel import map_tasks
from lagsieve.runtime.progress import log_progress
from lagsieve.terms.criteria import InformationCriterion
from lagsieve.terms.forward import Forward, run_forward_selection
from lagsieve.terms.projection import Projection
from lagsieve.terms.regression import Regression
from lagsieve.terms.search import Search

DEFAULT_THRESHOLDS = {"inclusion": 0.8, "step": 0.3}
MIN_WINDOW_ROWS = 10  # applies even if the model has few terms
EXTRA_PATH_STEPS = 10  # terms that a default window search may add beyond the extended BIC's count


class Subsampling(Search):
    """Keep the terms that a search selects frequently across windows of the record.

    Parameters
    ----------
    search : search, optional
        The search to run in each window. By default forward selection by GIC, limited to 10
        terms more than the extended BIC selects on the whole record.
    rule : {"inclusion", "step"}, default="inclusion"
        "inclusion" keeps a term selected in at least `threshold` of the windows; "step" keeps one
        selected at the same step in more than `threshold` of them.
    threshold : float, optional
        By default 0.8 for "inclusion" and 0.3 for "step".
    window : float, int or "experiments", default=0.3
        The window's length, as a fraction of the usable rows or a row count; or "experiments",
        to make each experiment one window.
    n_windows : int, default=20
        The number of windows; with a `stride`, the maximum number.
    stride : int, optional
        The offset in rows between window starts. By default the windows span the record evenly.
    complete : bool, default=True
        Under the inclusion rule, add terms that lower the extended BIC at one window's length.
        This recovers correlated terms whose selection frequencies are each below `threshold`.

    Attributes
    ----------
    support_ : list of int
        The candidate indices of the selected terms. A fitted `NARX` holds the fitted search
        as `search_`.
    frequencies_ : DataFrame
        By term: the fraction of windows that selected it (`inclusion`), and the maximum fraction
        at one `step`.
    step_frequencies_ : DataFrame
        The fraction of windows that selected each term (row) at each step (column, from 1).
    windows_ : list of (int, int)
        Each window's first row, and the row after its last.

    References
    ----------
    .. [1] P. Qin, talk on evaluating and selecting NARX models fitted by weighted least squares (in
       Japanese), Kyushu University.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> u, y = rng.uniform(-1, 1, 500), rng.normal(0, 0.05, 500)
    >>> for t in range(2, 500):
    ...     y[t] += 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(3, 3, ls.Polynomial(2), ls.Subsampling()).fit(u, y)
    >>> model.terms_["term"].tolist()
    ['y[t-1]', 'u[t-2]^2']
    >>> float(model.search_.frequencies_.loc["u[t-2]^2", "inclusion"])
    1.0
    """

    _paths: list[list[int]]  # each window's terms, in their order of selection

    def __init__(
        self,
        search: Search | None = None,
        rule: str = "inclusion",
        threshold: float | None = None,
        window: float | str = 0.3,
        n_windows: int = 20,
        stride: int | None = None,
        complete: bool = True,
    ) -> None:
        self.search = search
        self.rule = rule
        self.threshold = threshold
        self.window = window
        self.n_windows = n_windows
        self.stride = stride
        self.complete = complete

    @property
    def frequencies_(self) -> pd.DataFrame:
        """Each selected term's selection frequency: in total, and at its most frequent step."""
        step_frequencies = self.step_frequencies_
        return pd.DataFrame(
            {
                "inclusion": step_frequencies.sum(axis=1).round(12),
                "step": step_frequencies.max(axis=1),
            }
        )

    @property
    def step_frequencies_(self) -> pd.DataFrame:
        """The fraction of windows that selected each term (row) at each step (column, from 1)."""
        terms, selection_counts = self._count_selections()
        names = pd.Index(self.candidates_.format_terms(terms), name="term")
        steps = pd.RangeIndex(1, selection_counts.shape[1] + 1, name="step")
        return pd.DataFrame(selection_counts / len(self._paths), names, steps)

    def _select_terms(self, regression: Regression) -> list[int]:
        check_choice("rule", self.rule, DEFAULT_THRESHOLDS)
        threshold = DEFAULT_THRESHOLDS[self.rule] if self.threshold is None else self.threshold
        if not (isinstance(threshold, Real) and 0 < float(threshold) <= 1):
            raise InputError(f"threshold must be above 0 and at most 1, not {threshold!r}")
        if not (self.search is None or isinstance(self.search, Search)):
            raise InputError(f"search must be a search such as Forward(), not {self.search!r}")
        windows = self._build_windows(regression)
        self._check_window_lengths(windows, regression)
        search = _build_default_search(regression) if self.search is None else self.search

        log_progress(f"searching {len(windows)} windows")
        tasks = [regression.restrict_rows(window) for window in windows]
        results = map_tasks(partial(_search_window, search), tasks, regression.n_jobs)
        self._paths = [support for support, _ in results]
        self.noise_ = sorted((noise for _, noise in results), key=len)[len(results) // 2]
        self.windows_ = [
            (int(regression.rows[w][0]), int(regression.rows[w][-1]) + 1) for w in windows
        ]
        terms, selection_counts = self._count_selections()
        if self.rule == "step":
            selected_mask = selection_counts.max(axis=1, initial=0) / len(windows) > threshold
        else:
            selected_mask = selection_counts.sum(axis=1) / len(windows) >= threshold
        indices = np.flatnonzero(selected_mask).tolist()
        if self.complete and self.rule == "inclusion" and not selected_mask.all():
            median_term_count = int(np.median([len(path) for path in self._paths]))
            indices = _complete_selection(
                regression.restrict_terms(terms),
                indices,
                median_term_count,
                len(regression.candidates),
                len(tasks[0]),
            )
        return [terms[index] for index in indices]

    def _count_selections(self) -> tuple[list[int], Indices]:
        """Return the terms by descending frequency, and their selection counts at each step."""
        terms = [j for j, _ in Counter(j for path in self._paths for j in path).most_common()]
        row_by_term = {j: row for row, j in enumerate(terms)}
        selection_counts = np.zeros((len(terms), max(map(len, self._paths))), np.int64)
        for path in self._paths:
            for step, j in enumerate(path):
                selection_counts[row_by_term[j], step] += 1
        return terms, selection_counts

    def _build_windows(self, regression: Regression) -> list[slice]:
        """Return the row slices specified by `window`, `n_windows` and `stride`."""
        row_count, window = len(regression), self.window
        if window == "experiments":
            offsets = np.unique(
                np.searchsorted(regression.rows, regression.record.experiment_offsets)
            ).tolist()
            if len(offsets) < 3:
                raise InputError("window='experiments' needs at least two experiments")
            return list(map(slice, offsets, offsets[1:], strict=False))
        check_count("n_windows", self.n_windows, minimum=2)
        check_count("stride", self.stride, optional=True)
        max_window = row_count if isinstance(window, Integral) else 1
        if not (isinstance(window, Real) and 0 < float(window) < (max_window)):
            raise InputError(
                "window must be a fraction below 1, a row count below "
                f"the {row_count} usable rows, or 'experiments', not {window!r}"
            )
        window_length = (
            int(window) if isinstance(window, Integral) else int(float(window) * row_count)
        )
        stride = self.stride or max((row_count - window_length) // (self.n_windows - 1), 1)
        starts = range(0, row_count - window_length + 1, stride)[: self.n_windows]
        if len(starts) < 2:
            raise InputError(
                f"stride={stride} gives only one window of {window_length} rows "
                f"in {row_count} usable rows; at least 2 windows are required"
            )
        return [slice(start, start + window_length) for start in starts]

    def _check_window_lengths(self, windows: list[slice], regression: Regression) -> None:
        """Raise `InputError` if a window has under `MIN_WINDOW_ROWS` rows, or under 2 per term."""
        shortest_length = min(window.stop - window.start for window in windows)
        linear_term_count = len(regression.candidates.linear_indices)
        term_count = getattr(self.search, "n_terms", None) or linear_term_count
        if shortest_length < (required_length := max(2 * term_count, MIN_WINDOW_ROWS)):
            raise InputError(
                f"a window of {shortest_length} rows is too short for a model of "
                f"{term_count} terms, which needs {required_length}: "
                f"the record has {len(regression)} usable rows"
            )


def _build_default_search(regression: Regression) -> Forward:
    """Return a GIC search limited to the extended BIC's term count plus `EXTRA_PATH_STEPS`.

    The GIC accepts about one in six irrelevant terms. Without the limit, a search over many
    candidates is slow, and some irrelevant terms reach the threshold by chance.
    """
    return Forward(
        "gic", max_terms=len(Forward("ebic").fit(regression).support_) + EXTRA_PATH_STEPS
    )


def _complete_selection(
    regression: Regression,
    initial_terms: list[int],
    max_term_count: int,
    candidate_count: int,
    window_length: int,
) -> list[int]:
    """Extend `initial_terms` by forward selection on all rows.

    The criterion is the extended BIC with `window_length` as the sample size.
    """
    projection = Projection(regression)
    projection.set_terms(initial_terms)
    criterion = InformationCriterion("ebic", window_length, candidate_count, projection.min_rss)
    return run_forward_selection(
        projection,
        max_term_count,
        lambda: criterion(projection.rss, len(projection.selected_terms)),
    )[0]


def _search_window(search: Search, window: Regression) -> tuple[list[int], tuple[float, ...]]:
    """Fit `search` to `window`, which contains its own samples and can be sent to a worker."""
    search = clone(search).fit(replace(window, n_jobs=1, _cache={}))
    return search.support_, search.noise_
