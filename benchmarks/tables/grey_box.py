"""`GreyBox` on generated plants: parameter accuracy, interval coverage and missing terms."""

import numpy as np
import pandas as pd

from benchmarks.physical_plants import PLANTS, build_estimator, generate_records

FIRST_SEED = 2000  # lower seeds were used in the design
#: The pole of the noise, and the numbers of seeds for the estimates and for the search.
NOISES = {"white": (0.0, 100, 40), "AR(1), 0.9": (0.9, 30, 6)}


def score_estimates(plant, seeds, noise_pole):
    """Return the percentages of runs with every parameter accurate, and of covering intervals."""
    truth, is_accurate, is_covered = pd.Series(plant.parameters), [], []
    records = generate_records(plant, seeds, noise_pole=noise_pole)
    for seed, (u, y) in zip(seeds, records, strict=True):
        table = build_estimator(plant, seed).fit(u, y).parameters_
        tolerances = np.maximum(0.02 * truth, 3 * table.std_error.replace(np.inf, 0))
        is_accurate.append(((table.value - truth).abs() <= tolerances).all())
        is_covered.append(truth.between(table.low, table.high))
    return {"accurate runs %": 100 * np.mean(is_accurate), "covered %": 100 * np.mean(is_covered)}


def compute_search_success(plant, seeds, noise_pole, has_missing_term):
    """Return the percentage of runs that add exactly the missing term, or none if none is."""
    expected_terms, is_correct = [plant.missing_term[:2]] * has_missing_term, []
    records = generate_records(plant, seeds, 600, has_missing_term, noise_pole=noise_pole)
    for seed, (u, y) in zip(seeds, records, strict=True):
        terms = build_estimator(plant, seed, search_missing_terms=True).fit(u, y).missing_terms_
        is_correct.append(list(zip(terms.state, terms.term, strict=True)) == expected_terms)
    return 100 * np.mean(is_correct)


def generate_rows(options):
    for noise, (pole, seed_count, search_seed_count) in NOISES.items():
        seeds = range(FIRST_SEED, FIRST_SEED + (3 if options.is_quick else seed_count))
        search_seeds = seeds[:search_seed_count]
        for name, plant in PLANTS.items():
            yield (
                {"plant": name, "noise": noise}
                | score_estimates(plant, seeds, pole)
                | {
                    "missing term": plant.missing_term[1],
                    "found %": compute_search_success(plant, search_seeds, pole, True),
                    "none added %": compute_search_success(plant, search_seeds, pole, False),
                }
            )
