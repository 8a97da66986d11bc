"""Locally relevant lags in the switching system (1.3) of Bai, Li, Zhao, Mu and Zheng (2016).

Each of the four input lags is relevant in some region, and at most two in any one region.
"""

import numpy as np

import lagsieve as ls

rng = np.random.default_rng(0)
u = rng.uniform(-3, 3, 2000)
u1, u2, u3, u4 = (np.roll(u, lag) for lag in (1, 2, 3, 4))
y = np.select([u1 >= 0, u2 > 1, u2 < -1], [u4, u4 * u2, u4 * u3], u1) + rng.normal(0, 0.1, len(u))

selector = ls.LocalSelector().fit(*ls.lag_table(u, y, y_lags=0, u_lags=8))
print("Variables that matter somewhere:", *selector.get_feature_names_out())
print(selector.regimes_.round(2).to_string(), end="\n\n")

# Lags omitted from `points` default to their means. The last point is outside the data range.
points = {"u[t-1]": [1.5, -1.5, -1.5, 9], "u[t-2]": [0, 2, 0, 0], "u[t-4]": 1.5}
local_selection = selector.select_at(points)
print("Gradient at four operating points:")
print(
    local_selection.to_frame()
    .loc[:, selector.get_support()]
    .round(2)
    .assign(supported=local_selection.supported)
)
