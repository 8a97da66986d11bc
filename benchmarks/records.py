"""The public measured records, as CSV files in one directory with columns u* and y*."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean

WARMUP_SAMPLE_COUNT = 20  # default number of measured outputs that initialize a test simulation


class Task(NamedTuple):
    training_file: str
    test_files: dict[str, str]  # label: file
    warmup_sample_count: int  # measured outputs that initialize a test simulation
    unit_scale: float = 1.0  # converts errors to the unit in the label


TASKS = [
    Task(
        "silverbox_train",
        {"Silverbox multisine, mV": "silverbox_test_1", "Silverbox arrow, mV": "silverbox_test_2"},
        50,
        1e3,
    ),
    Task("cascaded_tanks_train", {"Cascaded tanks, V": "cascaded_tanks_test"}, 50),
    Task(
        "wiener_hammerstein_train", {"Wiener-Hammerstein, mV": "wiener_hammerstein_test"}, 50, 1e3
    ),
    Task("emps_train", {"EMPS, mm": "emps_test"}, 20, 1e3),
    Task("ced_train_1", {"CED 1": "ced_test_1"}, 10),
    Task("ced_train_2", {"CED 2": "ced_test_2"}, 10),
    Task("boucwen_train", {"Bouc-Wen, um": "boucwen_test_1"}, 50, 1e6),
    Task("daisy_hair_dryer_train", {"Hair dryer": "daisy_hair_dryer_test"}, 20),
    Task("daisy_exchanger_train", {"Heat exchanger": "daisy_exchanger_test"}, 20),
    Task("daisy_winding_train", {"Winding, y1": "daisy_winding_test"}, 20),
    Task("gas_furnace_train", {"Gas furnace": "gas_furnace_test"}, 20),
    Task("dc_generator_train", {"DC generator": "dc_generator_test"}, 20),
]


def read_signals(path):
    table = pd.read_csv(path)
    return table.filter(regex="^u").to_numpy(float), table.filter(regex="^y").to_numpy(float)


def load_record(directory, name):
    """Return all inputs and the first output of `directory`/`name`.csv."""
    u, y = read_signals(directory / f"{name}.csv")
    return u, y[:, 0]


def interpolate_missing(y):
    return pd.DataFrame(y).interpolate(limit_direction="both").to_numpy(copy=True)


def compute_relative_error(y_simulated, y):
    """Return RMSE / std(y) after `WARMUP_SAMPLE_COUNT`, as a geometric mean over the outputs."""
    residuals, y = (y_simulated - y)[WARMUP_SAMPLE_COUNT:], y[WARMUP_SAMPLE_COUNT:]
    errors = np.sqrt(np.mean(residuals**2, axis=0, where=~np.isnan(y))) / np.nanstd(y, axis=0)
    return float(gmean(errors)) if np.isfinite(errors).all() else np.inf
