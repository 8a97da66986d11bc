"""The innovations and late measurements of the exported estimators, against the library."""

import ctypes
import subprocess

import numpy as np
import pytest

from lagsieve.data.signals import build_model_record
from lagsieve.model.prediction_variance import compute_prediction_variance
from tests.export.test_export import GCC_COMMAND, load_python_source, requires_gcc
from tests.families import FAMILY_MODELS, simulate_noisy_record

DELAY, ROW_COUNT = 7, 60
FAMILIES = ["narx", "process", "state space", "average"]


class CEstimator:
    """The C delayed estimator, with the interface of the Python one."""

    def __init__(self, estimator, directory):
        estimator.export("c", directory / "m.c")
        arguments = [f"-DMODEL_MAX_DELAY={DELAY}", "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm"]
        subprocess.run([*GCC_COMMAND, *arguments], cwd=directory, check=True)
        self._library = ctypes.CDLL(str(directory / "m.so"))
        self._memory = (ctypes.c_double * 30_000)()  # `current` is the first member
        self._library.model_reset_delayed(self._memory)

    def update(self, u, y):
        results = np.zeros((2, len(y)))
        u, y, *outputs = map(np.ctypeslib.as_ctypes, (u.copy(), y.copy(), *results))
        self._library.model_compute_innovation(self._memory, u, y, *outputs)
        self._library.model_update_delayed(self._memory, u, y)
        return results

    def add_late_measurement(self, y, delay):
        y = np.ctypeslib.as_ctypes(y.copy())
        if self._library.model_add_late_measurement(self._memory, y, delay):
            raise ValueError("delay")


@pytest.fixture(params=["python", pytest.param("c", marks=requires_gcc)])
def build_exported_estimator(request, tmp_path):
    if request.param == "c":
        return lambda estimator: CEstimator(estimator, tmp_path)
    return lambda estimator: load_python_source(estimator.export("python"))["Estimator"](DELAY)


@pytest.mark.parametrize("family", FAMILIES)
def test_innovations_match_library_once_late_measurements_arrive(family, build_exported_estimator):
    estimator = FAMILY_MODELS[family]
    exported, (u, y) = (
        build_exported_estimator(estimator),
        simulate_noisy_record(estimator, ROW_COUNT),
    )
    late_rows, results = (20, 22, 40), []
    for t in range(ROW_COUNT):
        results.append(exported.update(u[t], y[t] * (np.nan if t in late_rows else 1)))
        if t - DELAY in late_rows:
            exported.add_late_measurement(y[t - DELAY], DELAY)
    innovations, variances = np.reshape(results, (ROW_COUNT, 2, -1)).swapaxes(0, 1)
    expected_innovations = y - estimator.predict(u, y)
    record = build_model_record(estimator.model_, u, y)
    expected_variances = compute_prediction_variance(estimator.model_, record, 1).T
    rows = np.r_[15:20, 30:40, 48:ROW_COUNT]  # no measurement is outstanding
    np.testing.assert_allclose(innovations[rows], expected_innovations[rows], atol=1e-9)
    np.testing.assert_allclose(variances[rows], expected_variances[rows], rtol=1e-6)
    assert np.isnan(innovations[[0, 20]]).all()
    assert not np.allclose(innovations[21], expected_innovations[21], rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match="delay"):
        exported.add_late_measurement(y[0], DELAY + 1)
