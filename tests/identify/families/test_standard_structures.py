"""Each textbook structure returns a linear model of its own form and estimation method."""

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls

DENOMINATOR = [1, -1.3, 0.42]
GAIN = 0.5 / sum(DENOMINATOR)


def generate_record():
    """Return a second-order plant with a dead time of two samples and ARMAX noise."""
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=100), 4)
    noise = lfilter([1, 0.7], DENOMINATOR, rng.normal(0, 0.03, 400))
    return u, lfilter([0, 0, 0, 0.3, 0.2], DENOMINATOR, u) + noise


@pytest.mark.parametrize(("structure", "order"), [("fopdt", 1), ("sopdt", 2)])
def test_process_structure_has_specified_order_and_no_zero(structure, order):
    estimator = ls.NARX(structure=structure, n_jobs=1).fit(*generate_record())
    (row,) = estimator.get_transfer_functions().itertuples()
    assert len(row.denominator) == order + 1
    assert row.numerator == pytest.approx([GAIN], rel=0.1)
    assert row.dead_time == pytest.approx(2 if order == 2 else 3.3, abs=0.4)


@pytest.mark.parametrize("structure", ["arx", "armax", "output-error", "box-jenkins"])
def test_polynomial_structure_uses_its_estimation_method(structure):
    u, y = generate_record()
    estimator = ls.NARX(2, [3, 4], structure=structure, n_jobs=1).fit(u, y)
    options = estimator.model_.equations[0].noise.estimation_options
    assert estimator.model_.is_linear
    assert estimator.steady_state(1) - estimator.steady_state(0) == pytest.approx(GAIN, rel=0.05)
    assert options.is_simulation_error == (structure in ("output-error", "box-jenkins"))
    assert options.is_whitened == (structure == "box-jenkins")
    if not options.is_simulation_error:
        assert bool(len(estimator.noise_)) == (structure == "armax")


def test_conflicting_option_raises():
    with pytest.raises(ls.InputError, match="structure='arx' determines refine"):
        ls.NARX(structure="arx", refine=True).fit(*generate_record())
