"""The model families of the automatic fit. To add one, write its module and list it here."""

from collections.abc import Set

from lagsieve.identify.families.arx import HighOrderArx, RegularizedArx
from lagsieve.identify.families.base import Family
from lagsieve.identify.families.block_oriented.family import BlockOriented
from lagsieve.identify.families.cascade import Cascade
from lagsieve.identify.families.filtered_inputs import FilteredInputs
from lagsieve.identify.families.filtered_network import FilteredNetwork
from lagsieve.identify.families.hysteresis import Hysteresis
from lagsieve.identify.families.multistep_narx import MultistepNarx
from lagsieve.identify.families.polynomial_narx import BoxJenkinsNarx, FreeRunNarx, OneStepNarx
from lagsieve.identify.families.process import ProcessFamily
from lagsieve.identify.families.standard_structures import StandardStructure
from lagsieve.identify.families.state_space import StateSpaceFamily
from lagsieve.identify.settings import STANDARD_STRUCTURES

#: The search stops after these families if one of their models passes the residual tests.
FIRST_STAGE_FAMILIES: tuple[Family, ...] = (
    OneStepNarx(),
    BoxJenkinsNarx(),
    ProcessFamily(),
    StateSpaceFamily(),
    HighOrderArx(),
    *map(StandardStructure, STANDARD_STRUCTURES),
)
#: Searched in order. A family receives the earlier candidates, and may stop if its error is far
#: above theirs.
SECOND_STAGE_FAMILIES: tuple[Family, ...] = (
    FreeRunNarx(),
    RegularizedArx(),
    FilteredInputs(),
    FilteredNetwork(),
    BlockOriented(),
    Hysteresis(),
    Cascade(),
    MultistepNarx(),
)


def resolve_family_dependencies(requested_families: Set[Family]) -> list[Family]:
    """Return `requested_families` in search order, adding `OneStepNarx` if any requires it."""
    has_dependency = any(family.requires_one_step_search for family in requested_families)
    required_families = (
        {*requested_families, OneStepNarx()} if has_dependency else requested_families
    )
    return [
        family
        for family in FIRST_STAGE_FAMILIES + SECOND_STAGE_FAMILIES
        if family in required_families
    ]
