"""Seconds for each search with each basis, at four lags on one thread."""

import lagsieve as ls
from benchmarks.harness import measure_seconds
from benchmarks.systems import SYSTEMS
from benchmarks.tables.terms import fit_lagsieve

BASES = [ls.Polynomial(3), ls.Hinge(), ls.Spline(), ls.RBF()]
SEARCHES = [
    ls.Forward(),
    ls.Forward("gic"),
    ls.Exchange(),
    ls.Subsampling(),
    ls.WeightedLasso(),
    ls.AdaptiveLasso(),
]


def generate_rows(options):
    for row_count in (300, 20_000)[: 1 if options.is_quick else 2]:
        u, y = SYSTEMS["H"].generate_record(row_count)
        for search in SEARCHES:

            def time_fit(basis, u=u, y=y, search=search):
                fit_lagsieve(u[:300], y[:300], search, 2, basis)
                return measure_seconds(
                    lambda: fit_lagsieve(u, y, search, 4, basis), 2, budget_seconds=0.5
                )

            yield {"search": repr(search), "rows": f"{row_count:,}"} | {
                repr(b): time_fit(b) for b in BASES
            }
