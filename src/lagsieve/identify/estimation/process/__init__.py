"""Estimation of process models in continuous-time parameters."""
