"""Helpers that run one structure search, without cross-validation or model selection."""

import lagsieve as ls
from lagsieve.identify.families import FIRST_STAGE_FAMILIES, SECOND_STAGE_FAMILIES
from lagsieve.identify.families.search import (
    build_search_contexts,
    collect_candidates,
    search_families,
)
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.identify.settings import Settings


def build_settings(**options):
    return Settings(**ls.NARX(**options).get_params(deep=False))


def run_search(record, families=FIRST_STAGE_FAMILIES + SECOND_STAGE_FAMILIES, **options):
    record_properties = analyze_record(record)
    search_contexts = build_search_contexts(
        record_properties.search_record, record_properties, build_settings(**options)
    )
    return collect_candidates([search_families(context, families) for context in search_contexts])
