"""Measures the ranges that INT8 and FP8 scales come from."""
