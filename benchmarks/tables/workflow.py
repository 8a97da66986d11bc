"""Tuning, experiment design, fault detection, frequency response bands and their speed.

The seeds below 1,000 shaped the methods. The first 100 plant tests here also set the tuning's
sensitivity tolerance.
"""

import time
import warnings

import numpy as np
from scipy.signal import lfilter
from scipy.stats import gmean

import lagsieve as ls
from benchmarks import workflow_trials as trials
from benchmarks.records import TASKS, load_record
from lagsieve.workflow.comparison import compute_mean_p_value

FIRST_SEED, MAX_SENSITIVITY = 10_000, 1.6
NOISE_POLES = (0.0, 0.6, 0.9, 0.95)


def generate_tuning_rows(scenarios, models):
    for controller in ("pi", "pid"):
        peaks = np.array(
            [
                trials.run_tuning_trial(scenario, model, controller, MAX_SENSITIVITY)
                for scenario, model in zip(scenarios, models, strict=True)
            ]
        )
        tuned_peaks = peaks[~np.isnan(peaks)]
        yield {
            "controller": controller,
            "plant tests": len(peaks),
            "refused": len(peaks) - len(tuned_peaks),
            "unstable": int(np.isinf(tuned_peaks).sum()),
            "stable % of tuned": 100 * np.isfinite(tuned_peaks).mean(),
            "Ms within 15%, % of all": 100 * np.mean(abs(peaks / MAX_SENSITIVITY - 1) <= 0.15),
        }


def generate_design_rows(scenarios):
    errors = list(map(trials.run_design_trial, scenarios))
    # A diverged simulation counts as a ratio of 10.
    ratios = np.clip([error["design"] / error["prbs"] for error in errors], 0.1, 10)
    is_linear = np.array([s.subsystems[0].nonlinearity == "none" for s in scenarios])
    for name, subset in [
        ("all", ratios),
        ("linear", ratios[is_linear]),
        ("nonlinear", ratios[~is_linear]),
    ]:
        if len(subset):
            yield {
                "plants": name,
                "count": len(subset),
                "test RMSE, design / PRBS": gmean(subset),
                "standard error": gmean(subset) * np.log(subset).std() / np.sqrt(len(subset)),
                "design is better %": 100 * np.mean(subset < 1),
            }


def generate_monitoring_rows(scenarios):
    for index, pole in enumerate(NOISE_POLES):
        results = [
            trials.run_monitoring_trial(scenario, trials.fit_monitoring_model(scenario, pole), pole)
            for scenario in scenarios[index :: len(NOISE_POLES)]
        ]
        row = {
            "noise pole": pole,
            "plants": len(results),
            "false alarms per 10,000": np.mean([result["false alarms"] for result in results]),
            "bias within 30 %": 100 * np.mean([result["bias"][0] < 30 for result in results]),
        }
        for fault in ("bias", "gain", "stuck"):
            delays, kinds = zip(*(result[fault] for result in results), strict=True)
            row[f"{fault}: median delay"] = float(np.median(delays))
            row[f"{fault}: right kind %"] = 100 * np.mean(np.array(kinds) == fault)
        yield row


def generate_record_rows(directory):
    for task in TASKS:
        model = trials.fit_quietly(*load_record(directory, task.training_file))
        for label, name in task.test_files.items():
            u, y = load_record(directory, name)
            alarms = model.detect_faults(u, y)
            output_alarms = alarms[alarms.kind != "range"]
            yield {
                "test record": label.split(",")[0],
                "rows": len(y),
                "output alarms": len(output_alarms),
                "rows in them %": 100
                * (output_alarms.stop - output_alarms.start + 1).sum()
                / len(y),
                "range alarms": len(alarms) - len(output_alarms),
            }


def generate_coverage_rows(scenarios):
    coverages = {}
    for scenario in scenarios:
        if (is_covered := trials.run_coverage_trial(scenario)) is not None:
            for name in ("all", scenario.factors["experiment"]):
                coverages.setdefault(name, []).append(is_covered.mean())
    for name, values in sorted(coverages.items()):
        yield {"input": name, "records": len(values), "90% band covers %": 100 * np.mean(values)}


def generate_significance_rows(trial_count):
    """Yield how often two equally good models with correlated errors differ significantly."""
    rng = np.random.default_rng(FIRST_SEED)
    for pole in NOISE_POLES:
        errors = lfilter([1], [1, -pole], rng.standard_normal((trial_count, 2, 700)))[..., 200:]
        p_values = np.array([compute_mean_p_value(a**2 - b**2) for a, b in errors])
        yield {"error pole": pole, "rows": 500, "rejected at 5%, %": 100 * np.mean(p_values < 0.05)}


def generate_speed_rows(row_counts):
    """Yield the CPU seconds of each step, for a nonlinear plant with two inputs."""
    rng = np.random.default_rng(FIRST_SEED)
    u = rng.uniform(-1, 1, (max(row_counts) // 20 + 50, 2)).repeat(20, axis=0)
    y = lfilter([0, 0, 0, 0.1], [1, -0.9], np.tanh(u[:, 0]) + 0.5 * u[:, 1])
    y += lfilter([0.02], [1, -0.6], rng.standard_normal(len(y)))
    model = trials.fit_quietly(u[-1000:], y[-1000:])
    models = {"automatic": model, "linear": model.linear_}
    steps = {
        "inspect_record": ls.inspect_record,
        "estimate_frequency_response": ls.estimate_frequency_response,
        "compare_models": lambda u, y: ls.compare_models(models, u, y),
        "detect_faults": model.detect_faults,
        "tune_pid, which reads no record": lambda u, y: model.tune_pid("pid", input="u1"),
    }
    for name, run_step in steps.items():
        run_step(u[:1000], y[:1000])  # compile and import
        row = {"step": name}
        for row_count in row_counts:
            start = time.process_time()
            run_step(u[:row_count], y[:row_count])
            row[f"CPU s, {row_count:,} rows"] = time.process_time() - start
        yield row


def generate_rows(options):
    scenarios = trials.generate_loop_scenarios(FIRST_SEED, 8 if options.is_quick else 200)
    with warnings.catch_warnings(action="ignore"):
        yield from generate_tuning_rows(
            scenarios, [trials.fit_quietly(s.u, s.y) for s in scenarios]
        )
        yield from generate_design_rows(scenarios[:100])
        yield from generate_monitoring_rows(scenarios[:80])
        if options.records_directory:
            yield from generate_record_rows(options.records_directory)
        yield from generate_coverage_rows(scenarios)
        yield from generate_significance_rows(100 if options.is_quick else 2000)
        yield from generate_speed_rows((10_000,) if options.is_quick else (10_000, 100_000))
