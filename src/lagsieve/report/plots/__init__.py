"""Plots of models and selectors. Each function draws on `ax` or a new figure, and returns axes."""

from lagsieve.report.plots.models import cross_correlation, curve, residuals, simulation
from lagsieve.report.plots.records import frequency_estimate, signals, spectra
from lagsieve.report.plots.responses import frequency_response, inputs, steady_state, step_response
from lagsieve.report.plots.searches import frequencies, front, lasso_path, search_path
from lagsieve.report.plots.selectors import (
    components,
    garrote_path,
    importance,
    regime_map,
    regimes,
    rss,
)
from lagsieve.report.plots.workflow import closed_loop, comparison, experiment, faults, sensitivity

__all__ = [
    "closed_loop",
    "comparison",
    "components",
    "cross_correlation",
    "curve",
    "experiment",
    "faults",
    "frequencies",
    "frequency_estimate",
    "frequency_response",
    "front",
    "garrote_path",
    "importance",
    "inputs",
    "lasso_path",
    "regime_map",
    "regimes",
    "residuals",
    "rss",
    "search_path",
    "sensitivity",
    "signals",
    "simulation",
    "spectra",
    "steady_state",
    "step_response",
]
