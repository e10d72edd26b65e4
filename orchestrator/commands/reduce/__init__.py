"""Shrinks a model that fails to a small one that fails the same way."""
