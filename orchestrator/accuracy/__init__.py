"""Metrics, the gate, diagnosis and the precision search."""
