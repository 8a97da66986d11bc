"""Model validation and data diagnostics: error metrics, residual tests and signal checks."""
