"""Ordinary t test, applied where a linear model is adequate.

Under feedback, a lag is a linear function of the others, except in the few rows after each setpoint
step. Nonlinear terms can absorb those rows, so a nonparametric test has little power.
"""

import numpy as np
lazy from scipy.special import fdtrc

from lagsieve.runtime.arrays import Floats
from lagsieve.variables.detrending import EPSILON, build_trend_basis, orthonormalize, project_out
from lagsieve.variables.significance import TestResults, run_wald_tests

#: Significance level of the F test of the linear model against the nonlinear trend basis.
LACK_OF_FIT_ALPHA = 0.02


def run_linear_test(
    selected_columns: Floats, columns: Floats, target: Floats, gap: int
) -> TestResults:
    """Test each of `columns` in a linear model with `selected_columns`.

    The p-value is 1 where the lack-of-fit test rejects the linear model.
    """

    def run_conditional_tests(basis: Floats) -> tuple[TestResults, Floats, int]:
        residuals, dof = project_out(target, basis), len(target) - len(basis) - 1
        results = run_wald_tests(project_out(columns, basis), residuals, dof, gap)
        return results, (1 - results.gain) * (residuals @ residuals), dof

    results, rss, linear_dof = run_conditional_tests(
        orthonormalize(np.vstack([np.ones(len(target)), selected_columns]))
    )
    _, nonlinear_rss, dof = run_conditional_tests(build_trend_basis(selected_columns))
    nonlinear_term_count = max(linear_dof - dof, 1)
    f_statistic = np.maximum(rss / (nonlinear_rss + EPSILON) - 1, 0) * dof / nonlinear_term_count
    is_linear = fdtrc(nonlinear_term_count, dof, f_statistic) > LACK_OF_FIT_ALPHA
    return TestResults(np.where(is_linear, results.log_p + np.log(len(columns)), 0.0), results.gain)
