"""Neural state-space models: the dense form, its initialization and its training."""
