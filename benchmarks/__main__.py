"""Benchmark lagsieve against peer libraries, and print the tables of docs/benchmarks.md."""

import argparse
import importlib
import pkgutil
from pathlib import Path

from benchmarks import tables
from benchmarks.harness import Options


def format_cell(value):
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"
    return "" if value is None else str(value)


def print_table(rows):
    """Print `rows` as Markdown. A row whose keys differ from the previous row's starts a table."""
    header = None
    for row in rows:
        if list(row) != header:
            header = list(row)
            print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        print(f"| {' | '.join(map(format_cell, row.values()))} |", flush=True)


def import_table(name):
    return importlib.import_module(f"benchmarks.tables.{name}")


def main():
    table_names = [module.name for module in pkgutil.iter_modules(tables.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"default: all of {', '.join(table_names)}")
    parser.add_argument("--records", type=Path, help="directory of the public records")
    parser.add_argument("--quick", action="store_true", help="fewer seeds, smaller sizes")
    parser.add_argument("--no-peers", action="store_true", help="skip the peer libraries")
    parser.add_argument(
        "--peer-errors",
        type=Path,
        help="CSV cache of the peers' errors for `cross_domain`; missing records are appended "
        "(default: peers.csv in the records directory, read-only)",
    )
    arguments = parser.parse_args()
    if unknown_tables := set(arguments.tables) - set(table_names):
        parser.error(
            f"unknown table {unknown_tables.pop()!r}; expected one of {', '.join(table_names)}"
        )
    options = Options(
        arguments.records, arguments.quick, not arguments.no_peers, arguments.peer_errors
    )
    for name in arguments.tables or table_names:
        table_module = import_table(name)
        print(f"\n## {name}: {table_module.__doc__.splitlines()[0]}")
        print_table(table_module.generate_rows(options))


if __name__ == "__main__":
    main()
