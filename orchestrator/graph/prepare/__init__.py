"""Brings any model into the one form that the other passes expect."""
