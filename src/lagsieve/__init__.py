"""Nonlinear system identification: automatic selection of variables, lags and model terms."""

# Each name is imported on first use, so that `lagsieve --help` starts quickly.
lazy from lagsieve.data.io import match_columns, read
lazy from lagsieve.data.lags import lag_table
lazy from lagsieve.data.time_index import align
lazy from lagsieve.diagnostics.correlation import autocorrelation, cross_correlation
lazy from lagsieve.diagnostics.metrics import fit_percent, r_squared, rmse
lazy from lagsieve.diagnostics.whiteness import box_pierce
lazy from lagsieve.errors import (
    AmbiguousFileError,
    DivergenceError,
    DomainError,
    InputError,
    TooFewRowsError,
)
lazy from lagsieve.grey_box import GreyBox
lazy from lagsieve.narx import NARX, load
lazy from lagsieve.report import plots
lazy from lagsieve.report.page import save_report
lazy from lagsieve.terms.bases import Polynomial, Terms
lazy from lagsieve.terms.exchange import Exchange
lazy from lagsieve.terms.forward import Forward
lazy from lagsieve.terms.fourier import Fourier
lazy from lagsieve.terms.gic import gic
lazy from lagsieve.terms.lasso import AdaptiveLasso, WeightedLasso
lazy from lagsieve.terms.local_bases import RBF, Hinge, Spline
lazy from lagsieve.terms.subsampling import Subsampling
lazy from lagsieve.variables.additive.selector import AdditiveSelector
lazy from lagsieve.variables.kernel.selector import KernelSelector
lazy from lagsieve.variables.local.selector import LocalSelector
lazy from lagsieve.workflow.comparison import compare_models
lazy from lagsieve.workflow.frequency_response import estimate_frequency_response
lazy from lagsieve.workflow.inspection import inspect_record
lazy from lagsieve.workflow.signals import generate_multisine, generate_prbs

__all__ = [
    "NARX",
    "RBF",
    "AdaptiveLasso",
    "AdditiveSelector",
    "AmbiguousFileError",
    "DivergenceError",
    "DomainError",
    "Exchange",
    "Forward",
    "Fourier",
    "GreyBox",
    "Hinge",
    "InputError",
    "KernelSelector",
    "LocalSelector",
    "Polynomial",
    "Spline",
    "Subsampling",
    "Terms",
    "TooFewRowsError",
    "WeightedLasso",
    "align",
    "autocorrelation",
    "box_pierce",
    "compare_models",
    "cross_correlation",
    "estimate_frequency_response",
    "fit_percent",
    "generate_multisine",
    "generate_prbs",
    "gic",
    "inspect_record",
    "lag_table",
    "load",
    "match_columns",
    "plots",
    "r_squared",
    "read",
    "rmse",
    "save_report",
]
