"""The validated parameters of `NARX`, and which of them are selected automatically."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState

from lagsieve.errors import InputError, Option
from lagsieve.parameter_checks import check_choice, check_count, check_n_jobs

NARX_STRUCTURE = "narx"
LINEAR_STRUCTURE = "linear"
NETWORK_STRUCTURE = "neural-state-space"
_NETWORK_NAMES = frozenset({NETWORK_STRUCTURE, "network"})
STRUCTURES = (
    NARX_STRUCTURE, "process", "state-space", "filtered", "hammerstein", "wiener",
    "wiener-hammerstein", "hidden-state", "filtered-network", NETWORK_STRUCTURE, "network",
)  # fmt: skip
#: The textbook structures, which are searched only on request.
PROCESS_ORDERS = frozendict(fopdt=1, sopdt=2)
POLYNOMIAL_STRUCTURES = ("arx", "armax", "output-error", "box-jenkins")
STANDARD_STRUCTURES = (*PROCESS_ORDERS, *POLYNOMIAL_STRUCTURES)
_SEARCH_PARAMETERS = ("y_lags", "u_lags", "basis", "search")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class Settings:
    """The parameters of `NARX`, validated on construction."""

    y_lags: Any
    u_lags: Any
    basis: Any
    search: Any
    screen: Any
    weights: Callable[..., Any] | None
    center: bool | str
    refine: bool | str
    structure: Any
    average: bool
    horizon: int | None
    gains: Any
    bounds: Any
    include: Any
    periods: Any
    n_jobs: int | None
    random_state: Any

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value.item())
        check_n_jobs(self.n_jobs)
        if not isinstance(self.random_state, RandomState):
            check_count("random_state", self.random_state, 0, 2**32 - 1, optional=True)
        check_choice("center", self.center, ("auto", True, False))
        check_choice("refine", self.refine, ("auto", True, False, "terms"))
        if not isinstance(self.refine, str):  # 0 and 1 pass the check
            object.__setattr__(self, "refine", bool(self.refine))
        if self.weights is not None and not callable(self.weights):
            raise InputError(
                "weights must be a function of the predicted output, such as np.abs; "
                "pass an array to fit as sample_weight"
            )
        is_selector = hasattr(self.screen, "get_support") and not isinstance(self.screen, type)
        if self.screen is not None and not is_selector:
            raise InputError(
                f"screen must be a selector such as KernelSelector(), not {self.screen!r}"
            )
        check_choice("average", self.average, (True, False))
        average, structure = Option("average", True), Option("structure", self.structure)
        if self.average and self.is_explicit:
            raise InputError(average, " needs an automatic fit: omit lags, basis or search")
        check_count("horizon", self.horizon, optional=True)
        if self.horizon and (self.average or self.is_refined):
            conflicting_option = average if self.average else Option("refine", self.refine)
            raise InputError(
                Option("horizon"),
                " is incompatible with ",
                conflicting_option,
                ", which minimizes the free-run error",
            )
        if not self.structures:
            raise InputError("structure must name at least one structure")
        for name in self.structures:
            check_choice("structure", name, (*STRUCTURES, *STANDARD_STRUCTURES, LINEAR_STRUCTURE))
        if LINEAR_STRUCTURE in self.structures:
            raise InputError(
                Option("structure", LINEAR_STRUCTURE),
                " cannot be combined with other structures, which it restricts",
            )
        if set(self.structures) <= set(POLYNOMIAL_STRUCTURES):
            for name in ("basis", "search", "refine"):
                if not is_auto(getattr(self, name)):
                    raise InputError(structure, " determines ", Option(name), ": omit one of them")
        elif self.structures != (NARX_STRUCTURE,) and not self.is_fully_automatic:
            specified_options = [
                Option(name) for name in _SEARCH_PARAMETERS if not is_auto(getattr(self, name))
            ]
            if self.screen is not None:
                specified_options.append(Option("screen"))
            specified_options.append(Option("refine", False))
            reason = " selects its lags and terms by free-run error, so it is incompatible with "
            raise InputError(structure, reason, specified_options[0])

    @property
    def is_explicit(self) -> bool:
        """Whether `y_lags`, `u_lags`, `basis` and `search` are all specified."""
        return not any(self._auto_flags)

    @property
    def structures(self) -> tuple[str, ...]:
        """The names of the model structures to search."""
        if is_auto(self.structure) or self.is_linear:
            return STRUCTURES if self.is_fully_automatic else (NARX_STRUCTURE,)
        is_sequence = isinstance(self.structure, list | tuple)
        return tuple(self.structure) if is_sequence else (self.structure,)

    @property
    def has_networks(self) -> bool:
        """Whether to train networks: if `structure` names them, or for an unrestricted average.

        Their training cannot enforce `gains` or `include`.
        """
        is_requested = self.average if is_auto(self.structure) else not self.is_linear
        is_constrained = self.gains or self.include
        return is_requested and not (is_constrained or _NETWORK_NAMES.isdisjoint(self.structures))

    @property
    def has_only_networks(self) -> bool:
        return _NETWORK_NAMES.issuperset(self.structures)

    @property
    def is_refined(self) -> bool:
        return self.refine in (True, "terms")

    @property
    def is_linear(self) -> bool:
        return self.structure in (LINEAR_STRUCTURE, [LINEAR_STRUCTURE], (LINEAR_STRUCTURE,))

    @property
    def _auto_flags(self) -> list[bool]:
        return [is_auto(getattr(self, name)) for name in _SEARCH_PARAMETERS]

    @property
    def is_fully_automatic(self) -> bool:
        """Whether no parameter restricts the fit to the single-equation NARX structure."""
        return all(self._auto_flags) and self.screen is None and bool(self.refine)
