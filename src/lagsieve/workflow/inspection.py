"""Inspection of a record before any model is fitted."""

from contextlib import suppress
from dataclasses import dataclass, field
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.signal import welch

from lagsieve.data.record import Record
from lagsieve.data.signals import build_record
from lagsieve.data.simulation_arguments import interpolate_missing
from lagsieve.data.time_units import format_approximate_duration
from lagsieve.errors import InputError, TooFewRowsError
from lagsieve.formatting import format_count, format_frame, indent_lines, join_paragraphs
from lagsieve.identify.preprocessing.periods import unwrap_training_record
from lagsieve.identify.preprocessing.properties import analyze_record
from lagsieve.model.equations import Caution
from lagsieve.runtime.arrays import Mask
from lagsieve.runtime.parallel import limit_blas_threads
from lagsieve.workflow.advice import add_test_advice, compute_hold_times
from lagsieve.workflow.delay_scan import build_delay_table, scan_responses
from lagsieve.workflow.frequency_response import estimate_record_response

_MIN_ROW_COUNT = 10
#: A suitable sample time gives this many samples per time constant of the fastest response, and per
#: period at the highest frequency where a coherent response is within 3 dB of its peak.
_SAMPLES_PER_TIME_CONSTANT, _SAMPLES_PER_PERIOD, _MIN_COHERENCE = 5, 15, 0.8
_MAX_SPECTRUM_SEGMENT_LENGTH = 4096


@dataclass(frozen=True, eq=False)
class RecordInspection:
    """The properties of a record. Times are in the unit of the sample time, or else in samples.

    Attributes
    ----------
    statistics : DataFrame
        By signal: `role`, the counts of `missing` and of `invalid` samples, and the `mean`, `std`,
        `min` and `max` of the others.
    cautions : DataFrame
        The `kind`, `signal` and `message` of each problem that a fit would report about the data.
    delays : DataFrame
        By `output` and `input`: a rough `dead_time` and `time_constant`, NaN without a significant
        response, and the `correlation` of that response with the output.
    spectra : DataFrame
        The power spectral density of each signal, indexed by frequency.
    frequency_response : DataFrame or None
        As from `estimate_frequency_response`. None if no input varies, or the record is too short.
    sample_time, suggested_sample_time : float
        The second is the longest multiple of the first, by 1, 2, 5, 10, ..., that resolves the
        fastest response.
    """

    statistics: pd.DataFrame
    cautions: pd.DataFrame
    delays: pd.DataFrame
    spectra: pd.DataFrame = field(repr=False)
    frequency_response: pd.DataFrame | None = field(repr=False)
    sample_time: float
    suggested_sample_time: float
    record: Record = field(repr=False)
    invalid_mask: Mask = field(repr=False)  # signals x samples

    def __str__(self) -> str:
        return self.summary()

    def describe_sampling(self) -> str:
        """Return a sentence on the length of the record and on its sample time."""
        record, factor = self.record, round(self.suggested_sample_time / self.sample_time)
        current_text, suggested_text = (
            format_approximate_duration(time, record.sample_time, record.time_unit)
            for time in (self.sample_time, self.suggested_sample_time)
        )
        text = format_count(len(record), "row")
        text += f", sample time {current_text}." if record.sample_time else "."
        if factor > 1:
            return f"{text} A sample time of {suggested_text} would suffice."
        if (self.delays.time_constant < self.sample_time).any():
            return f"{text} A response is faster than one sample: sample faster to resolve it."
        return text + " The sample time is suitable." * bool(self.delays.dead_time.notna().any())

    def format_delays(self) -> pd.DataFrame:
        """Return `delays` with each time as text, with its unit."""
        record = self.record

        def format_time(time: float) -> str:
            if np.isnan(time):
                return "-"
            return format_approximate_duration(
                float(f"{time:.2g}"), record.sample_time, record.time_unit
            )

        times = self.delays[["dead_time", "time_constant"]].map(format_time)
        return self.delays.round({"correlation": 2}).assign(**times)

    def summary(self) -> str:
        """Format the statistics, delays and cautions as text."""
        cautions = [
            line
            for caution in self.cautions.itertuples()
            for line in wrap(f"{caution.kind}: {caution.message}", 96, subsequent_indent="  ")
        ]
        return join_paragraphs(
            [self.describe_sampling()],
            ["Signals", *indent_lines(format_frame(self.statistics.reset_index()))],
            ["Approximate responses", *indent_lines(format_frame(self.format_delays()))]
            * bool(len(self.delays)),
            ["Cautions, as a fit would report them", *indent_lines(cautions or ["none"])],
        )


