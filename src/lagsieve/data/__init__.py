"""Conversion of files and arrays to records of named signals, and to lag tables."""
