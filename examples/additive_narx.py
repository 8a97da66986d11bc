"""Find the lags of an additive NARX system, and the component function of each lag."""

import numpy as np
import pandas as pd

import lagsieve as ls

rng = np.random.default_rng(0)
u, y = rng.uniform(-2, 2, 2000), rng.normal(0, 0.3, 2000)
for t in range(3, len(y)):
    y[t] += 0.5 * y[t - 1] - 0.8 * np.sin(y[t - 2]) + np.tanh(2 * u[t - 1]) + 0.5 * u[t - 3] ** 2

X, target = ls.lag_table(u, y, y_lags=10, u_lags=10)
selector = ls.AdditiveSelector().fit(X[:1500], target[:1500])
print(selector.components_.query("selected").round(2), end="\n\n")
print(selector.path_scores_.round(2), end="\n\n")

component = selector.curves_["u[t-1]"].iloc[::4]
print(
    pd.DataFrame({"estimated": component, "tanh 2u": np.tanh(2 * component.index)}).round(2),
    end="\n\n",
)

error = selector.predict(X[1500:]) - target[1500:]
print(f"One-step RMSE on new rows: {np.sqrt(np.mean(error**2)):.3f}, for noise of 0.3")
