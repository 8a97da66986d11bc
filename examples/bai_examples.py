"""Examples 5.1 and 5.2 of Bai, Li, Zhao, Mu and Zheng (2016), compared with the published values.

Reproduced: the number of variables, the variables in every run, the branch-and-bound
conclusion, Example 5.1's fit on two variables, and Example 5.2's on all eight.

Not reproduced: the RSS values agree only in magnitude. Example 5.1's fit barely degrades with all
eight variables, and Example 5.2's fit on three needs the default smoother. The residuals are white,
but independent rows give white residuals for any variable set.

No single interpretation of equation (5.2) reproduces all of Example 5.1. Its selection needs
independent noise in each line, where the paper has one noise term; its RSS and fit need zero noise.
"""

import numpy as np
import pandas as pd

import lagsieve as ls

PUBLISHED_SETTINGS = {
    "smoother": "constant",
    "bandwidth": 0.2,
    "leave_out": False,
    "standardize": False,
}
VARIABLE_NAMES = [f"x{i}" for i in range(1, 9)]
ANGLE = 2 * np.pi * np.arange(1, 41) / 20
RUN_COUNT = 100


def build_dependent_inputs(x3, x5, noise):
    x4, x1, x2 = x3 * x5 + noise[0], x3**2 * x5 + noise[1], x3 * x5**2 + noise[2]
    x6, x7, x8 = x1 - x4 + noise[3], x3**3 * x5 + noise[4], x2 * x5 + noise[5]
    return pd.DataFrame(dict(zip(VARIABLE_NAMES, [x1, x2, x3, x4, x5, x6, x7, x8], strict=True)))


def compute_output(X, weights):
    """Equations (5.1) and (5.3) differ only in the weights of their minor terms."""
    products = X.x6 * X.x7 + X.x7**2 + np.exp(-abs(X.x8))
    minor_terms = np.dot(weights, [np.sin(X.x1 * X.x2), products, np.cos(X.x6 * X.x8)])
    return 20 * (X.x3 - 0.5) ** 2 + 10 * X.x4 + 5 * X.x5 + minor_terms


def generate_example_5_1(seed, input_noise=0.1):
    rng = np.random.default_rng(seed)
    X = build_dependent_inputs(*rng.uniform(-1, 1, (2, 500)), rng.normal(0, input_noise, (6, 500)))
    return X, compute_output(X, [10, 1, 5]) + rng.normal(0, 0.5, 500)


def generate_example_5_2(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (500, 8)), columns=VARIABLE_NAMES)
    return X, compute_output(X, [0.1] * 3) + rng.normal(0, 0.5, 500)


def print_comparison(label, value, published_value=""):
    print(f"  {label:<44}{value:<28}{published_value and 'paper: '}{published_value}")


def report_selection(generate_data, true_variables, published_q):
    rss_values = ls.KernelSelector(8, **PUBLISHED_SETTINGS).fit(*generate_data(0)).rss_
    print("  RSS for 1 to 8 variables:", *(f"{rss:.3g}" for rss in rss_values[1:]))
    elbow_selector = ls.KernelSelector(size="elbow", **PUBLISHED_SETTINGS).fit(*generate_data(0))
    print_comparison(
        "variables at the elbow", str(elbow_selector.support_.sum()), str(len(true_variables))
    )
    print_comparison(
        "generalized Box-Pierce Q (limit 14.07)",
        f"{elbow_selector.whiteness_.statistic:.2f}",
        published_q,
    )
    selector = ls.KernelSelector(len(true_variables), **PUBLISHED_SETTINGS)
    recovery_count = sum(
        list(selector.fit(*generate_data(s)).get_feature_names_out()) == true_variables
        for s in range(RUN_COUNT)
    )
    print_comparison(
        f"runs that choose {', '.join(true_variables)}",
        f"{recovery_count} of {RUN_COUNT}",
        "100 of 100",
    )


def report_validation(training_data, X, y, true_variable_count, published_values):
    for variable_count, published_value in zip(
        (true_variable_count, 8), published_values, strict=True
    ):
        fit = ls.fit_percent(
            y,
            ls.KernelSelector(variable_count, **PUBLISHED_SETTINGS).fit(*training_data).predict(X),
        )
        print_comparison(
            f"fit on new inputs, {variable_count} variables", f"{fit:.1f}%", published_value
        )
    default_selector = ls.KernelSelector().fit(*training_data)
    selected_names = ", ".join(default_selector.get_feature_names_out())
    print_comparison(
        "fit with lagsieve's defaults",
        f"{ls.fit_percent(y, default_selector.predict(X)):.1f}% ({selected_names})",
    )


print("Example 5.1: six variables are functions of x3 and x5")
report_selection(generate_example_5_1, ["x3", "x5"], "8.23")
training_data = generate_example_5_1(0, input_noise=0)
optimal_selector = ls.KernelSelector(2, search="branch_and_bound", **PUBLISHED_SETTINGS).fit(
    *training_data
)
print_comparison("branch and bound", ", ".join(optimal_selector.get_feature_names_out()), "x3, x5")
print_comparison("RSS of x3, x5", f"{optimal_selector.loss(['x3', 'x5']):.3g}", "0.648")
print_comparison(
    "RSS of the other six",
    f"{optimal_selector.loss(['x1', 'x2', 'x4', 'x6', 'x7', 'x8']):.3g}",
    "23.04",
)
print_comparison(
    "functions of x3, x5", ", ".join(sorted(optimal_selector.dependence_.query("determined").index))
)
X_test = build_dependent_inputs(0.9 * np.sin(ANGLE), 0.9 * np.cos(ANGLE), np.zeros(6))
report_validation(training_data, X_test, compute_output(X_test, [10, 1, 5]), 2, ["92.1%", "69.4%"])

print("Example 5.2: eight independent variables, five of them minor")
report_selection(generate_example_5_2, ["x3", "x4", "x5"], "6.96")
X_test = generate_example_5_2(RUN_COUNT)[0][:40]  # the paper does not specify the minor variables
X_test = X_test.assign(x3=0.8 * np.sin(ANGLE), x4=0.4 * np.sin(2 * ANGLE), x5=0.8 * np.cos(ANGLE))
report_validation(
    generate_example_5_2(0), X_test, compute_output(X_test, [0.1] * 3), 3, ["92.2%", "51.9%"]
)
