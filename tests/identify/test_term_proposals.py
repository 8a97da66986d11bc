import numpy as np

from lagsieve.data.record import Variable
from lagsieve.data.signals import build_record
from lagsieve.identify.estimation.term_proposals import generate_hinges
from lagsieve.model.term import Factor


def compute_knots(levels):
    u = np.repeat(levels, 30)
    return [hinge.offset for hinge in generate_hinges(Factor(Variable("u", 0)), build_record(u, u))]


def test_no_knot_is_proposed_near_end_of_range():
    upper_levels = [20.0, 30, 40, 50, 60, 70, 80, 90]
    assert compute_knots([0.0, 12, *upper_levels]) == [12, 30, 50, 70]
    assert compute_knots([11.0, 12, *upper_levels]) == [30, 50, 70]
