"""Hammerstein, Wiener and Wiener-Hammerstein models."""
