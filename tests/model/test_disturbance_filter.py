import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from lagsieve.model.kernels.disturbance_filter import WhiteningFilter, fit_disturbance
from lagsieve.model.noise import Disturbance


def build_start_mask(row_count, *restart_rows):
    return np.isin(np.arange(row_count), [0, *restart_rows])


@pytest.mark.parametrize("parameters", [(0.9, 0, 0.5), (0.7, -0.8, 0.99), (-0.5, 0.3, 0.2)])
def test_whitening_gives_exact_likelihood_with_missing_samples(parameters):
    rng, disturbance = np.random.default_rng(0), Disturbance(*parameters)
    errors, observed_mask = rng.normal(size=60), rng.random(60) > 0.3
    covariance = toeplitz([1, *map(disturbance.compute_autocorrelation, range(1, 60))])
    covariance[:25, 25:] = covariance[25:, :25] = 0  # two experiments
    covariance = covariance[np.ix_(observed_mask, observed_mask)]

    whitener = WhiteningFilter.from_disturbances(
        [disturbance], observed_mask[None], build_start_mask(60, 25)
    )
    (scale,) = whitener.scales
    innovations = whitener.whiten_errors((errors * observed_mask)[None]) / scale
    assert (innovations**2).sum() == pytest.approx(
        errors[observed_mask] @ np.linalg.solve(covariance, errors[observed_mask])
    )
    assert 2 * observed_mask.sum() * np.log(scale) == pytest.approx(
        np.linalg.slogdet(covariance)[1]
    )


def test_fit_recovers_ar_component_and_detects_white_noise():
    white_noise, process_noise = np.random.default_rng(1).normal(size=(2, 20_000))
    ar_component = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], process_noise)
    disturbance = fit_disturbance(
        ar_component + white_noise, np.ones(20_000, bool), build_start_mask(20_000)
    )
    assert disturbance.compute_autocorrelation(10) == pytest.approx(0.5 * 0.95**10, abs=0.03)
    assert (
        fit_disturbance(white_noise, np.ones(20_000, bool), build_start_mask(20_000))
        == Disturbance()
    )
