"""Recognises norms and attention, however they were exported."""
