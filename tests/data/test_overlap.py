"""Detection of test samples that are also training samples."""

import numpy as np
import pytest
from scipy.signal import lfilter

import lagsieve as ls
from lagsieve.data.overlap import Overlap, check_no_overlap, find_overlap
from lagsieve.data.signals import build_record
from tests.systems import generate_random_steps


def generate_table(seed, input_seed=None, step=0.0, noise=0.03):
    """Return 600 rows of (u, y), with y quantized to `step`."""
    u = generate_random_steps(
        np.random.default_rng(seed if input_seed is None else input_seed), 600, 5
    )
    y = lfilter([0, 0.8], [1, -0.5], u) + np.random.default_rng(seed + 99).normal(0, noise, 600)
    return np.c_[u, step * np.round(y / step) if step else y]


def to_record(table, weights=None):
    return build_record(table[:, 0], table[:, 1], weights)


FORMATS = {
    "exact": lambda table: table,
    "float32": lambda table: table.astype(np.float32).astype(float),
    "3 decimals": lambda table: table.round(3),
    "5 digits": np.vectorize(lambda value: float(f"{value:.5g}")),
}


@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("step", [0.0, 0.1])
def test_overlap_is_located_in_any_format(convert, step):
    training, independent_table = generate_table(0, step=step), generate_table(1, step=step)
    for test, expected in [
        (training, Overlap(0, 0, 600)),
        (training[100:200], Overlap(0, 100, 100)),
        (np.r_[training[520:], independent_table], Overlap(0, 520, 80)),
        (np.r_[independent_table, training[:80]], Overlap(600, 0, 80)),
        (
            np.r_[independent_table[:50], training[300:450], independent_table[50:]],
            Overlap(50, 300, 150),
        ),
    ]:
        assert find_overlap(to_record(training), to_record(convert(test))) == expected


def test_copy_with_missing_outputs_overlaps():
    training = generate_table(0)
    test = training[200:].copy()
    test[np.arange(400) % 3 > 0, 1] = np.nan
    assert find_overlap(to_record(training), to_record(test)) == Overlap(0, 200, 400)


@pytest.mark.parametrize(("step", "noise"), [(0, 0.03), (0.1, 0.003), (0.5, 0.01), (1, 0.03)])
@pytest.mark.parametrize("seed", range(3))
def test_replayed_input_does_not_overlap(step, noise, seed):
    training, test = (generate_table(seed + shift, seed, step, noise) for shift in (0, 10))
    assert find_overlap(to_record(training), to_record(test)) is None


def test_idle_segments_do_not_overlap():
    idle = np.full((300, 2), 20.0)
    training, test = np.r_[idle, generate_table(0), idle], np.r_[idle, generate_table(1), idle]
    assert find_overlap(to_record(training), to_record(test)) is None
    assert find_overlap(to_record(training), to_record(idle)) is None


def test_zero_weight_and_warmup_rows_may_overlap():
    table = generate_table(0)
    check_no_overlap(to_record(table, 1.0 * (np.arange(600) < 400)), to_record(table[400:]), "end")
    check_no_overlap(to_record(table[:400]), to_record(table[350:]), "end", warmup_sample_count=50)
    with pytest.raises(ls.InputError, match="30 rows from row 20 equal the training rows from row"):
        check_no_overlap(
            to_record(table[:400]), to_record(table[350:]), "end", warmup_sample_count=20
        )
