"""Identification of a model from a record. The entry point is `pipeline.py`."""
