"""Explains why a plan missed its thresholds."""
