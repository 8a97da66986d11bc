"""Properties of a record: outliers, excitation, delays, saturation and weights."""
