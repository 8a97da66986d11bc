"""Coefficient estimation and stepwise term search for a given model structure."""
