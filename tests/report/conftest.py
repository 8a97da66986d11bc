import matplotlib
import numpy as np
import pandas as pd
import pytest

import lagsieve as ls
from tests.systems import simulate_bilinear_system

matplotlib.use("agg")
#: Names that break mathtext, or inject HTML, unless they are escaped.
INPUT, OUTPUT = "_$x^{$", "<script>"


@pytest.fixture(scope="session")
def signals():
    u, y = simulate_bilinear_system()
    return pd.Series(u, name=INPUT), pd.Series(y, name=OUTPUT)


@pytest.fixture(scope="session")
def fitted_estimators(signals):
    """Each kind of fitted model and selector, on signals whose names need escaping."""
    searches = {
        "forward": ls.Forward(),
        "subsampling": ls.Subsampling(),
        "lasso": ls.WeightedLasso(),
    }
    estimators = {
        name: ls.NARX(2, 2, ls.Polynomial(2), search, n_jobs=1) for name, search in searches.items()
    }
    estimators["automatic"] = ls.NARX(2, 2, structure="narx", n_jobs=1)
    estimators = {name: model.fit(*signals) for name, model in estimators.items()}
    selectors = {
        "kernel": ls.KernelSelector,
        "additive": ls.AdditiveSelector,
        "local": ls.LocalSelector,
    }
    table, target = ls.lag_table(*signals, 3, 3)
    noise = np.random.default_rng(0).standard_normal(len(target))
    for name, selector in selectors.items():
        estimators[name] = selector(n_jobs=1).fit(table, target)
        estimators[f"{name} on noise"] = selector(n_jobs=1).fit(table.to_numpy(), noise)
    for name, search in searches.items():
        estimators[f"{name} on noise"] = ls.NARX(2, 2, ls.Polynomial(1), search).fit(None, noise)
    return estimators
