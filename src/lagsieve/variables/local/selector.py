"""The LocalSelector estimator."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lagsieve.errors import InputError
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.variables.base import Selector, TrainingTable
from lagsieve.variables.local import regimes
from lagsieve.variables.local.region_model import RegionModel
from lagsieve.variables.parameter_checks import (
    check_variable_count,
    parse_clipped_bandwidths,
    parse_penalty,
)
from lagsieve.variables.sampling import sample_rows

MAX_VARIABLES = 1000
#: In more dimensions, a ball contains either no rows or all of them.
MAX_VARIABLES_AT_FIXED_BANDWIDTH = 50
#: Maximum number of rows from which the regimes are estimated.
MAX_REGIME_ROWS = 2000


@dataclass(frozen=True, eq=False)
class LocalSelection:
    """Result of local variable selection at several points, in original units.

    Attributes
    ----------
    variables : list of str
        Names of all variables.
    support : ndarray of bool, shape (n_points, n_variables)
        Mask of the active variables. None is active at an unsupported point.
    gradient : ndarray of shape (n_points, n_variables)
        Zero for an inactive variable. NaN for an active categorical one, or an unsupported point.
    value : ndarray of shape (n_points,)
        Estimate of y. NaN at an unsupported point.
    supported : ndarray of bool, shape (n_points,)
        Whether there is enough training data near the point.
    """

    variables: list[str]
    support: Mask
    gradient: Floats
    value: Floats
    supported: Mask

    @property
    def active(self) -> list[list[str]]:
        """The names of the active variables at each point."""
        return [[self.variables[j] for j in np.flatnonzero(row)] for row in self.support]

    def to_frame(self) -> pd.DataFrame:
        """Return the gradient as a DataFrame, with one column per variable."""
        return pd.DataFrame(self.gradient, columns=self.variables).rename_axis("point")


class LocalSelector(Selector):
    """Select the variables that are active near an operating point, and identify the regimes.

    At a point, weighted local linear regression gives slopes s, and the adaptive lasso minimizes
    |Z - Phi b|^2 + penalty M^(2/3) sum |b_j / s_j| over the M neighboring rows. The variables with
    b_j != 0 are active there [1]_.

    Parameters
    ----------
    bandwidth : "auto", float or array-like, default="auto"
        "auto" partitions the data into regions and uses nearest neighbors within a region. A
        number, or one per variable, is the radius of the published method's ball, in standard
        deviations.
    penalty : float or "auto", default="auto"
        The paper's constant c, in units of y squared; "auto" scales with the local noise variance.
    min_share : float, default=0.03
        Minimum fraction of the rows for a regime to be listed, or a variable to be selected.
    n_jobs : int or None, default=-1
        Number of threads for evaluating many points. The result does not depend on it.

    Attributes
    ----------
    support_ : ndarray of bool
        Mask of the selected variables.
    shares_ : DataFrame
        By variable: the fraction of rows where it is `active`, the fraction that it `switches` to
        another region, and whether it is `selected` because either reaches `min_share`.
    regimes_ : DataFrame
        By regime, the most frequent first: its `variables`, its `share` (fraction) of the rows, and
        `where`, its bounding box as text (empty if unbounded).
    regime_ranges_ : DataFrame
        By (regime, variable): `low`, `median` and `high`, the 5th, 50th and 95th percentiles.
    row_regimes_ : Series
        Regime by row index, for at most 2,000 rows; -1 means no regime.
    unsupported_share_ : float
        Fraction of the rows with too few neighbors.

    References
    ----------
    .. [1] E. W. Bai, K. Li, W. X. Zhao, B. Q. Mu and W. X. Zheng, "Variable selection in nonlinear
       nonparametric system identification" (in Chinese), Sci Sin Math 46, 1383-1400, 2016,
       section 2.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (2000, 3))
    >>> y = np.where(X[:, 0] > 0, X[:, 1], X[:, 2]) + rng.normal(0, 0.05, 2000)
    >>> selector = ls.LocalSelector().fit(X, y)
    >>> selector.select_at([[0.5, 0, 0], [-0.5, 0, 0]]).active
    [['x1'], ['x2']]
    """

    def __init__(
        self,
        bandwidth: Any = "auto",
        penalty: float | str = "auto",
        min_share: float = 0.03,
        n_jobs: int | None = -1,
    ):
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.min_share = min_share
        self.n_jobs = n_jobs

    def select_at(self, points: Any) -> LocalSelection:
        """Find the active variables at each point.

        Parameters
        ----------
        points : array-like, DataFrame or dict
            A table like `X`, the values of one point, or a dict by variable name. A variable
            omitted from the dict is set to its mean.

        Returns
        -------
        LocalSelection
            The `active` variables, `gradient` and `value` at each point that is `supported`.
        """
        standardized_points = self._standardize_input(self._convert_points(points))
        with limit_blas_threads():
            estimates = self._region_model.estimate_points(standardized_points, self.n_jobs)
        estimates.supported[:] &= self._region_model.coverage.contains_points(standardized_points)
        gradient = estimates.slopes * (self.y_scaling_.scale / self.x_scaling_.scale)
        value = self.y_scaling_.inverse_transform(estimates.value)
        gradient[~estimates.supported] = value[~estimates.supported] = np.nan
        support = (estimates.slopes != 0) & estimates.supported[:, None]
        categorical_indices = list(self.encodings_)
        gradient[:, categorical_indices] = np.where(
            gradient[:, categorical_indices] == 0, 0.0, np.nan
        )
        return LocalSelection(self.variables_, support, gradient, value, estimates.supported)

    def regime_at(self, points: Any) -> Indices:
        """Return the index in `regimes_` of each of `points` (as in `select_at`), or -1."""
        selection = self.select_at(points)
        return regimes.assign_regimes(self._active_sets, selection.support, selection.supported)

    def _get_result_table(self) -> pd.DataFrame:
        return self.regimes_

    def _select_variables(self, table: TrainingTable) -> Mask:
        bandwidths, penalty = self._validate_parameters(), parse_penalty(self.penalty)
        penalty_constant = None if penalty is None else penalty / float(self.y_scaling_.scale) ** 2
        self._region_model = RegionModel(table, bandwidths, penalty_constant)
        rows = sample_rows(len(table), MAX_REGIME_ROWS)
        points = table.columns[:, rows].T
        estimates = self._region_model.estimate_points(points, self.n_jobs)
        active_mask = (estimates.slopes != 0) & estimates.supported[:, None]
        self.unsupported_share_ = float(np.mean(~estimates.supported))
        self._active_sets = regimes.find_frequent_sets(
            active_mask, estimates.supported, self.min_share
        )
        labels = regimes.assign_regimes(self._active_sets, active_mask, estimates.supported)
        row_index = pd.Index(self._row_indices[rows], name="row")
        self.row_regimes_ = pd.Series(labels, row_index, name="regime").sort_index()
        self._store_regimes(points, labels)
        fractions = {
            "active": active_mask.mean(axis=0),
            "switches": self._region_model.compute_switch_fractions(len(points.T)),
        }
        selected_mask = np.maximum(*fractions.values()) >= self.min_share
        index = pd.Index(self.variables_, name="variable")
        self.shares_ = pd.DataFrame({"selected": selected_mask} | fractions, index)
        return selected_mask

    def _store_regimes(self, points: Floats, labels: Indices) -> None:
        """Set `regimes_` and `regime_ranges_` from the regime `labels` of `points`."""
        names, regions, rows = self.variables_, self._region_model.assign_regions(points), []
        for regime_index, variables in enumerate(self._active_sets):
            regime_mask = labels == regime_index
            bounds_text = regimes.format_regime_bounds(
                regions[regime_mask],
                self._region_model.splits,
                names,
                self.x_scaling_,
                self.encodings_,
            )
            rows.append(
                (
                    tuple(names[j] for j in np.flatnonzero(variables)),
                    regime_mask.mean(),
                    bounds_text,
                )
            )
        frame = pd.DataFrame(rows, columns=["variables", "share", "where"])
        self.regimes_ = frame.rename_axis("regime")
        original_points = self.x_scaling_.inverse_transform(points)
        original_points[:, list(self.encodings_)] = np.nan  # labels have no percentiles
        self.regime_ranges_ = regimes.compute_regime_ranges(original_points, labels, names)

    def _predict_standardized(self, points: Floats) -> Floats:
        return self._region_model.estimate_points(points, self.n_jobs).value

    def _convert_points(self, points: Any) -> Any:
        """Convert any form of `points` that `select_at` accepts to a table like `X`."""
        check_is_fitted(self, "support_")
        if isinstance(points, pd.Series) and not isinstance(points.index, pd.RangeIndex):
            points = points.to_dict()
        if isinstance(points, Mapping):
            values = list(self.x_scaling_.mean)
            for j in self.encodings_:
                values[j] = object()  # an unknown label, which is encoded as the mean
            for j, value in zip(
                self._resolve_indices(points, "points"), points.values(), strict=True
            ):
                values[j] = value
            dtype = object if self.encodings_ else None
            points = np.column_stack(np.broadcast_arrays(*(np.asarray(v, dtype) for v in values)))
        if hasattr(points, "columns"):
            return points
        rows = np.asarray(points, object if self.encodings_ else None)
        if rows.ndim < 2:
            rows = rows.reshape((-1, 1) if self.n_features_in_ == 1 else (1, -1))
        if rows.shape[1:] != (self.n_features_in_,):
            raise InputError(
                f"points has shape {np.shape(points)}, but each point needs one value for each "
                f"of the {self.n_features_in_} variables"
            )
        has_names = hasattr(self, "feature_names_in_")
        return pd.DataFrame(rows, columns=self.variables_) if has_names else rows

    def _validate_parameters(self) -> Floats | None:
        """Validate the parameters. Return one bandwidth per variable, or None for "auto"."""
        variable_count = self.n_features_in_
        if not (isinstance(self.min_share, Real) and 0 < self.min_share <= 1):
            raise InputError(f"min_share must be above 0 and at most 1, not {self.min_share!r}")
        bandwidths = parse_clipped_bandwidths(self.bandwidth, variable_count)
        check_variable_count(variable_count, MAX_VARIABLES, "LocalSelector")
        if bandwidths is not None:
            check_variable_count(
                variable_count, MAX_VARIABLES_AT_FIXED_BANDWIDTH, "a bandwidth other than 'auto'"
            )
        return bandwidths
