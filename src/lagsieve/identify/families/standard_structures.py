"""The textbook linear structures, each a restriction of a more general family."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lagsieve.identify.estimation.optimizer import fit_box_jenkins
from lagsieve.identify.families.base import Candidate, ModelNote, SearchContext
from lagsieve.identify.families.polynomial_narx import BoxJenkinsNarx, FreeRunNarx, OneStepNarx
from lagsieve.identify.families.process import ProcessFamily
from lagsieve.identify.settings import LINEAR_STRUCTURE, PROCESS_ORDERS
from lagsieve.model.equations import Model
from lagsieve.terms.exchange import Exchange

#: The maximum order of the moving-average noise model of each equation-error structure.
_NOISE_ORDERS = {"arx": 0, "armax": 2}
_MAX_TERM_COUNT = 24


@dataclass(frozen=True)
class StandardStructure:
    """The linear models that have the standard `name`, such as "fopdt" or "armax"."""

    name: str
    requires_one_step_search = False

    @property
    def structures(self) -> tuple[str, ...]:
        return (self.name,)

    def generate_candidates(self, context: SearchContext) -> Iterator[Candidate]:
        settings = replace(context.settings, structure=LINEAR_STRUCTURE)
        if self.name in _NOISE_ORDERS:
            search = Exchange(_MAX_TERM_COUNT, _NOISE_ORDERS[self.name])
            settings = replace(settings, search=search)
        for candidate in self._search_models(replace(context, settings=settings)):
            identifier = self.name, type(candidate.family).__name__, candidate.configuration_id
            yield replace(candidate, family=self, configuration_id=identifier, structure=self.name)

    def _search_models(self, context: SearchContext) -> Iterator[Candidate]:
        if self.name in PROCESS_ORDERS:
            yield from ProcessFamily(PROCESS_ORDERS[self.name]).generate_candidates(context)
            return
        context = replace(context, candidates=tuple(OneStepNarx().generate_candidates(context)))
        if self.name in _NOISE_ORDERS:
            yield from context.candidates
        elif self.name == "output-error":
            yield from FreeRunNarx().generate_candidates(context)
        else:
            for candidate in FreeRunNarx().generate_candidates(context):
                yield replace(candidate, fit=fit_box_jenkins(candidate.fit))
            yield from BoxJenkinsNarx().generate_candidates(context)

    def describe_model(self, model: Model, candidate: Candidate) -> Iterator[ModelNote]:
        family = ProcessFamily() if self.name in PROCESS_ORDERS else OneStepNarx()
        return family.describe_model(model, candidate)
