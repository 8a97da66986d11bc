"""Parsing of the --gain, --bound and --period options."""

import re
from typing import Any, Literal

from lagsieve import InputError
from lagsieve.cli.logs import SignalRoles

_GAIN_SYNTAX = "INPUT=GAIN or INPUT=LOW:HIGH, such as outdoor=1, heater=0: or T1,heater=0.2:0.8"
_BOUND_SYNTAX = "OUTPUT=LOW:HIGH, such as flow=0: or level=0:10"
_PERIOD_SYNTAX = "SIGNAL=PERIOD, SIGNAL=LOW:HIGH, SIGNAL=none or none, such as heading=360"


def parse_gains(texts: list[str] | None, roles: SignalRoles | None) -> dict[Any, Any] | None:
    """Parse the --gain values into the `gains` parameter of `NARX`.

    A signal name may contain a comma, so `roles` is needed to distinguish OUTPUT,INPUT from INPUT.
    """
    pairs = {f"{y},{u}": (y, u) for y in roles.outputs for u in roles.inputs} if roles else {}
    gains = _parse_assignments(texts, "--gain", _GAIN_SYNTAX)
    return {pairs.get(name, name): limits for name, limits in gains.items()} or None


def parse_bounds(texts: list[str] | None) -> dict[str, Any] | None:
    """Parse the --bound values into the `bounds` parameter of `NARX`."""
    bounds = _parse_assignments(texts, "--bound", _BOUND_SYNTAX)
    if scalar_names := [name for name, limits in bounds.items() if not isinstance(limits, tuple)]:
        raise InputError(f"--bound must be {_BOUND_SYNTAX}, but {scalar_names[0]!r} has one number")
    return bounds or None


def parse_periods(texts: list[str] | None) -> dict[str, Any] | Literal[False] | None:
    """Parse the --period values into the `periods` parameter of `NARX`."""
    if texts == ["none"]:
        return False
    exclusions = [text for text in texts or () if text.endswith("=none")]
    assignments = [text for text in texts or () if text not in exclusions]
    periods = dict.fromkeys(text.removesuffix("=none").strip() for text in exclusions)
    return periods | _parse_assignments(assignments, "--period", _PERIOD_SYNTAX) or None


def _parse_assignments(texts: list[str] | None, option: str, syntax: str) -> dict[str, Any]:
    """Parse each NAME=VALUE or NAME=LOW:HIGH into a float or a pair. An omitted limit is None."""
    assignments: dict[str, Any] = {}
    for text in texts or ():
        name, _, value = (token.strip() for token in text.rpartition("="))
        try:
            limits = tuple(
                float(limit) if limit.strip() else None for limit in re.split("[:,]", value)
            )
        except ValueError:
            limits = ()
        if not name or len(limits) > 2 or all(limit is None for limit in limits):
            raise InputError(f"{option} must be {syntax}, not {text!r}")
        if name in assignments:
            raise InputError(f"{option} specifies {name!r} twice")
        assignments[name] = limits if len(limits) == 2 else limits[0]
    return assignments
