import pytest

from lagsieve.data.record import Variable
from lagsieve.model.term import Factor, Shape, Term

U, Y1, Y2 = Variable("u", 0), Variable("y", 1), Variable("y", 2)


@pytest.mark.parametrize(
    ("factors", "text"),
    [
        ([], "1"),
        ([Factor(Y2), Factor(U), Factor(Y2)], "u[t]*y[t-2]^2"),
        ([Factor(Y1, offset=98.2)], "(y[t-1] - 98.2)"),
        ([Factor(Y1, offset=-2, power=3)], "(y[t-1] + 2)^3"),
        ([Factor(Y1, offset=1000000.25)], "(y[t-1] - 1000000.25)"),
        ([Factor(Y1, Shape.HINGE, offset=3, scale=-1)], "max(0, 3 - y[t-1])"),
        ([Factor(Y1, Shape.HINGE, offset=-3, scale=-1)], "max(0, -y[t-1] - 3)"),
        ([Factor(Y1, Shape.TANH, scale=0.01, subtrahend=Y2)], "tanh((y[t-1] - y[t-2])/0.01)"),
        ([Factor(U, Shape.GAUSSIAN, offset=1, scale=2)], "exp(-((u[t] - 1)/2)^2)"),
        ([Factor(U, Shape.ABS)], "abs(u[t])"),
    ],
)
def test_terms_format_as_mathematical_expressions(factors, text):
    assert str(Term.from_factors(*factors)) == text
