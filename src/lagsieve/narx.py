"""The NARX estimator: its parameters, `fit`, the search results, and `load`."""

import copy
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from lagsieve.base import BaseDynamicModel, unwrap_single_output
from lagsieve.data.lags import Lags
from lagsieve.data.signals import build_record
from lagsieve.diagnostics.weights import remove_biased_covariance
from lagsieve.errors import InputError
from lagsieve.identify.baseline import fit_linear_baseline
from lagsieve.identify.pipeline import identify_model
from lagsieve.identify.postprocessing.result_builder import replace_selected_group
from lagsieve.identify.result import FitResult
from lagsieve.identify.settings import Settings
from lagsieve.model.equations import Model
from lagsieve.model.serialization import load_model
from lagsieve.workflow.advice import add_model_advice
lazy from lagsieve.grey_box import GreyBox


class NARX(BaseDynamicModel):
    """Identify a sparse, interpretable dynamic model from an input/output record.

    Every parameter that is "auto" is selected from the data. If `y_lags`, `u_lags`, `basis` and
    `search` are all specified, `fit` runs only that search, and `center` and `refine` are off
    unless set.

    Parameters
    ----------
    y_lags, u_lags : int, list of int, dict or "auto", default="auto"
        An integer n for lags 1 to n, or a list of lags, which may include 0 for an input. A dict
        sets the lags by signal, and a signal that it omits has none.
    basis : basis or "auto", default="auto"
        The candidate terms, such as ``Polynomial(2) + Spline()``.
    search : search or "auto", default="auto"
        The term selection algorithm, such as ``Exchange()`` or ``Forward("gic")``.
    screen : selector, default=None
        Preselects the lagged variables. It runs unweighted, on the rows of positive weight.
    weights : callable, default=None
        Maps a pilot one-step prediction of the output to sample weights, such as ``np.abs``.
    center : bool or "auto", default="auto"
        Subtract an offset from each signal before building terms: its mean, rounded to as few
        digits as possible within 0.25 standard deviations.
    refine : bool, "terms" or "auto", default="auto"
        True fits the coefficients by free-run simulation error (output error). "terms" also adds
        and drops terms by that error.
    structure : str or list of str, default="auto"
        One or more of "narx", "process", "state-space", "filtered", "filtered-network",
        "hammerstein", "wiener", "wiener-hammerstein", "hidden-state" and "neural-state-space" (or
        "network"); or "linear" for any linear model. "auto" includes the neural networks only with
        `average`. The textbook linear structures are "fopdt", "sopdt", "arx", "armax",
        "output-error" and "box-jenkins". The last four accept `y_lags` and `u_lags` as their
        candidate lags.
    average : bool, default=False
        Return the weighted average of the model families and of neural state-space networks.
        It is the most accurate model, but is not interpretable.
    horizon : int, default=None
        Fit and select by the prediction error this many samples ahead, instead of by the
        simulation error.
    gains : dict, default=None
        Static gain constraints by input or by (output, input): a number, or (low, high) with None
        for an unbounded side.
    bounds : dict, default=None
        (low, high) by output: the range to which the model limits that output.
    include : list of str or dict, default=None
        Terms required in the equation of every output, or such lists by output.
    periods : dict, False or None, default=None
        By signal, the period at which it wraps, such as ``{"heading": 360}``, or its interval
        (low, high), or None if it does not wrap. Other signals are tested for a wrap at 360 or
        2 pi, unless this is False. The fit unwraps these signals, and results are wrapped again.
    n_jobs : int, default=-1
        The number of threads, or of workers of joblib's backend. It does not affect the model.
    random_state : int, RandomState or None, default=0
        Seeds the synthetic inputs of model selection, the initial weights of networks, and the
        Monte Carlo simulations of `band`.

    Attributes
    ----------
    terms_, cautions_, front_ : DataFrame
        The terms and coefficients; the problems detected in the data or the model; and the Pareto
        front of validation error against term count.
    warmup_ : int
        The number of measured outputs that initialize a free-run simulation.
    n_features_in_ : int
        The number of inputs.
    feature_names_in_ : ndarray of str
        The names of the inputs. Defined only if the training inputs had names.
    linear_ : NARX or None
        The linear baseline: the best linear model of the same record.
    noise_, search_, basis_, screen_ : object, or dict by output if there are several
        The noise model's coefficients, and fitted copies of the parameters. A loaded model has
        only `noise_`. After an automatic fit, the copies are those that initialized the model.
    model_ : Model
        The equations, as stored in the model file.

    Examples
    --------
    >>> import numpy as np
    >>> import lagsieve as ls
    >>> u, y = np.random.default_rng(0).uniform(-1, 1, 200), np.zeros(200)
    >>> for t in range(2, 200):
    ...     y[t] = 0.5 * y[t - 1] + 0.8 * u[t - 2] ** 2
    >>> model = ls.NARX(2, 2, ls.Polynomial(2), ls.Exchange()).fit(u, y)
    >>> model.terms_.set_index("term").coefficient.round(3).to_dict()
    {'y[t-1]': 0.5, 'u[t-2]^2': 0.8}
    >>> model.simulate(np.ones(5), y_init=[0, 0]).round(3).tolist()
    [0.0, 0.0, 0.8, 1.2, 1.4]
    >>> round(model.score(u, y), 3)
    1.0
    """

    def __init__(
        self,
        y_lags: Lags | str = "auto",
        u_lags: Lags | str = "auto",
        basis: Any = "auto",
        search: Any = "auto",
        *,
        screen: Any = None,
        weights: Callable[..., Any] | None = None,
        center: bool | str = "auto",
        refine: bool | str = "auto",
        structure: str | list[str] = "auto",
        average: bool = False,
        horizon: int | None = None,
        gains: Mapping[Any, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        include: Any = None,
        periods: Mapping[str, Any] | Literal[False] | None = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.y_lags = y_lags
        self.u_lags = u_lags
        self.basis = basis
        self.search = search
        self.screen = screen
        self.weights = weights
        self.center = center
        self.refine = refine
        self.structure = structure
        self.average = average
        self.horizon = horizon
        self.gains = gains
        self.bounds = bounds
        self.include = include
        self.periods = periods
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, u: Any, y: Any, sample_weight: Any = None) -> Self:
        """Select the model structure and terms, and estimate the coefficients.

        Parameters
        ----------
        u, y : array-like, Series or DataFrame, or a list of those for several experiments
            Inputs and outputs, with one row per sample and NaN for a missing value. Pass
            ``u=None`` for a time series.
        sample_weight : array-like, default=None
            One weight per sample. A row of weight 0 is not a regression target, but still
            provides lagged values.

        Returns
        -------
        self : NARX
        """
        settings = Settings(**self.get_params(deep=False))
        self.fit_result_: FitResult | None = identify_model(
            build_record(u, y, sample_weight), settings
        )
        self.model_: Model = build_fitted_model(self.fit_result_)
        for message in self.fit_result_.warnings:
            warnings.warn(message, stacklevel=2)
        return self

    def pick(self, n_terms: int) -> Self:
        """Select another model from the Pareto front of an automatic fit.

        Parameters
        ----------
        n_terms : int
            One of the term counts in `front_`.

        Returns
        -------
        model : NARX
            A copy of the estimator that holds the model with `n_terms` terms.
        """
        fit_result = self._fit_result
        if not fit_result.pareto_front:
            raise InputError("front_ is empty: only an automatic fit has a Pareto front")
        groups_by_size = {group.n_terms: group for group in fit_result.pareto_front}
        if n_terms not in list(groups_by_size):
            raise InputError(
                f"front_ has no model of {n_terms!r} terms, only of {list(groups_by_size)}"
            )
        estimator = copy.copy(self)
        estimator.fit_result_ = replace_selected_group(fit_result, groups_by_size[n_terms])
        estimator.model_ = build_fitted_model(estimator.fit_result_)
        return estimator

    @property
    def front_(self) -> pd.DataFrame:
        """The Pareto front of error against size from an automatic fit, and the selected model.

        The columns are `n_terms`, `validation_rmse`, `structure` and `chosen`.
        """
        selection_result = self._fit_result.selection_result
        rows = [
            (
                group.n_terms,
                group.mean_validation_rmse,
                group.structure,
                group is selection_result.selected_group and not selection_result.is_averaged,
            )
            for group in (selection_result.pareto_front if selection_result else ())
            if selection_result
        ]
        return pd.DataFrame(rows, columns=["n_terms", "validation_rmse", "structure", "chosen"])

    @property
    def linear_(self) -> NARX | None:
        """The best linear model of the same record, fitted on first use. None after `load`."""
        check_is_fitted(self)
        if (fit_result := self.fit_result_) is None:
            return None
        if getattr(self, "_baseline_cache", (None,))[0] is not fit_result:
            model = fit_linear_baseline(fit_result)
            model = model and model.copy_periods(fit_result.record)
            self._baseline_cache = fit_result, build_estimator(model) if model else None
        return self._baseline_cache[1]

    @property
    def search_(self) -> Any:
        """The fitted copy of `search`, with its result tables."""
        return unwrap_single_output(
            {name: selection.search for name, selection in self._fit_result.selections.items()}
        )

    @property
    def basis_(self) -> Any:
        """The fitted copy of `basis`, with its `candidates_`."""
        return unwrap_single_output(
            {name: selection.basis for name, selection in self._fit_result.selections.items()}
        )

    @property
    def screen_(self) -> Any:
        """The fitted copy of `screen`, or None."""
        return unwrap_single_output(self._fit_result.screens)

    @property
    def _fit_result(self) -> FitResult:
        check_is_fitted(self)
        if self.fit_result_ is None:
            raise AttributeError(
                "search results are not available for a loaded or incrementally updated model"
            )
        return self.fit_result_


def load(path: str | os.PathLike[str]) -> NARX | GreyBox:
    """Load a model that `save` wrote in this or an earlier release. No code is executed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    model : NARX or GreyBox
        Its simulations are bit-identical to those of the saved model.

    Examples
    --------
    >>> import tempfile
    >>> import lagsieve as ls
    >>> model = ls.NARX(1, 0, ls.Polynomial(1), ls.Forward()).fit(None, [0.9**t for t in range(20)])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(f"{directory}/model.json")
    ...     ls.load(f"{directory}/model.json").simulate(None, [10], n_samples=3).round(3).tolist()
    [10.0, 9.0, 8.1]
    """
    model = load_model(path)
    return GreyBox.from_model(model) if model.system else build_estimator(model)


def build_fitted_model(fit_result: FitResult) -> Model:
    """Return the model with its record's sample time and periods, and no biased covariance."""
    record, settings = fit_result.record, fit_result.settings
    model = remove_biased_covariance(fit_result.model, record)
    model = replace(model, horizon=int(settings.horizon) if settings and settings.horizon else None)
    return add_model_advice(model.copy_sample_time(record).copy_periods(record))


def build_estimator(model: Model) -> NARX:
    """Wrap `model` in a fitted `NARX` with default parameters and no search results."""
    estimator = NARX()
    estimator.model_, estimator.fit_result_ = model, None
    return estimator
