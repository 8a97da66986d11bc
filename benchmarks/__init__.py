"""Benchmarks of lagsieve against peer libraries. See `python -m benchmarks --help`."""
