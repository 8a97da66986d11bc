"""Nonparametric variable selection."""
