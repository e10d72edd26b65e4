"""Finds a plan that meets the thresholds, and then a faster one."""
