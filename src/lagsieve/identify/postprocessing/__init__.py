"""The final fit, model averaging, error variances and cautions."""
