"""Estimation of the parameters of differential equations, and the search for missing terms."""
