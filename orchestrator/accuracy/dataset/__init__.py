"""Metrics over a whole set of samples, against their labels."""
