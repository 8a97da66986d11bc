"""Batch fitting: one model per record, on threads or on a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import joblib

from lagsieve.data.record import Record
from lagsieve.identify.pipeline import identify_model
from lagsieve.identify.result import FitResult
from lagsieve.identify.settings import Settings
from lagsieve.runtime.parallel import map_tasks
from lagsieve.runtime.progress import log_progress


@dataclass(frozen=True, eq=False)
class FitJob:
    """A record to fit, with the `name` that progress messages show."""

    name: str
    record: Record
    settings: Settings


def fit_records(jobs: Sequence[FitJob], n_jobs: int | None) -> list[FitResult | Exception]:
    """Return the result of each job, or the exception if its fit fails."""
    return map_tasks(_run_job, jobs, n_jobs)


def _run_job(job: FitJob) -> FitResult | Exception:
    """Fit one record on a single thread, since the jobs already occupy all workers."""
    log_progress(f"fitting {job.name}")
    try:
        with joblib.parallel_config(backend="sequential"):
            return identify_model(job.record, replace(job.settings, n_jobs=1))
    except Exception as error:  # no failure may abort the other jobs
        return error
