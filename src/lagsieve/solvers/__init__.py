"""Numerical solvers that several packages share."""
