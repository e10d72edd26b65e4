"""Runs graphs on ONNX Runtime, with an engine's rounding."""
