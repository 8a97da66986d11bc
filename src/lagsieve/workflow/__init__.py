"""The steps before and after a fit: inspection, comparison, tuning, design and monitoring."""
