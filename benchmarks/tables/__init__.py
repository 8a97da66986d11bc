"""One module per table. Its `generate_rows(options)` yields each row as a dict."""
