"""KernelSelector: exact recovery rate of the true variables, and prediction accuracy."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.neighbors import KNeighborsRegressor

import lagsieve as ls
from benchmarks import variable_problems as problems

#: Lower seeds were used during development of the selector.
FIRST_SEED = 840_000


def build_nearest_neighbor_selector(**settings):
    return SequentialFeatureSelector(KNeighborsRegressor(10), **settings)


def compute_recovery_rate(selector, generate_problem, seed_count, standardize=False):
    recoveries = []
    for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
        X, y, true_variables = generate_problem(seed)
        selector.fit((X - X.mean()) / X.std() if standardize else X, y)
        recoveries.append(set(selector.get_feature_names_out()) == true_variables)
    return 100 * np.mean(recoveries)


def generate_recovery_rows(options):
    seed_count, peer_seed_count = (5, 1) if options.is_quick else (200, 3)
    peer = build_nearest_neighbor_selector(tol=0.005)
    hard_problems = problems.HARD_PROBLEMS | problems.BREAKPOINT_PROBLEMS
    for name, generate_problem in (problems.PROBLEMS | hard_problems).items():
        is_compared = options.with_peers and name in problems.PROBLEMS
        yield {
            "problem": name,
            "lagsieve %": compute_recovery_rate(ls.KernelSelector(), generate_problem, seed_count),
            f"scikit-learn, {peer_seed_count} seeds %": (
                compute_recovery_rate(peer, generate_problem, peer_seed_count, standardize=True)
                if is_compared
                else None
            ),
        }
    for name, generate_problem in hard_problems.items():
        row = {"problem": name}
        for row_count, run_count in (3_000, seed_count // 5), (30_000, max(seed_count // 10, 1)):
            percent = compute_recovery_rate(
                ls.KernelSelector(), partial(generate_problem, row_count=row_count), run_count
            )
            row[f"{row_count:,} rows, {run_count} seeds %"] = percent
        yield row


def generate_closed_loop_rows(options):
    for name, generate_problem in problems.CLOSED_LOOP_PROBLEMS.items():
        row = {"plant under PI control": name}
        for row_count in (500, 1_000, 2_000):
            with warnings.catch_warnings(action="ignore"):
                row[f"{row_count:,} rows %"] = compute_recovery_rate(
                    ls.KernelSelector(),
                    partial(generate_problem, row_count=row_count),
                    5 if options.is_quick else 100,
                )
        yield row


def generate_paper_example_rows(options):
    seed_count = 10 if options.is_quick else 100
    generate_noise_free_inputs = partial(problems.generate_example_5_1, input_noise=0)
    for example, variable_count, generate_problem, generate_training_data in (
        ("5.1", 2, problems.generate_example_5_1, generate_noise_free_inputs),
        ("5.2", 3, problems.generate_example_5_2, problems.generate_example_5_2),
    ):
        published_selector = ls.KernelSelector(variable_count, **problems.PUBLISHED_SETTINGS)
        row = {
            "example": example,
            "exact as published %": compute_recovery_rate(
                published_selector, generate_problem, seed_count
            ),
        }
        X, y = problems.build_validation_data(example)
        for name, selector in (
            ("as published", published_selector),
            ("default", ls.KernelSelector()),
        ):
            predictions = (
                selector.fit(*generate_training_data(seed)[:2]).predict(X)
                for seed in range(seed_count // 5)
            )
            row[f"median fit, {name} %"] = np.median(
                [ls.fit_percent(y, prediction) for prediction in predictions]
            )
        yield row


def generate_static_data_rows(directory):
    for name in ("concrete", "airfoil"):
        train, test = (
            pd.read_csv(directory / f"{name}_{split}.csv") for split in ("train", "test")
        )
        *inputs, output = train.columns
        subset_selector, full_selector = (
            ls.KernelSelector(include=included_inputs).fit(
                train[inputs], train[output], train.index
            )
            for included_inputs in (None, inputs)
        )
        yield {
            "data set": name,
            "selected": f"{subset_selector.support_.sum()} of {len(inputs)}",
            "test RMSE, selected": ls.rmse(test[output], subset_selector.predict(test[inputs])),
            "test RMSE, all": ls.rmse(test[output], full_selector.predict(test[inputs])),
        }


def generate_rows(options):
    yield from generate_recovery_rows(options)
    yield from generate_closed_loop_rows(options)
    yield from generate_paper_example_rows(options)
    if options.records_directory:
        yield from generate_static_data_rows(options.records_directory)
