"""The TOML file of `fit --equations`, which holds the arguments of `GreyBox`."""

import tomllib
from dataclasses import fields, replace
from pathlib import Path

from lagsieve import GreyBox, InputError
from lagsieve.cli.logs import Log, SignalRoles
from lagsieve.cli.options import FitOptions, MethodOptions
from lagsieve.errors import Option
from lagsieve.formatting import format_count

MAX_BYTES = 2**20
_KEYS = (
    "states", "outputs", "parameters", "search_missing_terms", "state_guesses", "horizon",
    "n_starts",
)  # fmt: skip
_COMPATIBLE_OPTIONS = ("seed", "jobs", "weight_column")


def read_equations(path: Path, options: FitOptions) -> GreyBox:
    """Return the unfitted estimator that `path` defines, after validating it and `options`."""
    for field in fields(MethodOptions):
        if field.name not in _COMPATIBLE_OPTIONS and getattr(options, field.name) != field.default:
            raise InputError("--equations defines the model, so omit ", Option(field.name))
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"the file exceeds the limit of {format_count(MAX_BYTES, 'byte')}")
        document = tomllib.loads(content.decode("utf-8-sig"))
        if unknown_keys := [key for key in document if key not in _KEYS]:
            raise InputError(f"the key {unknown_keys[0]!r} is none of {', '.join(_KEYS)}")
        estimator = GreyBox({}, {}, random_state=options.seed).set_params(**document)
        estimator.build_system()
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    return estimator


def resolve_roles(estimator: GreyBox, log: Log, options: FitOptions) -> SignalRoles:
    """Return the columns of `log` that the equations name. -y and -u may restate them."""
    system = estimator.build_system()
    options = replace(options, outputs=options.outputs or list(system.outputs))
    roles = SignalRoles.from_options(log, options, options.weight_column, use_all_inputs=True)
    try:
        if set(roles.outputs) != set(system.outputs):
            raise InputError(f"the outputs are {list(system.outputs)}, not {roles.outputs}")
        system.check_inputs(roles.inputs)
    except InputError as error:
        raise error.add_context(f"{options.equations}: ") from None
    inputs = [name for name in roles.inputs if name in system.inputs]
    return SignalRoles(inputs, list(system.outputs), roles.weight)
