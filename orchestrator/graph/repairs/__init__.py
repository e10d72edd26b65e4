"""Equivalent graphs for what a TensorRT release refuses."""
