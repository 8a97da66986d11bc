"""The equations of a model average: its members as hidden signals, and their robust mean."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from lagsieve.data.record import Record, Variable
from lagsieve.model.equations import Equation, Model
from lagsieve.model.kernels.program import DIVERGENCE_RANGES
from lagsieve.model.noise import NoiseModel
from lagsieve.model.term import Factor, Shape, Term
from lagsieve.solvers.polynomials import compute_root_radius

#: For each output, the weight of each member. They sum to 1.
ModelWeights = Mapping[str, Mapping[Model, float]]

#: A member that may diverge is clipped this many training ranges outside its own.
_CLIP_RANGES = 100 * DIVERGENCE_RANGES
#: The scale of each iteration of the robust mean, in training ranges of the output. The first ones
#: are wider, so that the mean can follow a majority that extrapolates away from its start.
_ITERATION_SCALES = (4.0, 2.0, 1.0, 1.0)


def build_average_model(weights: ModelWeights, record: Record) -> Model:
    """Return the weighted mean of the members, in which one that diverges loses its weight."""
    members = list(dict.fromkeys(chain(*weights.values())))
    stable_members = set(filter(_is_always_stable, members))
    # The mean needs a member to start from. If none is always stable, its divergence is reported.
    reference_members = {
        output: stable_members.intersection(output_weights)
        or {max(output_weights, key=output_weights.__getitem__)}
        for output, output_weights in weights.items()
    }
    equations: list[Equation] = []
    ranges, priors, names = dict(record.ranges), [], {}
    for number, member in enumerate(members, 1):
        prefix = f"m{number}_"
        while any(signal.startswith(prefix) for signal in record.signals):
            prefix = f"m{prefix}"
        names[member] = new_names = {eq.signal: prefix + eq.signal for eq in member.equations}
        for equation in member.equations:
            if not any(member in references for references in reference_members.values()):
                equation = _clip_divergence(equation, member.ranges[equation.signal])
            output = equation.signal if equation.signal in member.outputs else None
            equations.append(replace(equation.rename_signals(new_names), ensemble_output=output))
        ranges |= {new_name: member.ranges[name] for name, new_name in new_names.items()}
        priors += [prior.rename_signals(new_names) for prior in member.priors]
    for output, output_weights in weights.items():
        variables = {member: Variable(names[member][output], 0) for member in output_weights}
        *iterations, mean = _build_robust_mean(
            output,
            {variables[member]: weight for member, weight in output_weights.items()},
            [v for member, v in variables.items() if member in reference_members[output]],
            float(np.ptp(record.ranges[output])) or 1.0,
        )
        member_equations = [member.get_equation(output) for member in output_weights]
        equations += [*iterations, _copy_member_properties(mean, member_equations)]
    model = Model(record.inputs, record.outputs, tuple(equations), ranges, priors=tuple(priors))
    return add_combined_signal_ranges(model)


def add_combined_signal_ranges(model: Model) -> Model:
    """Give each hidden signal that combines members the training range of the output it feeds."""
    member_signals, ranges = model.find_dependencies(model.output_by_signal), dict(model.ranges)
    for output in model.outputs:
        ranges |= dict.fromkeys(
            sorted(model.find_dependencies([output]) - member_signals), ranges[output]
        )
    return replace(model, ranges=ranges)


def _is_always_stable(model: Model) -> bool:
    """Return whether `model` is a network or linear, and no equation has an unstable pole."""
    is_linear = all(term.is_linear for equation in model.equations for term in equation.terms)
    return model.has_network or (
        is_linear and all(compute_root_radius(eq.denominator) <= 1 + 1e-9 for eq in model.equations)
    )


def _clip_divergence(equation: Equation, bounds: tuple[float, float]) -> Equation:
    """Clip a hidden signal far outside its training range `bounds`, so that it cannot overflow."""
    margin = _CLIP_RANGES * (bounds[1] - bounds[0] or abs(bounds[1]) or 1.0)
    lower, upper = equation.clip_limits
    return replace(
        equation, clip_limits=(max(lower, bounds[0] - margin), min(upper, bounds[1] + margin))
    )


def _build_robust_mean(
    output: str, weights: Mapping[Variable, float], references: list[Variable], width: float
) -> list[Equation]:
    """Return equations for Welsch's M-estimator of location, the last of which computes `output`.

    It starts from the weighted mean m of `references`. Each iteration adds the weighted sum of
    d exp(-(d / s)^2), where d is a member minus m, and s is a multiple of `width`. That is the
    weighted mean while the members agree, and ignores a member that is several times s away.
    """
    total_weight = sum(weights[variable] for variable in references)
    terms = {Term.from_factors(Factor(v)): weights[v] / total_weight for v in references}
    equations = []
    for iteration, scale in enumerate(_ITERATION_SCALES if len(references) < len(weights) else ()):
        name = f"{references[0].signal}_mean{iteration}"
        equations.append(Equation.from_terms(name, terms, terms))
        mean = Variable(name, 0)
        terms = {Term.from_factors(Factor(mean)): 1.0}
        for variable, weight in weights.items():
            difference = Factor(variable, subtrahend=mean)
            gate = difference._replace(shape=Shape.GAUSSIAN, scale=scale * width)
            terms[Term.from_factors(difference, gate)] = weight
    return [*equations, Equation.from_terms(output, terms, terms)]


def _copy_member_properties(mean: Equation, members: list[Equation]) -> Equation:
    """Return `mean` with the widest clip limits of `members`, and the noise of the first."""
    noise = members[0].noise
    return replace(
        mean,
        noise=NoiseModel(variance=noise.simulation_variance or 0.0, disturbance=noise.disturbance),
        clip_limits=(
            min(equation.clip_limits[0] for equation in members),
            max(equation.clip_limits[1] for equation in members),
        ),
        gain_constraints=members[0].gain_constraints,
    )