def inspect_record(u: Any, y: Any) -> RecordInspection:
    """Inspect a record before a fit: invalid samples, excitation, feedback, delays, spectra.

    Parameters
    ----------
    u, y : array-like
        As for `NARX.fit`.

    Returns
    -------
    inspection : RecordInspection
        With `statistics`, `cautions`, `delays`, `spectra`, `frequency_response`,
        `suggested_sample_time` and `summary()`. `plots.signals`, `plots.spectra`,
        `plots.frequency_estimate` and `save_report` draw it.

    Examples
    --------
    >>> import numpy as np, scipy.signal, lagsieve as ls
    >>> u, noise = np.random.default_rng(0).normal(size=(2, 500))
    >>> y = scipy.signal.lfilter([0, 0, 0, 0, 1], [1, -0.8], u) + 0.1 * noise
    >>> y[100] = -9999
    >>> inspection = ls.inspect_record(u, y)
    >>> inspection.delays.dead_time.tolist(), inspection.cautions.kind.tolist()
    ([3.0], ['outliers'])
    """
    record = build_record(u, y)
    if len(record) < _MIN_ROW_COUNT:
        raise TooFewRowsError(
            f"inspection needs {_MIN_ROW_COUNT} rows, and the record has {len(record)}"
        )
    with limit_blas_threads():
        record = unwrap_training_record(record, None)
        properties = analyze_record(record)
        valid_record, response = properties.record, None
        rough_responses = scan_responses(valid_record)
        delays = build_delay_table(valid_record, rough_responses)
        with suppress(InputError):
            response = estimate_record_response(valid_record, rough_responses, None, 0.9)
    sample_time = record.sample_time or 1.0
    cautions = add_test_advice(properties.cautions, compute_hold_times(delays, sample_time), record)
    invalid_mask = np.isnan(valid_record.values) & ~np.isnan(record.values)
    signals = pd.DataFrame(valid_record.values.T, columns=pd.Index(record.signals, name="signal"))
    statistics = signals.agg(["mean", "std", "min", "max"]).T
    statistics.insert(0, "role", ["input"] * len(record.inputs) + ["output"] * len(record.outputs))
    statistics.insert(1, "missing", np.isnan(record.values).sum(axis=1))
    statistics.insert(2, "invalid", invalid_mask.sum(axis=1))
    return RecordInspection(
        statistics,
        pd.DataFrame(cautions, columns=list(Caution._fields)),
        delays,
        _compute_spectra(valid_record),
        response,
        sample_time,
        _suggest_sample_time(delays, response, sample_time),
        record,
        invalid_mask,
    )


def _compute_spectra(record: Record) -> pd.DataFrame:
    """Return Welch's estimate for each signal, averaged over the longer experiments."""
    lengths = np.diff(record.experiment_offsets)
    segment_length = min(
        max(lengths.max() // 4, min(lengths.max(), 16)), _MAX_SPECTRUM_SEGMENT_LENGTH
    )
    densities = []
    for start, stop in record.experiments:
        if stop - start >= segment_length:
            values = np.nan_to_num(list(map(interpolate_missing, record.values[:, start:stop])))
            frequencies, density = welch(
                values, 1 / (record.sample_time or 1.0), nperseg=segment_length
            )
            densities.append(density)
    density = np.average(densities, axis=0, weights=lengths[lengths >= segment_length])
    return pd.DataFrame(density.T, pd.Index(frequencies, name="frequency"), list(record.signals))[
        1:
    ]


def _suggest_sample_time(
    delays: pd.DataFrame, response: pd.DataFrame | None, sample_time: float
) -> float:
    limit = delays.time_constant.min() / _SAMPLES_PER_TIME_CONSTANT
    if response is not None:
        coherent = response[(response.coherence > _MIN_COHERENCE) & (response.low > 0)]
        peaks = coherent.groupby(["output", "input"]).low.transform("max")
        bandwidth = coherent.frequency[coherent.low > peaks / np.sqrt(2)].max()
        limit = np.fmin(limit, 1 / (_SAMPLES_PER_PERIOD * bandwidth))
    factors = np.outer(10.0 ** np.arange(7), [1, 2, 5])
    return float(factors[factors * sample_time <= limit].max(initial=1) * sample_time)
