"""Base class of the variable selectors: validation, standardization and the scikit-learn API."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from lagsieve.data.categories import convert_to_pandas, is_categorical
from lagsieve.data.signals import MAX_MAGNITUDE
from lagsieve.diagnostics.sentinels import find_sentinel_samples
from lagsieve.errors import InputError
from lagsieve.parameter_checks import check_n_jobs
from lagsieve.runtime.arrays import Floats, Indices, Mask
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.variables.encoding import Encoding, fit_encodings
from lagsieve.variables.feedback import find_feedback_signals
from lagsieve.variables.rows import compute_row_times

#: A column is constant, up to rounding, if its std is at most this fraction of its absolute mean.
CONSTANT_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class Scaling:
    """Mean and standard deviation along the last axis. A constant has scale 1."""

    mean: Floats
    scale: Floats
    nonconstant_mask: Mask

    @classmethod
    def standardize(cls, values: Floats) -> Self:
        """Standardize `values` in place and return the scaling. A constant becomes exact zeros."""
        mean = values.mean(axis=-1, keepdims=True)
        values -= mean
        # The second pass removes the rounding error of a large offset.
        mean_correction = values.mean(axis=-1, keepdims=True)
        values -= mean_correction
        std = np.sqrt(np.vecdot(values, values) / values.shape[-1])[..., None]
        nonconstant_mask = std > CONSTANT_TOLERANCE * np.abs(mean)
        scale = np.where(nonconstant_mask, std, 1.0)
        values *= nonconstant_mask / scale
        return cls((mean + mean_correction)[..., 0], scale[..., 0], nonconstant_mask[..., 0])

    def transform(self, rows: Floats) -> Floats:
        return (rows - self.mean) * (self.nonconstant_mask / self.scale)

    def inverse_transform(self, standardized_values: Floats) -> Floats:
        return standardized_values * self.scale + self.mean


@dataclass(frozen=True, eq=False)
class TrainingTable:
    """Standardized training data of a selector, with the rows in time order."""

    columns: Floats  # variables x rows, C order; a constant variable is all zeros
    target: Floats  # all zeros if y is constant
    times: Indices  # consecutive samples differ by 1, and experiments by far more
    excluded_variables: tuple[int, ...] = ()  # never candidates

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def candidates(self) -> Indices:
        """Indices of the variables that are not constant, excluded or duplicate.

        Of columns that are equal up to an affine transformation, the first is the candidate.
        """
        random_direction = np.random.default_rng(0).standard_normal(len(self))
        projections = np.abs(self.columns @ random_direction) / np.sqrt(len(self))
        order = np.argsort(projections, kind="stable")
        candidate_mask = np.count_nonzero(self.columns, axis=1) > 0
        candidate_mask[list(self.excluded_variables)] = False
        order = order[candidate_mask[order]]
        collision_groups = np.split(order, np.flatnonzero(np.diff(projections[order]) > 1e-8) + 1)
        for first_index, *later_indices in (
            np.sort(group) for group in collision_groups if len(group) > 1
        ):
            for index in later_indices:
                correlation = self.columns[first_index] @ self.columns[index] / len(self)
                candidate_mask[index] &= abs(correlation) < 1 - 1e-13
        return np.flatnonzero(candidate_mask)

    @property
    def segment_labels(self) -> Indices:
        """For each row, the index of its segment of consecutive samples."""
        return np.cumsum(np.diff(self.times, prepend=self.times[0]) != 1)


class Selector(SelectorMixin, RegressorMixin, BaseEstimator):
    """A scikit-learn feature selector that also predicts from the selected variables.

    A subclass implements `_select_variables` and `_predict_standardized`, both in standardized
    units, and `_get_result_table`.

    Attributes
    ----------
    support_ : ndarray of bool
        Mask of the selected variables.
    variables_ : list of str
        Names of all variables; `x0`, `x1`, ... if `X` has no column names.
    encodings_ : dict of int to Encoding
        Numeric encoding of each categorical variable, by column index.
    n_samples_ : int
        Number of rows used.
    wild_rows_ : ndarray of int
        Indices of the rows excluded because they contain a sentinel value such as -9999.
    feedback_ : list of str
        Signals of a lag table with detected feedback from the output, such as a controller output.
        Their lag 0 is not a candidate.
    x_scaling_, y_scaling_ : Scaling
        Transformation between original and standardized units.
    """

    @abstractmethod
    def _select_variables(self, table: TrainingTable) -> Sequence[int] | Indices | Mask:
        """Fit `table` and return the selected variables, as indices or as a mask."""

    @abstractmethod
    def _predict_standardized(self, points: Floats) -> Floats:
        """Predict the standardized target at standardized `points` (rows x all variables)."""

    @abstractmethod
    def _get_result_table(self) -> pd.DataFrame:
        """Return the table that a notebook displays for the fitted selector."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the columns of `X` that explain `y`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_variables)
            Rows are consecutive samples, unless `X` has the (experiment, t) index of `lag_table`. A
            categorical or text column is selected or dropped as one variable.
        y : array-like of shape (n_rows,)
            The output.
        groups : array-like of shape (n_rows,), optional
            Experiment label of each row, for a table without that index. For a static table, pass a
            distinct label for each row: the row order then has no effect.

        Returns
        -------
        self
        """
        check_n_jobs(getattr(self, "n_jobs", None))
        categorical_columns = _find_categorical_columns(X)
        placeholders = dict.fromkeys(categorical_columns, 0.0)
        columns = np.array(
            self._validate_input(_replace_columns(X, placeholders), reset=True).T, order="C"
        )
        target = _validate_target(y, columns.shape[1], type(self).__name__)
        times = compute_row_times(X, groups, columns, target)
        self._row_indices = row_indices = self._find_usable_rows(columns, target, times)
        self.n_samples_ = len(row_indices)
        if not np.array_equal(row_indices, np.arange(len(target))):
            columns = columns.take(row_indices, axis=1)
            target = target[row_indices]
            times = times[row_indices]
        with limit_blas_threads():
            self.feedback_ = find_feedback_signals(self.variables_, columns, target, times)
            excluded_variables = self._find_feedback_variables()
            self.encodings_: dict[int, Encoding] = {}
            categorical_columns = {
                index: column.iloc[row_indices] for index, column in categorical_columns.items()
            }
            if categorical_columns:
                self.encodings_ = fit_encodings(columns, target, categorical_columns)
            for index, encoding in self.encodings_.items():
                columns[index] = encoding.encode(categorical_columns[index])
            self.x_scaling_ = Scaling.standardize(columns)
            self.y_scaling_ = Scaling.standardize(target)
            selection = np.asarray(
                self._select_variables(TrainingTable(columns, target, times, excluded_variables))
            )
        self.support_ = np.zeros(len(columns), bool)
        self.support_[selection if selection.dtype == bool else selection.astype(int)] = True
        return self

    def predict(self, X: Any) -> Floats:
        """Predict y at each row of `X`, which must have all the columns passed to `fit`."""
        points = self._standardize_input(X)
        with limit_blas_threads():
            return self.y_scaling_.inverse_transform(self._predict_standardized(points))

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`; as a DataFrame if it is one with categorical data."""
        X = self._reorder_columns(X)
        if not self.encodings_:
            return super().transform(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, self.support_]
        return (X if hasattr(X, "columns") else np.asarray(X))[:, np.flatnonzero(self.support_)]

    @property
    def variables_(self) -> list[str]:
        default_names = (f"x{i}" for i in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", default_names))

    def _repr_html_(self) -> str:
        if not hasattr(self, "support_"):
            return f"<pre>{escape(repr(self))}</pre>"
        names = ", ".join(self.get_feature_names_out()) or "none"
        heading = f"{self!r} kept {self.support_.sum()} of {self.n_features_in_} variables: {names}"
        table = self._get_result_table().to_html(float_format="{:.3g}".format, max_rows=60)
        # The classes stop MathJax from reading a name with dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(heading)}</p>{table}</div>'

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self, "support_")
        return self.support_

    def _find_usable_rows(self, columns: Floats, target: Floats, times: Indices) -> Indices:
        """Return the row indices in time order, excluding with one warning the sentinel rows."""
        order = np.argsort(times, kind="stable")
        sentinel_mask = np.zeros(len(times), bool)
        first_example = ""
        time_order = slice(None) if (np.diff(times) >= 0).all() else order
        for name, values in zip(
            [*map(repr, self.variables_), "y"], [*columns, target], strict=True
        ):
            if (column_mask := find_sentinel_samples(values[time_order])).any():
                first_example = (
                    first_example or f"{values[order[column_mask.argmax()]]:g} in {name}"
                )
                sentinel_mask |= column_mask
        self.wild_rows_ = np.sort(order[sentinel_mask])
        if sentinel_mask.any():
            message = (
                f"{sentinel_mask.sum():,} of {len(sentinel_mask):,} rows contain a sentinel value, "
                f"such as {first_example}"
            )
            if len(sentinel_mask) - sentinel_mask.sum() < 2:
                raise InputError(f"{message}: drop the columns that are mostly missing")
            warnings.warn(f"{message}, and were excluded", stacklevel=3)
        return order[~sentinel_mask]

    def _find_feedback_variables(self) -> tuple[int, ...]:
        """Return the indices of the lag-0 variables of the `feedback_` signals, with a warning.

        A controller's current output depends on y, so it would predict y without causing it.
        """
        names = [f"{signal}[t]" for signal in self.feedback_ if f"{signal}[t]" in self.variables_]
        for name in names:
            warnings.warn(f"a controller sets {name} from y, so it is excluded", stacklevel=3)
        return tuple(map(self.variables_.index, names))

    def _restore_row_order(self, values: Floats) -> Floats:
        """Map `values`, one per training table row, to the rows of `X`. Excluded rows get NaN."""
        reordered_values = np.full(len(self._row_indices) + len(self.wild_rows_), np.nan)
        reordered_values[self._row_indices] = values
        return reordered_values

    def _standardize_input(self, X: Any) -> Floats:
        """Validate, encode and standardize the new rows `X`."""
        X = self._reorder_columns(X)
        if self.encodings_:
            validate_data(self, X, reset=False, skip_check_array=True)
            X = pd.DataFrame(convert_to_pandas(X))
            encoded_columns = {
                i: encoding.encode(X.iloc[:, i]) for i, encoding in self.encodings_.items()
            }
            X = _replace_columns(X, encoded_columns)
        return self.x_scaling_.transform(self._validate_input(X, reset=False))

    def _reorder_columns(self, X: Any) -> Any:
        """Return `X` with named columns in the order of the training data."""
        check_is_fitted(self, "support_")
        has_names = hasattr(self, "feature_names_in_")
        has_same_names = has_names and set(_get_column_labels(X)) == set(self.variables_)
        return X[self.variables_] if has_same_names else X

    def _resolve_indices(self, variables: Any, argument_name: str) -> list[int]:
        """Return the unique column indices of `variables`: one name or index, or several."""
        names = self.variables_
        indices = []
        variable_list: Any = (
            [variables] if np.isscalar(variables) or variables is None else variables
        )
        for variable in variable_list:
            is_index = isinstance(variable, int | np.integer) and not isinstance(variable, bool)
            if variable not in (range(len(names)) if is_index else names):
                raise InputError(
                    f"{argument_name} contains {variable!r}, but the variables are "
                    f"{', '.join(map(repr, names[:30]))}{', ...' if len(names) > 30 else ''} "
                    f"(indices 0 to {len(names) - 1})"
                )
            indices.append(int(variable) if is_index else names.index(str(variable)))
        return list(dict.fromkeys(indices))

    def _validate_input(self, X: Any, reset: bool) -> Floats:
        """Return `X` as a float array. Raise InputError for non-numeric or non-finite values."""
        for label, dtype in zip(_get_column_labels(X), getattr(X, "dtypes", ()), strict=False):
            if getattr(dtype, "kind", "O") not in "biuf":
                _check_numeric(X[label], f"{label!r} in X")
        rows = validate_data(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_min_samples=2 if reset else 1,
        )
        if not -MAX_MAGNITUDE <= rows.min() <= rows.max() <= MAX_MAGNITUDE:
            for name, column in zip(self.variables_, rows.T, strict=True):
                _check_finite(column, f"{name!r} in X")
        return rows


