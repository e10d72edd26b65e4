"""Calls an accepted engine from the user's own program. Imports neither ONNX nor ONNX Runtime."""
