"""Generated systems whose true terms are known."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from lagsieve.data.record import Variable
from lagsieve.model.term import Factor, Term

BURN_IN_SAMPLE_COUNT = 200


def make_gaussian_sampler(variance):
    return lambda rng, n: rng.normal(0, np.sqrt(variance), n)


def make_uniform_sampler(limit):
    return lambda rng, n: rng.uniform(-limit, limit, n)


def make_autoregressive_sampler(*poles, std=0.7):
    def draw_input(rng, n):
        u = lfilter([1.0], np.poly(poles), rng.standard_normal(n))
        return std * u / u.std()

    return draw_input


def format_term(factors):
    """Format `factors`, a product of (signal, lag) pairs, as lagsieve prints a term."""
    return str(Term.from_factors(*(Factor(Variable(signal, int(lag))) for signal, lag in factors)))


@dataclass(frozen=True)
class System:
    """y is a sum of terms and noise. "y2 u2 u2" denotes y[t-2] u[t-2]^2, and "" denotes 1."""

    coefficients: dict[str, float]
    draw_input: Callable
    variance: float
    noise_coefficient: float = 0.0  # c in the noise e[t] + c e[t-1]
    has_output_noise: bool = False  # the noise is added after the simulation

    @property
    def inputs(self):
        """The inputs' letters: u, or u and v."""
        return sorted({factor[0] for term in self.coefficients for factor in term.split()} - {"y"})

    @property
    def input_names(self):
        """The names that lagsieve assigns to unnamed inputs."""
        return ["u"] if len(self.inputs) == 1 else ["u1", "u2"]

    @property
    def terms(self):
        """The true terms as lagsieve prints them."""
        names = {**dict(zip(self.inputs, self.input_names, strict=True)), "y": "y"}
        return {
            format_term((names[f[0]], int(f[1:])) for f in t.split()) for t in self.coefficients
        }

    def generate_record(self, row_count=500, seed=0):
        """Return (u, y). u is 2-D if there are two inputs. A diverging simulation is redrawn."""
        rng, n = np.random.default_rng(seed), row_count + BURN_IN_SAMPLE_COUNT
        while True:
            inputs = {name: self.draw_input(rng, n) for name in self.inputs}
            noise = lfilter(
                [1.0, self.noise_coefficient],
                [1.0],
                make_gaussian_sampler(self.variance)(rng, n),
            )
            y = self._simulate_output(inputs, 0 * noise if self.has_output_noise else noise)
            if y is not None:
                u = np.column_stack(list(inputs.values()))[BURN_IN_SAMPLE_COUNT:]
                return u[:, 0] if len(inputs) == 1 else u, (y + self.has_output_noise * noise)[
                    BURN_IN_SAMPLE_COUNT:
                ]

    def _simulate_output(self, inputs, noise):
        signals = {name: values.tolist() for name, values in {**inputs, "y": noise}.items()}
        terms = [
            (coefficient, [(signals[factor[0]], int(factor[1:])) for factor in term.split()])
            for term, coefficient in self.coefficients.items()
        ]
        y = signals["y"]
        for t in range(max(lag for _, factors in terms for _, lag in factors), len(y)):
            for product, factors in terms:
                for values, lag in factors:
                    product *= values[t - lag]
                y[t] += product
            if abs(y[t]) > 1000:
                return None
        return np.array(y)


def simulate_saturating_system(row_count=1000, seed=0):
    """Simulate y = y1 / (1 + y1^2) + sin 2u1 + 0.05 e, which no polynomial represents exactly."""
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-2, 2, row_count), 0.05 * rng.standard_normal(row_count)
    for t in range(1, row_count):
        y[t] += y[t - 1] / (1 + y[t - 1] ** 2) + np.sin(2 * u[t - 1])
    return u, y


S1 = System({"y1": -0.2, "y2": 0.75, "u1": 0.25, "u2": 0.3}, make_gaussian_sampler(1), 0.01)
P = System(
    {"y1": 0.5, "u2": 0.8, "u1 u1": 1.0, "y2 y2": -0.05, "": 0.5}, make_gaussian_sampler(1), 0.05
)
B = System(
    {"y1 u1": 0.7, "y2": -0.5, "u2 u2": 0.6, "y2 u2 u2": -0.7}, make_uniform_sampler(1), 0.004
)

#: Ten systems with white noise in the equation. S1 is from Pan Qin's talk.
SYSTEMS = {
    "S1": S1,
    "P": P,
    "P, smooth input": replace(P, draw_input=make_autoregressive_sampler(0.75, 0.85)),
    "P, slow input": replace(P, draw_input=make_autoregressive_sampler(0.9, 0.95)),
    "W": System({"y1": -1.7, "y2": -0.8, "u1": 1.0, "u2": 0.81}, make_uniform_sampler(2), 0.01),
    "B": B,
    "M": System({**B.coefficients, "y1 y1 y1": 0.2}, make_uniform_sampler(1), 0.01),
    "H": System(
        {"y1": 0.8, "u1": 0.4, "u1 u1": 0.4, "u1 u1 u1": 0.4}, make_gaussian_sampler(1 / 3), 0.1
    ),
    "A": System({"y2": 0.75, "u2": 0.25, "y2 u2": -0.2}, make_gaussian_sampler(1 / 16), 0.0004),
    "two inputs": System(
        {"y1 y1": 0.4, "y1 u1": 0.1, "v1": 0.6, "u1 v2": -0.3}, make_uniform_sampler(1), 0.001
    ),
}
NOISY_SYSTEMS = {
    "B, coloured noise": replace(B, variance=0.01, noise_coefficient=0.8),
    "P, output noise": replace(P, has_output_noise=True),
}