def _get_column_labels(X: Any) -> list[Any]:
    return list(getattr(X, "columns", ()))


def _find_categorical_columns(X: Any) -> dict[int, pd.Series]:
    """Return the categorical columns of `X`, by index."""
    if not isinstance(table := convert_to_pandas(X), pd.DataFrame):
        return {}
    indices = (index for index, dtype in enumerate(table.dtypes) if dtype.kind not in "iuf")
    return {
        index: table.iloc[:, index] for index in indices if is_categorical(table.iloc[:, index])
    }


def _replace_columns(X: Any, replacements: dict[int, Any]) -> Any:
    """Return `X` with other values in the columns at the indices of `replacements`."""
    if not replacements:
        return X
    table = convert_to_pandas(X).copy(deep=False)
    for index, values in replacements.items():
        table.isetitem(index, np.broadcast_to(values, len(table)))
    return table


def _check_numeric(column: Any, argument_name: str) -> None:
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        raise InputError(f"{argument_name} must hold real numbers, not {values.dtype}")
    if values.dtype.kind in "OSU" and values.ndim == 1:
        numbers = pd.to_numeric(values.astype(object), errors="coerce")
        non_numeric_mask = pd.isna(numbers) & ~pd.isna(values)
        if non_numeric_mask.any():
            row = non_numeric_mask.argmax()
            raise InputError(f"{argument_name} holds {values[row]!r} at row {row}: not a number")


def _check_finite(column: Floats, argument_name: str) -> None:
    if (invalid_rows := np.flatnonzero(~(np.abs(column) <= MAX_MAGNITUDE))).size:
        value = column[invalid_rows[0]]
        if np.isnan(value):
            raise InputError(
                f"{argument_name} is NaN at row {invalid_rows[0]}: drop the rows with missing "
                "values"
            )
        raise InputError(
            f"{argument_name} is {value:g} at row {invalid_rows[0]}; values must be within "
            f"{MAX_MAGNITUDE:g} of zero"
        )


def _validate_target(y: Any, row_count: int, estimator_name: str) -> Floats:
    if y is None:
        raise InputError(f"{estimator_name} requires y to be passed, but the target y is None")
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        raise InputError(f"y has {y.shape[1]} columns: select for one output at a time")
    _check_numeric(y.ravel(), "y")
    target = np.array(column_or_1d(y, dtype=np.float64, warn=True))
    if len(target) != row_count:
        raise InputError(f"X has {row_count} rows but y has {len(target)}")
    _check_finite(target, "y")
    return target
