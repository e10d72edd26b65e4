"""Tensor files of every format, and preprocessing."""
