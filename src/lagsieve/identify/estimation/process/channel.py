"""One input's path in a process model: a continuous-time transfer function with a dead time.

    G(s) = exp(-theta s) (1 + r tau s) / (1 + tau s)                        first order
    G(s) = exp(-theta s) (1 + r tau s) / (1 + 2 zeta tau s + (tau s)^2)     second order
    G(s) = exp(-theta s) / (s (1 + tau s))                                  integrating

Time is in samples. For any real theta, the exact zero-order-hold equivalent is

    x[t] = x[t-1] + k (u[t-d] - x[t-1]) + m dx[t-1] + z0 du[t-d] + z1 du[t-d-1]

where dx[t] = x[t] - x[t-1]. It has unit gain for all coefficients. An integrating channel has
k u[t-d] as its second term.
"""

import cmath
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from lagsieve.runtime.arrays import Floats, Indices
from lagsieve.runtime.jit import kernel


class Coefficients(NamedTuple):
    """The k, m, z0, z1 and d of a channel. `leakage` is 0 for an integrator, and otherwise 1."""

    rate: float
    momentum: float
    first_difference: float
    second_difference: float
    lag: int
    leakage: float


class Channel(NamedTuple):
    """The parameters of G(s). Those that `free_parameters` does not name are held fixed.

    A dead time from -1 to 0 is direct feedthrough: the logged input acts within its own sample.
    """

    input: str
    log_time_constant: float
    dead_time: float
    log_damping: float = 0.0
    zero_ratio: float = 0.0
    free_parameters: tuple[str, ...] = ("log_time_constant", "dead_time")
    is_integrating: bool = False
    has_feedthrough: bool = False

    @property
    def parameters(self) -> list[float]:
        return [getattr(self, name) for name in self.free_parameters]

    @property
    def order(self) -> int:
        return 1 + (self.is_integrating or "log_damping" in self.free_parameters)

    @property
    def has_fractional_delay(self) -> bool:
        return "dead_time" in self.free_parameters

    def replace_parameters(self, values: Iterable[float]) -> Self:
        """Take one element of `values` for each free parameter."""
        changes: dict[str, Any] = dict(zip(self.free_parameters, values, strict=False))
        return self._replace(**changes)

    def release_parameters(self, *names: str) -> Self:
        return self._replace(free_parameters=tuple(dict.fromkeys(self.free_parameters + names)))

    def convert_to_order(self, order: int, row_count: int) -> Channel:
        """Return a start with `order` time constants, for a record of `row_count` samples."""
        log_tau = math.log(row_count / 8) if self.is_integrating else self.log_time_constant
        channel = Channel(self.input, log_tau - (order - 1) * math.log(2), self.dead_time)
        return channel.release_parameters("log_damping") if order == 2 else channel

    def round_dead_time(self) -> Self:
        """Fix the dead time at the nearest whole number of samples."""
        names = tuple(name for name in self.free_parameters if name != "dead_time")
        return self._replace(dead_time=float(round(self.dead_time)), free_parameters=names)

    def discretize(self) -> Coefficients:
        """Return the difference equation with the step response of G(s) at every sample."""
        tau, lag = math.exp(self.log_time_constant), math.floor(self.dead_time) + 1
        times = (lag - self.dead_time) / tau, (lag + 1 - self.dead_time) / tau
        rate, leakage = -math.expm1(-1 / tau), 1.0 - self.is_integrating
        if self.is_integrating:
            momentum = 1 - rate
            first, second = (tau * (time + math.expm1(-time)) for time in times)
        elif self.order == 1:
            momentum = 0.0
            first, second = (1 - (1 - self.zero_ratio) * math.exp(-time) for time in times)
        else:
            damping = math.exp(self.log_damping)
            root = cmath.sqrt(damping**2 - 1 or 1e-12)  # equal poles would divide by zero
            fast_pole = -damping - root
            slow_pole = 1 / fast_pole
            rate = ((1 - cmath.exp(slow_pole / tau)) * (1 - cmath.exp(fast_pole / tau))).real
            momentum = math.exp(-2 * damping / tau)
            slow_residue = (fast_pole + self.zero_ratio) / (2 * root)
            first, second = (
                1
                + (slow_residue * cmath.exp(slow_pole * time)).real
                - ((1 + slow_residue) * cmath.exp(fast_pole * time)).real
                for time in times
            )
        second_difference = second - (1 + momentum - leakage * rate) * first - rate
        return Coefficients(rate, momentum, first - rate, second_difference, lag, leakage)


@kernel
def filter_segments(
    coefficients: Coefficients, u: Floats, offsets: Indices, states: Floats, out: Floats
) -> None:
    """Write the channel's response to `u` into `out`, for each segment between two `offsets`.

    The inputs before a segment equal its first one. `states` has a row for each segment: the
    deviations of x and dx from their steady state for that input.
    """
    rate, momentum, first_difference, second_difference, lag, leakage = coefficients
    for segment in range(len(states)):
        start = offsets[segment]
        previous_input, previous_difference = u[start], 0.0
        x = states[segment, 0] + leakage * previous_input
        dx = states[segment, 1] + (1 - leakage) * previous_input
        for t in range(start, offsets[segment + 1]):
            value = u[max(t - lag, start)]
            difference = value - previous_input
            # The tiny constant keeps a decayed state from becoming a slow subnormal number.
            forcing = first_difference * difference + second_difference * previous_difference
            dx = (forcing + 1e-200) + momentum * dx + rate * (value - leakage * x)
            out[t] = x = x + dx
            previous_input, previous_difference = value, difference
