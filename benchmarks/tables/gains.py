"""Accuracy and interval coverage of `NARX().dynamics()` on randomly composed plant tests."""

import numpy as np

from benchmarks.scenarios import generate_scenario, score_scenario

RATE_COLUMNS = {
    "finite": {
        "accurate gain %": "accurate",
        "covered %": "covered",
        "misleading %": "misleading",
        "accurate time constant %": "time_constant_accurate",
        "accurate dead time %": "dead_time_accurate",
    },
    "zero": {"interval covers 0 %": "covers_zero", "omitted %": "is_omitted"},
    "infinite": {"infinite %": "is_infinite", "infinite or very large %": "admits_integrator"},
}


def summarize_scores(scores):
    """Yield one row per gain type for all channels, and one for the identifiable channels."""
    for gain_type, columns in RATE_COLUMNS.items():
        all_scores = [score for score in scores if score["gain_type"] == gain_type]
        identifiable_scores = [score for score in all_scores if score["identifiable"]]
        for name, subset in (("all", all_scores), ("identifiable", identifiable_scores)):
            if not subset:
                continue
            row = {
                f"{gain_type} gains": name,
                "channels": len(subset),
                "errors": sum(score["error"] is not None for score in subset),
            }
            for title, key in columns.items():
                row[title] = 100 * np.mean([score[key] for score in subset])
            if gain_type == "finite":
                widths = [score["interval_width"] for score in subset]
                row["median interval width %"] = 100 * np.median(widths)
            yield row


def generate_rows(options):
    seeds = range(10 if options.is_quick else 300)
    yield from summarize_scores(
        [score for seed in seeds for score in score_scenario(generate_scenario(seed))]
    )
