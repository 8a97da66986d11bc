"""Physical models of the EMPS and cascaded tanks records, with their test errors."""

import warnings

import lagsieve as ls
from benchmarks.records import TASKS, load_record

EMPS_FORCE_GAIN = 35.15065188248547  # newtons per volt: `gtau` in the benchmark's DATA_EMPS.mat
#: By training file: the model, and the best published test error (see docs/benchmarks.md).
MODELS = {
    "emps_train": (
        ls.GreyBox(
            {"q": "v", "v": "(gain*u - viscous*v - coulomb*sign(v) - offset)/mass"},
            {"y": "q"},
            {
                "gain": (EMPS_FORCE_GAIN,) * 3,
                "mass": (30, 0, None),
                "viscous": (600, 0, None),
                "coulomb": (7, 0, None),
                "offset": 0,
            },
            sample_time=0.001,
        ),
        2.64,
    ),
    # Each tank overflows at its top, and part of the upper tank's overflow enters the lower one.
    "cascaded_tanks_train": (
        ls.GreyBox(
            {
                "x1": "k4*u - k1*sqrt(x1) - 0.5*max(x1 - 10, 0)",
                "x2": "k2*sqrt(x1) - k3*sqrt(x2) + k5*max(x1 - 10, 0) - 0.5*max(x2 - top, 0)",
            },
            {"y": "min(x2 + offset, 10)"},
            dict.fromkeys(["k1", "k2", "k3", "k4", "k5"], (0.05, 0, None))
            | {"offset": 0, "top": 10},
            sample_time=4,
        ),
        0.191,
    ),
}


def generate_rows(options):
    for task in TASKS if options.records_directory else ():
        if task.training_file in MODELS:
            estimator, published_error = MODELS[task.training_file]
            estimator.fit(*load_record(options.records_directory, task.training_file))
            ((label, test_file),) = task.test_files.items()
            u, y = load_record(options.records_directory, test_file)
            start = task.warmup_sample_count
            with warnings.catch_warnings(action="ignore"):  # the EMPS test has larger inputs
                simulated = estimator.simulate(u, y[:start])
            values = estimator.parameters_["value"]
            yield {
                "record": label,
                "test RMSE": task.unit_scale * ls.rmse(y[start:], simulated[start:]),
                "published": published_error,
                "parameters": ", ".join(f"{name} {value:.4g}" for name, value in values.items()),
            }
