"""Presentation of results: text summaries, plots and HTML reports."""
